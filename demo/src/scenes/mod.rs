//! The scenes, a file for each kind of failure.

mod avalanche;
mod breakdown;
mod follow;
mod lists;
mod outage;
mod penetration;

use anyhow::Result;
use clap::ValueEnum;

use crate::stage::Stage;

const WITHOUT: &str = "without Guard";

#[derive(Clone, Copy, ValueEnum)]
pub enum Scene {
    /// A crowd reads one id that has no row
    Absent,
    /// A flood of random ids that have no row
    Flood,
    /// A crowd reads a hot key as it expires
    Hot,
    /// Keys that were written together expire
    Jitter,
    /// The cache starts empty
    Cold,
    /// The database fails and recovers
    Breaker,
    /// A row changes under the cached lists that show it
    Lists,
    /// Redis is killed and comes back
    Outage,
    /// A writer never invalidates; needs PostgreSQL or MySQL
    Follow,
}

impl Scene {
    pub async fn play(self, stage: &Stage) -> Result<()> {
        match self {
            Self::Absent => penetration::absent(stage).await,
            Self::Flood => penetration::flood(stage).await,
            Self::Hot => breakdown::hot(stage).await,
            Self::Jitter => avalanche::jitter(stage).await,
            Self::Cold => avalanche::cold(stage).await,
            Self::Breaker => avalanche::breaker(stage).await,
            Self::Lists => lists::lists(stage).await,
            Self::Outage => outage::outage(stage).await,
            Self::Follow => follow::follow(stage).await,
        }
    }
}
