//! The module's contract, as `docs/commands.md` states it, against a real server.
//!
//! Every test starts a server of its own. Leases and waits last an hour unless their end is the
//! subject, so a slow machine changes no outcome. Faults around the server are in `tests/faults`,
//! and the exact rules of time in `tests/simulation`.

mod access;
mod bad_input;
mod batches;
mod breaker;
mod budget;
mod config;
mod depth;
mod entries;
mod fairness;
mod flights;
mod gate;
mod gate_keeping;
mod gate_memory;
mod gate_safety;
mod inbox;
mod inbox_leases;
mod inspection;
mod invalidation;
mod lag;
mod late_put;
mod leases;
mod lifetimes;
mod metadata;
mod nulls;
mod patterns;
mod policies;
mod policy_file;
mod policy_traps;
mod purge;
mod purged_loads;
mod races;
mod reading;
mod support;
mod tags;
mod transcripts;
mod waiting;
