//! The clock, the choice of the next step, and the checks that follow each one.

use std::collections::{BTreeMap, BTreeSet};

use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use redis_guard::engine::{
    DAY, Engine, HOUR, Ms, Now,
    answer::Ticket,
    entry::{Found, Kind},
    inspect::Activity,
    policies::stats::Counts,
};

use crate::{
    listeners::Inboxes,
    model::{Loader, Request, Row, Rows, Stored, Style, Version},
    operators::Scan,
    purges::{Doom, Fate, Purges},
    readers::CLIENTS,
};

/// The longest that a server can be set to.
const SERVER_PERIOD: Ms = 1000;

pub type Checked = Result<(), String>;

#[macro_export]
macro_rules! ensure {
    ($holds:expr, $($violation:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($violation)*));
        }
    };
}

/// A fault put in on purpose, to show that the checks can fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Sabotage {
    /// A fill does not look at the key's generation.
    NoFence,
    NoLag,
    SkipRows,
    BlindReads,
    NoTags,
    IdleScans,
    LostRecords,
    SilentArrivals,
    TrustedSnapshot,
    AgelessPuts,
}

pub struct World {
    pub rng: SmallRng,
    pub sabotage: Option<Sabotage>,
    /// Steady time.
    pub now: Ms,
    pub wall_ahead: Ms,
    pub engine: Engine,
    pub memory_full: bool,
    paused: bool,
    pub reset_at: Ms,
    pub rows: Vec<Row>,
    pub connections: Vec<u64>,
    pub loaders: Vec<Loader>,
    pub waiters: BTreeMap<Ticket, Request>,
    pub inboxes: Inboxes,
    /// Commits whose invalidation is yet to be sent.
    pub commits: Vec<(usize, Version)>,
    pub scan: Option<Scan>,
    pub purges: Purges,
    /// Those of the engines that this one has succeeded.
    pub earlier_counts: Counts,
    tidied_at: Ms,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let (now, wall_ahead) = (DAY, 20_000 * DAY);
        let clocks = Now {
            steady: now,
            wall: now + wall_ahead,
        };
        let mut engine = Engine::new(seed, || None, clocks);
        engine.limits.max_flights = *[8, 100_000, 100_000].choose(&mut rng).unwrap();
        // Few keys make races, and many trip the breaker.
        let rows = (0..*[3, 9, 90].choose(&mut rng).unwrap()).map(|id| {
            let (prefix, style) = [
                ("g", Style::Guarded),
                ("m", Style::Mixed),
                ("s", Style::Soft),
            ][id % 3];
            Row {
                name: format!("{prefix}:{id}").into_bytes(),
                style,
                history: vec![(0, rng.random_bool(0.5))],
                acknowledged: 0,
                epoch: 0,
                last_guard_write: 0,
                stored: Stored::default(),
                fate: Fate::default(),
            }
        });
        Self {
            rows: rows.collect(),
            rng,
            sabotage,
            now,
            wall_ahead,
            engine,
            memory_full: false,
            paused: false,
            reset_at: now,
            connections: (0..CLIENTS).collect(),
            loaders: Vec::new(),
            waiters: BTreeMap::new(),
            inboxes: Inboxes::default(),
            commits: Vec::new(),
            scan: None,
            purges: Purges::default(),
            earlier_counts: Counts::default(),
            tidied_at: 0,
        }
    }

    pub fn clocks(&self) -> Now {
        Now {
            steady: self.now,
            wall: self.now + self.wall_ahead,
        }
    }

    /// At the cap on flights, leases may be taken back.
    pub fn is_crowded(&self) -> bool {
        self.engine.limits.max_flights < 1000
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    pub fn any_row(&mut self) -> usize {
        self.rng.random_range(0..self.rows.len())
    }

    pub fn run(mut self, steps: u64) -> Result<Counts, String> {
        for step in 0..steps {
            self.step()
                .map_err(|violation| format!("step {step}: {violation}"))?;
        }
        self.finish_sweeps()?;
        // The second pause stands in for the periodic timer, which forgets what the first left.
        self.pass_time(HOUR)?;
        self.pass_time(DAY)?;
        let totals = self.engine.totals();
        ensure!(
            totals.activity == Activity::default()
                && totals.flights + totals.flight_bytes + totals.markers + totals.tickets == 0
                && self.waiters.is_empty(),
            "left over: {} flights, {:?}",
            totals.flights,
            totals.activity
        );
        let outlives = |row: &Row| matches!(row.stored.read(self.clocks()).0, Found::Entry(_));
        ensure!(!self.rows.iter().any(outlives), "an entry lives forever");
        ensure!(totals.tag_bytes == 0, "the index outlives its entries");
        self.earlier_counts.add(&totals.counts);
        Ok(self.earlier_counts)
    }

    fn step(&mut self) -> Checked {
        match self.rng.random_range(0..1060) {
            0..350 => self.get()?,
            350..360 => self.listen()?,
            360..380 => self.repeat()?,
            380..420 => self.mget()?,
            420..620 => self.advance_a_loader()?,
            620..670 => self.commit(),
            670..730 => self.invalidate()?,
            730..745 => self.disconnect(),
            745..760 => self.evict(),
            760..770 => self.change_policy(),
            770..820 => self.build_gate(),
            820..821 => self.change_role(),
            821..835 => self.memory_full = self.rng.random_bool(0.1),
            835..837 => self.pass_time(70_000)?,
            837..839 => self.step_the_clock_back(),
            839..840 => self.step_the_clock_forward(),
            840..850 => {
                self.paused = true;
                self.pass_time(300)?;
                self.paused = false;
            }
            1000.. => self.purge_or_the_like()?,
            _ => {
                let pause = self.pick(&[1, 1, 3, 10, 40, 300]);
                self.pass_time(pause)?;
            }
        }
        self.pass_time(0)?;
        self.check_sweeps()?;
        self.check_books()
    }

    /// Runs the timer at each moment that the engine asks for, as the module does.
    fn pass_time(&mut self, pause: Ms) -> Checked {
        let until = self.now + pause;
        for _ in 0..100_000 {
            self.answer_listeners()?;
            match self
                .engine
                .next_tick(|| !self.paused, self.clocks())
                .filter(|&at| at <= until)
            {
                Some(at) => self.now = self.now.max(at),
                None if self.now < until => self.now = until,
                None => return Ok(()),
            }
            let now = self.clocks();
            if self.tidied_at + SERVER_PERIOD <= self.now {
                self.engine.tidy(now);
                self.tidied_at = self.now;
            }
            let (rows, paused) = (&mut self.rows[..], self.paused);
            self.engine.tick(&mut Rows { rows, now, paused }, 128, now);
            self.deliver()?;
        }
        Err("the timer spins".to_owned())
    }

    /// The loads that count against each policy's budget.
    pub fn loads(&self) -> BTreeSet<(&[u8], u64)> {
        let live = self.loaders.iter().filter(|it| it.is_live(self.now));
        live.map(|loader| (self.policy_of(loader.request.row), loader.load))
            .collect()
    }

    pub fn policy_of(&self, row: usize) -> &[u8] {
        let prefixes = self.engine.declared_policies().map(|(prefix, _)| prefix);
        prefixes
            .filter(|prefix| self.rows[row].name.starts_with(prefix))
            .last()
            .unwrap_or_default()
    }

    fn check_books(&mut self) -> Checked {
        let mut leased = BTreeSet::new();
        for loader in self
            .loaders
            .iter()
            .filter(|loader| loader.is_live(self.now))
        {
            ensure!(
                leased.insert((loader.request.row, loader.epoch)),
                "two live leases on row {}",
                loader.request.row
            );
        }
        ensure!(
            self.waiters
                .values()
                .all(|request| self.now < request.deadline),
            "a reader outwaited its WAIT"
        );

        let totals = self.engine.totals();
        let (activity, loads) = (totals.activity, self.loads().len());
        ensure!(
            activity.loading == loads,
            "the budget counts {} loads of {loads}",
            activity.loading
        );
        ensure!(
            self.possible_waiters()?.contains(&activity.waiters),
            "{} waiters counted of {:?}",
            activity.waiters,
            self.possible_waiters()
        );
        ensure!(
            totals.flights <= self.engine.limits.max_flights,
            "{} flights exceed the cap",
            totals.flights
        );

        for row in self.rows.iter().filter(|row| row.style != Style::Soft) {
            if let (Found::Entry(header), value) = row.stored.read(self.clocks())
                && header.kind != Kind::Placeholder
                && row.doom() != Some(Doom::Gone)
            {
                let value = (header.kind == Kind::Value).then_some(value);
                ensure!(
                    row.is_as_new_as(value, row.acknowledged),
                    "a stale entry is stored"
                );
            }
        }
        Ok(())
    }
}
