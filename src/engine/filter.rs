//! A Bloom filter that grows by layers.

use bloomfilter::Bloom;

/// Smaller filters miss their error rate, and this costs about a kilobyte.
const MIN_CAPACITY: u64 = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub capacity: u64,
    pub error: f64,
}

impl Shape {
    pub fn bytes(self) -> u64 {
        Bloom::<u64>::compute_bitmap_size(self.held() as usize, self.error) as u64
    }

    fn held(self) -> u64 {
        self.capacity.max(MIN_CAPACITY)
    }
}

struct Layer {
    bloom: Bloom<u64>,
    shape: Shape,
    ids: u64,
}

pub struct Filter {
    /// Never empty. Only the last takes new ids.
    layers: Vec<Layer>,
    /// The filter asks for another layer when the last holds this many ids.
    grow_at: u64,
    seed: [u8; 32],
}

impl Filter {
    pub fn new(shape: Shape, seed: [u8; 32]) -> Self {
        let mut filter = Self {
            layers: Vec::new(),
            grow_at: 0,
            seed,
        };
        filter.grow(shape);
        filter
    }

    #[inline]
    pub fn contains(&self, hash: u64) -> bool {
        self.layers.iter().any(|layer| layer.bloom.check(&hash))
    }

    /// Says whether the id was new. Known ids take no room, however often they are written.
    pub fn insert(&mut self, hash: u64) -> bool {
        let Some((last, full)) = self.layers.split_last_mut() else {
            return false;
        };
        let new =
            !full.iter().any(|layer| layer.bloom.check(&hash)) && !last.bloom.check_and_set(&hash);
        last.ids += u64::from(new);
        new
    }

    /// The layer that the filter needs next, once it is full. Each is twice as large as the last,
    /// and together they add a quarter to the first one's error rate.
    pub fn wanted_layer(&self) -> Option<Shape> {
        let last = self.layers.last().filter(|last| last.ids >= self.grow_at)?;
        Some(Shape {
            capacity: last.shape.held() * 2,
            error: last.shape.error / if self.layers.len() == 1 { 8.0 } else { 2.0 },
        })
    }

    pub fn grow(&mut self, shape: Shape) {
        let bloom = Bloom::new_with_seed(shape.bytes() as usize, shape.held() as usize, &self.seed)
            .expect("a seeded filter needs nothing that can fail");
        self.layers.push(Layer {
            bloom,
            shape,
            ids: 0,
        });
        self.grow_at = shape.held();
    }

    /// Keeps filling the last layer for a while, because memory forbids another.
    pub fn put_off_growing(&mut self) {
        self.grow_at += MIN_CAPACITY;
    }

    pub fn ids(&self) -> u64 {
        self.layers.iter().map(|layer| layer.ids).sum()
    }

    pub fn capacity(&self) -> u64 {
        self.layers.iter().map(|layer| layer.shape.capacity).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.layers.iter().map(|layer| layer.bloom.len() / 8).sum()
    }

    /// The expected share of absent ids that pass.
    pub fn error(&self) -> f64 {
        let layer_error = |layer: &Layer| {
            let hashes = f64::from(layer.bloom.number_of_hash_functions());
            (1.0 - (-hashes * layer.ids as f64 / layer.bloom.len() as f64).exp()).powf(hashes)
        };
        self.layers
            .iter()
            .map(layer_error)
            .fold(0.0, |any, error| any + error - any * error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_every_id_and_its_error_rate_at_ten_times_capacity() {
        let shape = Shape {
            capacity: 5000,
            error: 0.01,
        };
        let mut filter = Filter::new(shape, std::array::from_fn(|i| i as u8));
        for id in 0..50_000 {
            filter.insert(id);
            if let Some(layer) = filter.wanted_layer() {
                filter.grow(layer);
            }
        }
        assert!((0..50_000).all(|id| filter.contains(id)));
        let passed = (50_000..150_000).filter(|&id| filter.contains(id)).count();
        assert!((800..1500).contains(&passed), "{passed}");
        assert!((0.008..0.015).contains(&filter.error()));
    }
}
