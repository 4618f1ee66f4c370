package bench;

import java.util.function.Supplier;
import org.springframework.cache.annotation.CacheEvict;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.data.domain.Page;
import org.springframework.stereotype.Service;

/** The same annotated service runs on every cache manager. */
@Service
public class Rows {
    @Cacheable(cacheNames = "steady", key = "#key", sync = true)
    public String steady(String key, Supplier<String> load) {
        return load.get();
    }

    @Cacheable(cacheNames = "steady", key = "#key", sync = true)
    public Page<Object> page(String key, Supplier<Page<Object>> load) {
        return load.get();
    }

    @Cacheable(cacheNames = "brief", key = "#key", sync = true)
    public String brief(String key, Supplier<String> load) {
        return load.get();
    }

    @CacheEvict(cacheNames = "brief", key = "#key")
    public String update(String key, Supplier<String> commit) {
        return commit.get();
    }

    @CacheEvict(cacheNames = "steady", key = "#key")
    public String invalidate(String key) {
        return "0";
    }
}
