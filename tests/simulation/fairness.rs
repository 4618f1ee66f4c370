//! Every reader that keeps asking is served within a bound, whatever the others do.

use std::{collections::VecDeque, iter::repeat_n};

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use redis_guard::engine::{
    MINUTE, Ms, SECOND,
    answer::{Answer, Token},
    read::{Read, ReadOptions},
    write::WriteOptions,
};

use crate::crowd::{Crowd, Habit, Manner, Manner::*, Server};

const HOT: &str = "p:hot";

fn on_the_hot_key(habit: Habit) -> Habit {
    let key = Some(HOT);
    Habit { key, ..habit }
}

fn invalidate_every(period: Ms) -> impl FnMut(&mut Server, Ms) {
    move |server, elapsed| {
        if elapsed.is_multiple_of(period) {
            server.invalidate(HOT);
        }
    }
}

fn longest(crowd: &Crowd, picked: impl Fn(&Habit) -> bool) -> Ms {
    let members = crowd.members.iter().filter(|member| picked(&member.habit));
    members.map(|member| crowd.longest(member)).max().unwrap()
}

fn not_blocking(gap: Ms) -> [Manner; 5] {
    [Polls, PollsAnew, MovesOn, Batches, Refreshes].map(|manner| manner(gap))
}

/// Sixteen readers, half of whom poll, that together use about six loads.
fn well_behaved() -> impl Iterator<Item = Habit> {
    let habits = [Blocks(MINUTE), Polls(1)].map(|manner| Habit {
        rest: 80,
        ..Habit::new(manner, 50)
    });
    habits.into_iter().cycle().take(16)
}

#[test]
fn any_mix_of_readers_is_served_within_a_bound() {
    for seed in crate::seeds() {
        let rng = &mut SmallRng::seed_from_u64(seed);
        let mut pick = |choices: &[u64]| *choices.choose(rng).unwrap();
        let (slots, rate) = (pick(&[1, 2, 4, 16]), pick(&[50, 1_000_000]));
        let (load, gap, period) = (pick(&[5, 20, 60]), pick(&[1, 10, 100]), pick(&[2, 30, 500]));
        let (readers, wait) = (pick(&[4, 12, 30]), pick(&[20, MINUTE]));
        let mut manners = vec![Blocks(wait), Blocks(MINUTE)];
        manners.extend(not_blocking(gap));
        let habits = (0..readers).map(|_| {
            let habit = Habit::new(*manners.choose(rng).unwrap(), load);
            match habit.manner {
                Blocks(MINUTE) | Polls(_) | Batches(_) if rng.random_bool(0.3) => {
                    on_the_hot_key(habit)
                }
                _ => habit,
            }
        });

        // Each of the others may go first, in a turn that takes a load and the wait for a poll.
        let turn = load + gap.max(load) + SECOND / rate;
        let bound = 2 * (readers + 3) * turn + if rate < 1000 { 2 * SECOND } else { 0 };
        let policies = format!("p: MAXLOADS {slots} RATE {rate}");
        let crowd = Crowd::new(seed, &policies, habits);
        let crowd = crowd.run(2 * bound / SECOND + 2, invalidate_every(period));
        assert!(crowd.most_loads as u64 <= slots, "GUARD_SEED={seed}");
        for member in &crowd.members {
            let (waited, habit) = (crowd.longest(member), member.habit);
            assert!(
                waited <= bound,
                "replay with GUARD_SEED={seed}: under {policies}, {habit:?} starved for {waited} ms of {bound}"
            );
        }
    }
}

#[test]
fn readers_that_do_not_block_get_a_fair_share_beside_six_that_do() {
    for budget in ["MAXLOADS 4", "MAXLOADS 1", "RATE 40"] {
        for manner in not_blocking(2) {
            let manners = repeat_n(Blocks(MINUTE), 6).chain([manner; 2]);
            let habits = manners.map(|manner| Habit::new(manner, 20));
            let crowd = Crowd::new(0, budget, habits).run(10, |_, _| {});
            let served: Vec<_> = crowd.members.iter().map(|member| member.served).collect();
            let (least, most) = (served.iter().min().unwrap(), served.iter().max().unwrap());
            assert!(*most <= 2 * least, "{budget}, {manner:?}: {served:?}");
        }
    }
}

#[test]
fn readers_that_ask_and_never_return_leave_most_of_the_budget_in_use() {
    let habits = repeat_n(Habit::new(Blocks(MINUTE), 20), 32);
    let crowd = Crowd::new(0, "MAXLOADS 16", habits).run(5, |server, elapsed| {
        for _ in 0..2 {
            server.get(
                elapsed,
                &format!("ghost:{elapsed}"),
                &ReadOptions::default(),
            );
        }
    });
    let served: u64 = crowd.members.iter().map(|member| member.served).sum();
    assert!(served > 16 * 5 * SECOND / 21 * 2 / 3, "{served}");
}

#[test]
fn a_key_keeps_its_place_in_the_queue_when_it_is_invalidated() {
    for manner in [Blocks(MINUTE), Blocks(30), Polls(10)] {
        let hot = on_the_hot_key(Habit::new(manner, 20));
        let habits = repeat_n(Habit::new(Blocks(MINUTE), 20), 10).chain([hot]);
        let crowd = Crowd::new(0, "MAXLOADS 1", habits).run(5, invalidate_every(100));
        let waited = longest(&crowd, |habit| habit.key.is_some());
        assert!(waited < 300, "{manner:?}: {waited}");
    }
}

#[test]
fn a_key_that_is_invalidated_all_the_time_takes_a_bounded_share() {
    for budget in ["MAXLOADS 16", "RATE 200"] {
        for manner in [Blocks(MINUTE), Polls(1), Batches(1)] {
            let hot = repeat_n(on_the_hot_key(Habit::new(manner, 100)), 100);
            let hot = hot.take(if matches!(manner, Batches(_)) { 6 } else { 100 });
            let crowd =
                Crowd::new(0, budget, well_behaved().chain(hot)).run(3, invalidate_every(2));
            let waited = longest(&crowd, |habit| habit.key.is_none());
            assert!(waited <= 100, "{budget}, {manner:?}: {waited}");
        }
    }
}

#[test]
fn a_key_that_loads_quickly_takes_a_bounded_share_of_the_rate() {
    let hot = repeat_n(on_the_hot_key(Habit::new(Blocks(MINUTE), 1)), 10);
    let crowd = Crowd::new(0, "RATE 200", well_behaved().chain(hot)).run(5, invalidate_every(2));
    assert!(longest(&crowd, |habit| habit.key.is_none()) <= 100);
}

#[test]
fn a_connection_that_loads_all_it_can_leaves_room_for_the_others() {
    let mut leases: VecDeque<(Ms, String, Token)> = VecDeque::new();
    let mut greedy = |server: &mut Server, _| {
        let now = server.now().steady;
        while leases.front().is_some_and(|(done_at, ..)| *done_at <= now) {
            let (_, name, token) = leases.pop_front().unwrap();
            let options = WriteOptions {
                lease: Some(token),
                ..WriteOptions::default()
            };
            server.write(&name, Some(b"v"), options);
        }
        for name in (0..20).map(|id| format!("greedy:{now}:{id}")) {
            if let Read::Answer(Answer::Lease(token)) =
                server.get(1, &name, &ReadOptions::default())
            {
                leases.push_back((now + 500, name, token));
            }
        }
    };
    let mut crowd = Crowd::new(0, "MAXLOADS 16", well_behaved()).run(2, &mut greedy);
    // It has to show its greed first.
    (crowd.members.iter_mut()).for_each(|member| member.longest = 0);
    let waited = longest(&crowd.run(4, &mut greedy), |_| true);
    assert!(waited < 125, "{waited}");
}

#[test]
fn nested_loaders_never_wait_for_room_that_their_parents_hold() {
    for (pages, nesting) in [(16, 1), (50, 1), (50, 3)] {
        for manner in [Blocks(MINUTE), Polls(2), Batches(2)] {
            let page = Habit {
                nesting,
                ..Habit::new(manner, 10)
            };
            let crowd = Crowd::new(0, "MAXLOADS 16", repeat_n(page, pages)).run(5, |_, _| {});
            let waited = longest(&crowd, |_| true);
            assert!(waited < SECOND, "{pages} pages, {manner:?}: {waited}");
            assert!(crowd.most_loads <= 16 + 4 * usize::from(nesting));
        }
    }
}

#[test]
fn lagging_readers_that_asked_together_share_a_load() {
    let reader = on_the_hot_key(Habit {
        lag: 2 * SECOND,
        ..Habit::new(Blocks(MINUTE), 10)
    });
    let crowd = Crowd::new(0, "", repeat_n(reader, 100)).run(20, invalidate_every(SECOND));
    let counts = crowd.server.engine.totals().counts;
    let count = |name| counts.named().find(|count| count.0 == name).unwrap().1;
    assert!(
        count("loads_saved") > 10 * count("loads"),
        "{}",
        count("loads")
    );
    assert!(longest(&crowd, |_| true) < 2100);
}

#[test]
fn a_connection_that_loads_one_key_after_another_leaves_room_in_the_rate() {
    for manner in [Blocks(SECOND), Polls(1), Batches(1)] {
        let sparse = [Blocks(MINUTE), Polls(1)].map(|manner| Habit {
            rest: 100,
            ..Habit::new(manner, 5)
        });
        let habits = sparse.into_iter().chain([Habit::new(manner, 1)]);
        let mut crowd = Crowd::new(0, "RATE 200", habits).run(2, |_, _| {});
        // It has to show its greed first.
        (crowd.members.iter_mut()).for_each(|member| (member.longest, member.served) = (0, 0));
        let crowd = crowd.run(10, |_, _| {});
        let waited = longest(&crowd, |habit| habit.rest > 0);
        assert!(waited <= 10, "{manner:?}: {waited}");
        let served = crowd.members[2].served;
        assert!(served >= 1100, "{manner:?}: {served}");
    }
}

#[test]
fn a_connection_that_is_alone_gets_the_whole_rate() {
    let crowd = Crowd::new(0, "RATE 200", [Habit::new(Blocks(SECOND), 1)]).run(5, |_, _| {});
    assert_eq!(crowd.members[0].served, 1000);
}

#[test]
fn hints_grow_while_the_budget_is_stuck() {
    let (mut server, options) = (Server::new(0, "MAXLOADS 4"), ReadOptions::default());
    (0..4).for_each(|id| _ = server.get(1, &format!("slow:{id}"), &options));
    let hints = [(); 4].map(|()| {
        let Read::Answer(Answer::Retry(hint, _)) = server.get(2, "next", &options) else {
            panic!("there is no room");
        };
        (0..300).for_each(|_| server.advance());
        hint
    });
    assert_eq!(hints, [2, 20, 20, 20]);
}
