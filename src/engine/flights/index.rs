//! Finds flights by deadline, queue and connection, and counts what each policy has of them.
//!
//! All of it follows from each flight's [`Filing`], and changes only in [`Index::refile`].

use std::collections::{BTreeMap, BTreeSet};

use crate::engine::{
    ids::{ClientId, Depth, FlightId, LoadId, PolicyId, Turn},
    policies::Policies,
    scrap::Scrap,
    time::{Deadlines, Ms, set_membership},
};

/// What a flight is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Its holder, whose lease lapses at this time.
    Held(Ms),
    /// Room in one of these lanes of the budget.
    Queued { turn: Turn, lanes: u32 },
    /// Its key may not load again before this time, or before another of its loads ends.
    Parked(Ms),
    /// Nobody waits, or nobody listens. It is kept until this time for a backoff or a late fill.
    Idle(Ms),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Holding {
    pub client: ClientId,
    pub bind: bool,
    pub load: LoadId,
    pub lane: Depth,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Filing {
    pub policy: PolicyId,
    pub stage: Stage,
    pub holding: Option<Holding>,
    pub usage: Usage,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    pub bytes: usize,
    pub waiters: usize,
    /// Flights with no holder, whose waiters all stand aside.
    pub aside: usize,
}

#[derive(Default)]
pub struct Index {
    held: Deadlines<FlightId>,
    parked: Deadlines<FlightId>,
    idle: Deadlines<FlightId>,
    /// Policies whose queue is not empty.
    queueing: BTreeSet<PolicyId>,
    /// Each connection's live leases, the bound ones last.
    holders: BTreeSet<(ClientId, bool, FlightId)>,
    bytes_held: BTreeMap<ClientId, usize>,
    /// Closed connections that still have live leases, and those of them that may have bound ones.
    departed: BTreeSet<ClientId>,
    closing: BTreeSet<ClientId>,
    /// For each closed connection, the first of its flights that may still be a load of its own.
    merging: BTreeMap<ClientId, FlightId>,
    by_policy: Vec<Usage>,
    bytes: usize,
}

impl Index {
    /// `None` stands for a flight that has not begun, or has ended.
    pub fn refile(
        &mut self,
        id: FlightId,
        key: u64,
        [old, new]: [Option<Filing>; 2],
        policies: &mut Policies,
        now: Ms,
    ) {
        let stage = |filing: Option<Filing>| filing.map(|filing| (filing.policy, filing.stage));
        if stage(old) != stage(new) {
            for (filing, is_member) in [(old, false), (new, true)] {
                filing.inspect(|filing| self.set_stage(id, filing, is_member, policies));
            }
        }
        let counted = |filing: Option<Filing>| filing.map(|it| (it.policy, it.holding, it.usage));
        if counted(old) == counted(new) {
            return;
        }
        if let Some(Filing {
            holding: Some(holding),
            ..
        }) = old
        {
            self.holders.remove(&(holding.client, holding.bind, id));
        }
        // Adding first keeps a load and a connection from being forgotten between the two.
        if let Some(new) = new {
            self.add(id, key, &new, policies);
        }
        if let Some(old) = old {
            self.subtract(&old, policies, now);
        }
    }

    fn set_stage(
        &mut self,
        id: FlightId,
        filing: &Filing,
        is_member: bool,
        policies: &mut Policies,
    ) {
        match filing.stage {
            Stage::Held(until) => self.held.set(until, id, is_member),
            Stage::Parked(until) => self.parked.set(until, id, is_member),
            Stage::Idle(until) => self.idle.set(until, id, is_member),
            Stage::Queued { turn, lanes } => {
                let budget = &mut policies[filing.policy].budget;
                budget.set_queued(turn, id, lanes, is_member);
                set_membership(&mut self.queueing, filing.policy, budget.queued() > 0);
            }
        }
    }

    fn add(&mut self, id: FlightId, key: u64, filing: &Filing, policies: &mut Policies) {
        if self.by_policy.len() <= filing.policy {
            self.by_policy.resize(filing.policy + 1, Usage::default());
        }
        let Usage {
            bytes,
            waiters,
            aside,
        } = filing.usage;
        self.by_policy[filing.policy].aside += aside;
        self.by_policy[filing.policy].bytes += bytes;
        self.by_policy[filing.policy].waiters += waiters;
        self.bytes += bytes;
        if let Some(holding) = filing.holding {
            self.holders.insert((holding.client, holding.bind, id));
            *self.bytes_held.entry(holding.client).or_default() += bytes;
            policies[filing.policy].add_lease(holding.load, holding.lane, holding.client, key);
        }
    }

    fn subtract(&mut self, filing: &Filing, policies: &mut Policies, now: Ms) {
        let Usage {
            bytes,
            waiters,
            aside,
        } = filing.usage;
        self.by_policy[filing.policy].aside -= aside;
        self.by_policy[filing.policy].bytes -= bytes;
        self.by_policy[filing.policy].waiters -= waiters;
        self.bytes -= bytes;
        if let Some(Holding { client, load, .. }) = filing.holding {
            policies[filing.policy].remove_lease(load, now);
            let held = self.bytes_held.entry(client).or_default();
            *held -= bytes;
            if *held == 0 {
                self.bytes_held.remove(&client);
                self.departed.remove(&client);
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn usage_of(&self, policy: PolicyId) -> Usage {
        self.by_policy.get(policy).copied().unwrap_or_default()
    }

    /// Of the flights whose live lease the connection holds.
    pub fn bytes_held_by(&self, client: ClientId) -> usize {
        self.bytes_held.get(&client).copied().unwrap_or(0)
    }

    pub fn queueing(&self) -> &BTreeSet<PolicyId> {
        &self.queueing
    }

    pub fn depart(&mut self, client: ClientId) {
        if self.bytes_held.contains_key(&client) {
            self.departed.insert(client);
            self.closing.insert(client);
            self.merging.insert(client, 0);
        }
    }

    pub fn is_merging(&self) -> bool {
        !self.merging.is_empty()
    }

    /// The next flight with an unbound lease of a closed connection, and that connection's first.
    pub fn next_to_merge(&mut self) -> Option<(FlightId, FlightId)> {
        while let Some((client, from)) = self.merging.pop_first() {
            let rest = (client, false, from)..=(client, false, FlightId::MAX);
            if let Some(&(.., id)) = self.holders.range(rest).next() {
                self.merging.insert(client, id + 1);
                return Some((id, self.first_held(client, false)?));
            }
        }
        None
    }

    pub fn has_departed(&self, client: ClientId) -> bool {
        self.departed.contains(&client)
    }

    /// A flight whose lease has outlasted its `HOLD`, or the connection that it was bound to.
    pub fn overdue_lease(&mut self, now: Ms) -> Option<FlightId> {
        while let Some(&client) = self.closing.first() {
            match self.first_held(client, true) {
                Some(id) => return Some(id),
                None => _ = self.closing.pop_first(),
            }
        }
        self.held.due(now)
    }

    /// A flight with no holder whose deadline has passed.
    pub fn overdue_rest(&self, now: Ms) -> Option<FlightId> {
        self.parked.due(now).or_else(|| self.idle.due(now))
    }

    pub fn next_deadline(&self, now: Ms) -> Option<Ms> {
        let firsts = [&self.held, &self.parked, &self.idle].map(Deadlines::first);
        let first = firsts.into_iter().flatten().map(|(at, _)| at).min();
        first.map(|at| if self.closing.is_empty() { at } else { now })
    }

    /// A flight that probably nobody will come back for.
    pub fn abandoned(&self) -> Option<FlightId> {
        let idle = self.idle.first().map(|(_, id)| id);
        idle.or_else(|| self.first_held(*self.departed.first()?, false))
    }

    pub fn scrap(self, scrap: &mut Scrap) {
        for deadlines in [self.held, self.parked, self.idle] {
            scrap.add(deadlines.into_scrap());
        }
        scrap.add(self.holders);
        scrap.add(self.bytes_held);
        scrap.add(self.departed);
    }

    fn first_held(&self, client: ClientId, only_bound: bool) -> Option<FlightId> {
        let held = (client, only_bound, 0)..=(client, true, FlightId::MAX);
        self.holders.range(held).next().map(|&(.., id)| id)
    }
}
