//! Who has how much of the memory for inboxes. As with flights, whoever has much must leave room
//! for others, and the more so the less is left.

use std::collections::BTreeMap;

use crate::engine::ids::ClientId;

/// An inbox with no more than this is no hoarder, whatever the rest of its user does.
const LITTLE: usize = 16 << 10;

#[derive(Default)]
pub struct Shares {
    total: usize,
    by_user: BTreeMap<u64, usize>,
    by_asker: BTreeMap<ClientId, usize>,
}

impl Shares {
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn of_asker(&self, asker: ClientId) -> usize {
        self.by_asker.get(&asker).copied().unwrap_or(0)
    }

    pub fn add(&mut self, user: u64, asker: Option<ClientId>, bytes: isize) {
        self.total = self.total.saturating_add_signed(bytes);
        add(&mut self.by_user, user, bytes);
        asker.inspect(|&asker| add(&mut self.by_asker, asker, bytes));
    }

    /// Alone, an inbox or a connection may take 3/4 of the room, a user's busy inboxes 7/8, and a
    /// user 31/32. `own` is the larger of the first two, and `free` what would be left.
    pub fn allows(&self, user: u64, own: usize, free: usize) -> bool {
        let of_user = self.by_user.get(&user).copied().unwrap_or(0);
        own / 3 < free && of_user / if own > LITTLE { 7 } else { 31 } < free
    }
}

fn add(shares: &mut BTreeMap<u64, usize>, owner: u64, bytes: isize) {
    let share = shares.entry(owner).or_default();
    *share = share.saturating_add_signed(bytes);
    if *share == 0 {
        shares.remove(&owner);
    }
}
