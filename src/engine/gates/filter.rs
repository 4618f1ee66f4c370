//! A Bloom filter that grows by layers, and takes its memory a chunk at a time.
//!
//! The first touch of a page costs a fault, and so does giving it back. One allocation of hundreds
//! of megabytes would stall the server on both, which rules out the libraries. Here an id's bits lie
//! in one block of a page, and ids whose chunk does not exist yet are kept in a set until it does.

use std::{collections::BTreeSet, f64::consts::LN_2};

/// Smaller filters miss their error rate, and this costs about a kilobyte.
const MIN_CAPACITY: u64 = 1000;
const MAX_BLOCK_WORDS: usize = 512;
const BLOCKS_PER_CHUNK: usize = 64;
/// Chunks made with a new layer: a little over 4 MB.
const FIRST_CHUNKS: usize = 17;
/// So many ids in the set pay for a chunk, which keeps the set small beside the filter.
const EARLY_IDS_PER_CHUNK: u64 = 4096;

/// Bits are inverted, so that making a chunk touches its pages.
pub type Chunk = Box<[u64]>;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub capacity: u64,
    pub error: f64,
}

impl Shape {
    pub fn bytes(self) -> u64 {
        let (blocks, words) = self.blocks_and_words();
        (blocks * words * size_of::<u64>()) as u64
    }

    fn held(self) -> u64 {
        self.capacity.max(MIN_CAPACITY)
    }

    fn blocks_and_words(self) -> (usize, usize) {
        let bits = self.held() as f64 * -self.error.ln() / (LN_2 * LN_2);
        let words = (bits / 64.0).ceil() as usize;
        let blocks = words.div_ceil(MAX_BLOCK_WORDS);
        (blocks, words.div_ceil(blocks))
    }
}

struct Layer {
    shape: Shape,
    blocks: usize,
    block_words: usize,
    probes: u32,
    chunks: Vec<Chunk>,
    /// In the order of their blocks.
    early: BTreeSet<u64>,
    ids: u64,
}

impl Layer {
    fn new(shape: Shape) -> Self {
        let (blocks, block_words) = shape.blocks_and_words();
        let mut layer = Self {
            shape,
            blocks,
            block_words,
            probes: (-shape.error.log2()).round().max(1.0) as u32,
            chunks: Vec::with_capacity(blocks.div_ceil(BLOCKS_PER_CHUNK)),
            early: BTreeSet::new(),
            ids: 0,
        };
        (0..FIRST_CHUNKS).for_each(|_| _ = layer.add_chunk());
        layer
    }

    /// The id's chunk, and in it the word and the mask of each of its bits.
    #[inline]
    fn locate(&self, hash: u64) -> (usize, impl Iterator<Item = (usize, u64)> + use<>) {
        let scale = |hash: u64, range: usize| ((u128::from(hash) * range as u128) >> 64) as usize;
        let (block, words) = (scale(hash, self.blocks), self.block_words);
        let bits = (0..self.probes).scan(hash.rotate_left(32), move |state, _| {
            *state = state.wrapping_mul(0xD134_2543_DE82_EF95).wrapping_add(1);
            let bit = scale(*state, words * 64);
            Some((block % BLOCKS_PER_CHUNK * words + bit / 64, 1 << (bit % 64)))
        });
        (block / BLOCKS_PER_CHUNK, bits)
    }

    #[inline]
    fn contains(&self, hash: u64) -> bool {
        let (chunk, mut bits) = self.locate(hash);
        match self.chunks.get(chunk) {
            Some(chunk) => bits.all(|(word, mask)| chunk[word] & mask == 0),
            None => self.early.contains(&hash),
        }
    }

    /// Says whether the id was new.
    fn insert(&mut self, hash: u64) -> bool {
        let (chunk, bits) = self.locate(hash);
        let Some(chunk) = self.chunks.get_mut(chunk) else {
            return self.early.insert(hash);
        };
        // No branch, so that the cache misses overlap.
        let unset = bits.fold(0, |unset, (word, mask)| {
            let before = chunk[word];
            chunk[word] &= !mask;
            unset | before & mask
        });
        unset != 0
    }

    /// False if it has them all.
    fn add_chunk(&mut self) -> bool {
        let missing = (self.blocks).saturating_sub(self.chunks.len() * BLOCKS_PER_CHUNK);
        if missing > 0 {
            let words = missing.min(BLOCKS_PER_CHUNK) * self.block_words;
            self.chunks.push(vec![u64::MAX; words].into());
        }
        while let Some(&hash) = self.early.first()
            && self.locate(hash).0 < self.chunks.len()
        {
            self.early.pop_first();
            self.insert(hash);
        }
        missing > 0
    }

    fn error(&self) -> f64 {
        let (probes, bits) = (f64::from(self.probes), self.shape.bytes() as f64 * 8.0);
        (1.0 - (-probes * self.ids as f64 / bits).exp()).powf(probes)
    }
}

pub struct Filter {
    /// Never empty. Only the last takes new ids.
    layers: Vec<Layer>,
    /// The filter asks for another layer when the last holds this many ids.
    grow_at: u64,
    /// So that a rebuild errs on other ids.
    seed: u64,
}

impl Filter {
    pub(super) fn new(shape: Shape, seed: u64) -> Self {
        Self {
            layers: vec![Layer::new(shape)],
            grow_at: shape.held(),
            seed,
        }
    }

    #[inline]
    pub(super) fn contains(&self, hash: u64) -> bool {
        let hash = self.reseed(hash);
        self.layers.iter().any(|layer| layer.contains(hash))
    }

    /// Known ids take no room, however often they are written.
    pub(super) fn insert(&mut self, hash: u64) {
        let hash = self.reseed(hash);
        if let Some((last, full)) = self.layers.split_last_mut()
            && !full.iter().any(|layer| layer.contains(hash))
            && last.insert(hash)
        {
            last.ids += 1;
            if last.ids.is_multiple_of(EARLY_IDS_PER_CHUNK) {
                last.add_chunk();
            }
        }
    }

    /// The layer that the filter needs next, once it is full. Each is twice as large as the last,
    /// and together they add a quarter to the first one's error rate.
    pub(super) fn wanted_layer(&self) -> Option<Shape> {
        let last = self.layers.last().filter(|last| last.ids >= self.grow_at)?;
        Some(Shape {
            capacity: last.shape.held() * 2,
            error: last.shape.error / if self.layers.len() == 1 { 8.0 } else { 2.0 },
        })
    }

    pub(super) fn grow(&mut self, shape: Shape) {
        self.layers.push(Layer::new(shape));
        self.grow_at = shape.held();
    }

    /// Keeps filling the last layer for a while, because memory forbids another.
    pub(super) fn put_off_growing(&mut self) {
        self.grow_at += MIN_CAPACITY;
    }

    /// Takes one more chunk of its memory. False if it has it all.
    pub(super) fn add_chunk(&mut self) -> bool {
        self.layers.iter_mut().any(Layer::add_chunk)
    }

    pub(super) fn into_chunks(self) -> impl Iterator<Item = Chunk> {
        self.layers.into_iter().flat_map(|layer| layer.chunks)
    }

    pub fn ids(&self) -> u64 {
        self.layers.iter().map(|layer| layer.ids).sum()
    }

    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.capacity).sum()
    }

    /// Once it has all its chunks.
    pub fn bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.bytes()).sum()
    }

    pub(super) fn bytes_to_come(&self) -> u64 {
        let chunks = self.layers.iter().flat_map(|layer| &layer.chunks);
        self.bytes()
            - chunks
                .map(|chunk| size_of_val(&**chunk) as u64)
                .sum::<u64>()
    }

    /// The expected share of absent ids that pass.
    pub fn error(&self) -> f64 {
        let errors = self.layers.iter().map(Layer::error);
        errors.fold(0.0, |any, error| any + error - any * error)
    }

    #[inline]
    fn reseed(&self, hash: u64) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(&hash.to_le_bytes(), self.seed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(capacity: u64, error: f64, ids: u64) -> Filter {
        let mut filter = Filter::new(Shape { capacity, error }, 7);
        for id in 0..ids {
            filter.insert(id);
            if let Some(layer) = filter.wanted_layer() {
                filter.grow(layer);
            }
        }
        assert!((0..ids).all(|id| filter.contains(id)));
        filter
    }

    fn passed(filter: &Filter, absent: u64) -> usize {
        (0..absent).filter(|id| filter.contains(!id)).count()
    }

    #[test]
    fn it_keeps_every_id_and_its_error_rate_at_ten_times_capacity() {
        let filter = filled(5000, 0.01, 50_000);
        assert!((800..1500).contains(&passed(&filter, 100_000)));
        assert!((0.008..0.015).contains(&filter.error()));
    }

    #[test]
    fn blocks_keep_a_strict_error_rate() {
        let passed = passed(&filled(20_000, 0.000_01, 19_999), 3_000_000);
        assert!((15..50).contains(&passed), "{passed}");
    }

    #[test]
    fn ids_that_came_before_their_chunk_are_kept() {
        let mut filter = filled(10_000_000, 0.001, 20_000);
        assert!(filter.bytes_to_come() > filter.bytes() / 2);
        while filter.add_chunk() {}
        assert_eq!(filter.bytes_to_come(), 0);
        assert!(filter.layers[0].early.is_empty());
        assert!((0..20_000).all(|id| filter.contains(id)));
        assert_eq!(passed(&filter, 20_000), 0);
    }
}
