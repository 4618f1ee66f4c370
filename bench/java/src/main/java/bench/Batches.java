package bench;

import java.util.List;

/** Reads many cached keys of the steady cache in one call, and counts the values found. */
interface Batches {
    long read(List<String> keys);
}
