//! The scenarios. Each is a function whose name says what a client must do.

use crate::servers::Layout;
use crate::stage::Stage;

pub struct Scenario {
    pub name: &'static str,
    pub play: fn(&mut Stage),
    pub layouts: &'static [Layout],
    /// A feature that the adapter must declare.
    pub needs: Option<&'static str>,
}

/// Lists a file's scenarios: `name on LAYOUTS, if "feature";`.
macro_rules! scenarios {
    ($($name:ident on $layouts:ident $(, if $feature:literal)?;)*) => {
        pub const SCENARIOS: &[super::Scenario] = &[$(super::Scenario {
            name: stringify!($name),
            play: $name,
            layouts: $layouts,
            needs: [$(Some($feature),)? None][0],
        }),*];
    };
}

macro_rules! groups {
    ($($group:ident),*) => {
        pub const GROUPS: &[(&str, &[Scenario])] = &[$((stringify!($group), $group::SCENARIOS)),*];
    };
}

mod batches;
mod cancelling;
mod failover;
mod gates;
mod histories;
mod invalidating;
mod local_tier;
mod nesting;
mod outages;
mod purges;
mod reading;
mod refreshing;
mod slots;
mod slow_loads;
mod throwing;
mod waiting;

// The slowest first, so that a run does not end with one of them alone.
groups! {
    failover, histories, outages, slow_loads, gates, local_tier, slots, purges, waiting,
    invalidating, batches, nesting, cancelling, throwing, refreshing, reading
}

/// What every file of scenarios uses.
mod prelude {
    pub use serde_json::json;

    pub use crate::client::{Call, Client, Outcome, all_end_with, all_give};
    pub use crate::origin::Origin;
    use crate::servers::Layout::{self, Cluster, ClusterWithReplicas, Sentinel, Standalone};
    pub use crate::stage::{Stage, keys};
    pub use crate::time::*;

    pub const STANDALONE: &[Layout] = &[Standalone];
    pub const SENTINEL: &[Layout] = &[Sentinel];
    pub const CLUSTER: &[Layout] = &[Cluster];
    pub const STANDALONE_AND_CLUSTER: &[Layout] = &[Standalone, Cluster];
    pub const ALL: &[Layout] = &[Standalone, Sentinel, Cluster];
    pub const REPLICATED: &[Layout] = &[Sentinel, ClusterWithReplicas];
}
