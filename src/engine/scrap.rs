//! Frees large collections a few items at a time, since dropping one whole would stall the server.

#[derive(Default)]
pub struct Scrap(Vec<Box<dyn Iterator<Item = ()>>>);

impl Scrap {
    pub fn add(&mut self, items: impl IntoIterator<Item: 'static, IntoIter: 'static>) {
        self.0.push(Box::new(items.into_iter().map(drop)));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn free(&mut self, mut items: usize) {
        while items > 0
            && let Some(pile) = self.0.last_mut()
        {
            match pile.next() {
                Some(()) => items -= 1,
                None => drop(self.0.pop()),
            }
        }
    }
}
