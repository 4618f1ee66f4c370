//! Tells entries whose rows were deleted behind Guard's back from a source that leaves rows out.
//!
//! Both show as cached values that the source lacks. To invalidate those of a wrong source would
//! hide the only sign of it, and seal a gate that rejects real rows. So any doubt is a refusal.

use std::collections::HashSet;

use anyhow::Result;
use redis::cmd;

use super::ids::Ids;
use super::sample::{Cached, Unlisted};
use super::sync::Gates;
use crate::text::Name;

const MOST_AT_ONCE: u64 = 10;
const MOST_BUILDS_IN_A_ROW: u32 = 3;

#[derive(Default)]
pub struct Orphans {
    /// The last ones invalidated. One that is cached again has a row.
    last: HashSet<Name>,
    builds_in_a_row: u32,
}

impl Orphans {
    /// Invalidates the values and gives their keys, unless the source is more likely at fault.
    pub async fn invalidate(
        &mut self,
        unlisted: &Unlisted,
        ids: &Ids<'_>,
        gates: &Gates,
    ) -> Result<Option<Vec<Name>>> {
        if !self.are_likely(unlisted, ids, gates) {
            return Ok(None);
        }
        for Cached { node, key, .. } in &unlisted.values {
            let connection = node.connect().await?;
            connection
                .query::<u64>(cmd("GUARD.DEL").arg(&key.0))
                .await?;
        }
        let keys: Vec<_> = unlisted
            .values
            .iter()
            .map(|value| value.key.clone())
            .collect();
        self.last = keys.iter().cloned().collect();
        self.builds_in_a_row += 1;
        Ok(Some(keys))
    }

    pub fn note_seal(&mut self) {
        self.builds_in_a_row = 0;
    }

    fn are_likely(&self, unlisted: &Unlisted, ids: &Ids, gates: &Gates) -> bool {
        let failed_an_audit = |key: &Name| {
            let mut gates = gates.iter().flat_map(|(_, gate)| gate);
            gates.any(|gate| gate.missed_key.as_ref() == Some(&key.0))
        };
        // The source may have its row, and spell it otherwise.
        let is_odd = |key: &Name| !ids.look.borrow().fits(&key.0[ids.prefix.0.len()..]);
        let is_doubtful = |Cached { key, is_plain, .. }: &Cached| {
            *is_plain || is_odd(key) || self.last.contains(key) || failed_an_audit(key)
        };
        self.builds_in_a_row < MOST_BUILDS_IN_A_ROW
            && unlisted.values.len() as u64 <= (unlisted.checked / 4).clamp(1, MOST_AT_ONCE)
            && !unlisted.values.iter().any(is_doubtful)
    }
}

/// The kinds of character that ids are made of, a bit for each.
#[derive(Default)]
pub struct Look {
    some_have: u128,
    some_lack: u128,
}

impl Look {
    pub fn learn(&mut self, ids: &[Vec<u8>]) {
        for kinds in ids.iter().map(|id| Self::kinds(id)) {
            self.some_have |= kinds;
            self.some_lack |= !kinds;
        }
    }

    fn fits(&self, id: &[u8]) -> bool {
        let kinds = Self::kinds(id);
        kinds & !self.some_have == 0 && !kinds & !self.some_lack == 0
    }

    fn kinds(id: &[u8]) -> u128 {
        let kind = |byte: &u8| match byte {
            b'0'..=b'9' => b'1',
            b'a'..=b'z' => b'a',
            b'A'..=b'Z' => b'A',
            0x80.. => b'z',
            other => *other,
        };
        let has_leading_zero = matches!(id, [b'0', b'0'..=b'9', ..]);
        let kinds = id.iter().map(kind).chain(has_leading_zero.then_some(b'0'));
        kinds.fold(0, |kinds, kind| kinds | 1 << kind)
    }
}
