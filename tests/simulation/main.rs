//! Drives the real rules on a virtual clock, against a model of the origin and of the keyspace,
//! and checks the guarantees after every step.
//!
//! `world` takes random steps, and checks safety. `crowd` runs readers that keep asking, for the
//! checks of `fairness` and `floods`. `deadlines` and `lag` stage each rule of time by itself.
//!
//! `GUARD_SEED=n` replays one run, and `GUARD_STEPS=n` sets the steps over all runs.

mod crowd;
mod deadlines;
mod fairness;
mod floods;
mod inboxes;
mod keepers;
mod lag;
mod listeners;
mod loaders;
mod model;
mod operators;
mod outages;
mod purges;
mod readers;
mod steps;
mod successors;
mod sweeps;
mod world;
mod writers;

use std::{env, ops::Range};

use world::{Sabotage, World};

const STEPS_PER_SEED: u64 = 5000;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().expect(name))
}

fn seeds() -> Range<u64> {
    match setting("GUARD_SEED") {
        Some(seed) => seed..seed + 1,
        None => {
            0..setting("GUARD_STEPS")
                .unwrap_or(200_000)
                .div_ceil(STEPS_PER_SEED)
        }
    }
}

#[test]
fn the_guarantees_hold_after_every_step() {
    let seeds = seeds();
    let mut counts = redis_guard::engine::policies::stats::Counts::default();
    for seed in seeds.clone() {
        match World::new(seed, None).run(STEPS_PER_SEED) {
            Ok(more) => counts.add(&more),
            Err(violation) => panic!("replay with GUARD_SEED={seed}: {violation}"),
        }
    }
    println!("{:?}", counts.named().collect::<Vec<_>>());
    if seeds.count() >= 20 {
        let unseen: Vec<_> = counts.named().filter(|(_, count)| *count == 0).collect();
        assert_eq!(unseen, [], "the simulation never got there");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let run = || {
        World::new(7, None)
            .run(STEPS_PER_SEED)
            .unwrap()
            .named()
            .collect::<Vec<_>>()
    };
    assert_eq!(run(), run());
}

fn is_caught(sabotage: Sabotage, as_violation: &str) -> bool {
    (0..40)
        .filter_map(|seed| World::new(seed, Some(sabotage)).run(STEPS_PER_SEED).err())
        .any(|violation| violation.contains(as_violation))
}

#[test]
fn it_catches_a_removed_fence() {
    assert!(is_caught(Sabotage::NoFence, "stale fill"));
}

#[test]
fn it_catches_a_loader_that_hides_its_lag() {
    assert!(is_caught(Sabotage::NoLag, "stale"));
}

#[test]
fn it_catches_a_gate_build_that_skips_rows() {
    assert!(is_caught(Sabotage::SkipRows, "gate rejected a real row"));
}

#[test]
fn it_catches_a_read_that_ignores_pending_purges() {
    assert!(is_caught(Sabotage::BlindReads, "a purged entry of row"));
}

#[test]
fn it_catches_a_fill_that_hides_its_tags() {
    assert!(is_caught(Sabotage::NoTags, "stale read"));
}

#[test]
fn it_catches_a_purge_that_ends_unswept() {
    for sabotage in [
        Sabotage::IdleScans,
        Sabotage::LostRecords,
        Sabotage::SilentArrivals,
    ] {
        assert!(is_caught(sabotage, "outlived its sweep"));
    }
}

#[test]
fn it_catches_a_trusted_snapshot() {
    assert!(is_caught(Sabotage::TrustedSnapshot, "stale entry"));
}

#[test]
fn it_catches_a_put_that_hides_its_age() {
    assert!(is_caught(Sabotage::AgelessPuts, "stale entry"));
}
