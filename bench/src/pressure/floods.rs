//! Traffic that several sections put the module under. It takes a refusal as an answer.

use std::ops::Range;

use guard_testkit::{Connection, Reply};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

pub const LONGEST_KEY: usize = 65_536;
/// Each byte of a [`scrambled`] id leads this pattern to a new state.
pub const INTRICATE: &str = "[ab]*a[ab]{200}";

const BATCH: u64 = 100;

/// The keys, with a space between each two.
pub fn keys(prefix: &str, ids: Range<u64>) -> String {
    let keys: Vec<_> = ids.map(|id| format!("{prefix}{id}")).collect();
    keys.join(" ")
}

pub fn batches(ids: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = ids.end;
    ids.step_by(BATCH as usize)
        .map(move |first| first..end.min(first + BATCH))
}

pub fn scrambled(seed: u64, len: usize) -> String {
    let mut random = SmallRng::seed_from_u64(seed);
    (0..len)
        .map(|_| if random.random() { 'a' } else { 'b' })
        .collect()
}

pub fn longest_key(id: u64) -> String {
    let digits = id.to_string();
    "k".repeat(LONGEST_KEY - digits.len()) + &digits
}

pub fn mget(prefix: &str, ids: Range<u64>) -> String {
    format!("GUARD.MGET {} {}", ids.end - ids.start, keys(prefix, ids))
}

/// The id and the token of each lease among the replies.
pub fn leases(ids: Range<u64>, replies: &[Reply]) -> Vec<(u64, String)> {
    ids.zip(replies)
        .filter(|(_, reply)| reply.status() == "lease")
        .map(|(id, reply)| (id, reply.token()))
        .collect()
}

/// Asks for leases and never fills them. Counts those that it got.
pub fn hoard(client: &mut Connection, prefix: &str, count: u64, options: &str) -> usize {
    let take = |ids: Range<u64>| {
        let replies = client.run(format!("{} {options}", mget(prefix, ids.clone())));
        leases(ids, replies.items()).len()
    };
    batches(0..count).map(take).sum()
}

/// Reads ids that have no row, and says so for each lease.
pub fn read_absent(client: &mut Connection, prefix: &str, ids: Range<u64>) {
    for ids in batches(ids) {
        let replies = client.run(mget(prefix, ids.clone()));
        let leases = leases(ids, replies.items());
        let fill =
            |(id, token): &(u64, String)| format!("GUARD.SETNULL {prefix}{id} LEASE {token}");
        client.pipeline(leases.iter().map(fill));
    }
}
