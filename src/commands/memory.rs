//! What the server says of its memory. Asking is slow.

use crate::{
    engine::{
        gates::MemoryLimit,
        limits::{Eviction, Limits},
    },
    host::ServerInfo,
};

/// Takes in `maxmemory` and its policy.
pub fn update(limits: &mut Limits) {
    let memory = ServerInfo::section(c"memory");
    limits.maxmemory = maxmemory(&memory);
    limits.eviction = match limits.maxmemory.and(memory.field("maxmemory_policy")) {
        Some("allkeys-lfu" | "volatile-lfu") => Eviction::LeastFrequent,
        Some("volatile-ttl") => Eviction::SoonestToExpire,
        _ => Eviction::Other,
    };
}

pub fn limit() -> Option<MemoryLimit> {
    let memory = ServerInfo::section(c"memory");
    let not_counted = bytes(&memory, "mem_not_counted_for_evict")?;
    Some(MemoryLimit {
        max: maxmemory(&memory)?,
        used: bytes(&memory, "used_memory")?.saturating_sub(not_counted),
        evicts: memory.field("maxmemory_policy")? != "noeviction",
    })
}

fn maxmemory(memory: &ServerInfo) -> Option<u64> {
    bytes(memory, "maxmemory").filter(|&max| max > 0)
}

fn bytes(memory: &ServerInfo, field: &str) -> Option<u64> {
    memory.field(field)?.parse().ok()
}
