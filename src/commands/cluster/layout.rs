//! What the server says of this node's slots.

use bstr::ByteSlice;

use crate::engine::slots::{SLOTS, SlotSet};

#[derive(Default)]
pub struct Layout {
    pub owned: SlotSet,
    /// Owned, and not migrating.
    pub settled: SlotSet,
    pub importing: SlotSet,
    /// On their way out key by key, if any are.
    pub migrating: Option<SlotSet>,
    /// A node knows this from its start, a moment before it begins to replicate.
    pub is_replica: bool,
}

impl Layout {
    /// Reads this node's line of `CLUSTER NODES`.
    pub fn parse(nodes: &[u8]) -> Self {
        let has_flag = |line: &[u8], flag| {
            (line.split_str(" ").nth(2)).is_some_and(|flags| flags.contains_str(flag))
        };
        let myself = nodes.lines().find(|line| has_flag(line, "myself"));
        let myself = myself.unwrap_or_default();
        let mut layout = Self {
            is_replica: has_flag(myself, "slave"),
            ..Self::default()
        };
        // Ranges come first, then `[slot->-node]` and `[slot-<-node]`.
        for field in myself.split_str(" ").skip(8) {
            let (first, rest) = field.split_once_str("-").unwrap_or((field, field));
            match (
                first.strip_prefix(b"[").and_then(slot_number),
                slot_number(first),
                slot_number(rest),
            ) {
                (Some(slot), ..) if rest.starts_with(b"<") => layout.importing.insert(slot),
                (Some(slot), ..) => {
                    layout.settled.remove(slot);
                    layout.migrating.get_or_insert_default().insert(slot);
                }
                (None, Some(first), Some(last)) => (first..=last).for_each(|slot| {
                    layout.owned.insert(slot);
                    layout.settled.insert(slot);
                }),
                _ => {}
            }
        }
        layout
    }

    /// The slots in which a key of Guard's own would stay here longest, if there are any.
    pub fn safest_slots(&self) -> Option<&SlotSet> {
        let best_first = [&self.settled, &self.importing, &self.owned];
        best_first.into_iter().find(|slots| slots.count() > 0)
    }

    pub fn is_migrating(&self) -> bool {
        self.migrating.is_some()
    }

    pub fn serves(&self, slot: usize) -> bool {
        self.owned.contains(slot) || self.importing.contains(slot)
    }
}

pub fn slot_number(text: &[u8]) -> Option<usize> {
    text.to_str()
        .ok()?
        .parse()
        .ok()
        .filter(|&slot| slot < SLOTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_slots_that_are_not_migrating_are_settled() {
        let layout = Layout::parse(
            b"aa 127.0.0.1:1@2 master - 0 0 1 connected 10-20\n\
            bb 127.0.0.1:3@4,myself myself,master - 0 0 2 connected 0-2 7 [1->-aa] [15-<-aa]\n",
        );
        let slots = |set: &SlotSet| set.iter().collect::<Vec<_>>();
        assert_eq!(slots(&layout.owned), [0, 1, 2, 7]);
        assert_eq!(slots(&layout.settled), [0, 2, 7]);
        assert_eq!(slots(&layout.importing), [15]);
    }
}
