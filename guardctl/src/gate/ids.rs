//! What a gate must admit for the ids of a source.

use crate::source::Id;
use crate::spelling::{self, MAX_KEY_BYTES, Piece};
use crate::text::Name;

/// What may follow the prefix in the keys of these ids.
pub fn spellings(prefix: &Name, ids: Vec<Id>) -> Vec<Vec<u8>> {
    let mut spellings = Vec::new();
    for id in ids {
        let Some(text) = id.text() else {
            spellings.push(id.bytes);
            continue;
        };
        for mut key in spelling::keys(&[Piece::Fixed(&prefix.0), Piece::Text(text)]) {
            // Escapes can make a key so long that nobody can read it, and `ADD` would fail.
            if key.len() <= MAX_KEY_BYTES {
                key.drain(..prefix.0.len());
                spellings.push(key);
            }
        }
    }
    spellings
}
