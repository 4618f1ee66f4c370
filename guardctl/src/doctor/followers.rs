//! Followers that have stopped or are behind.

use std::collections::BTreeMap;

use guard_client::Node;

use super::checks::{Finding, Surveys, finding};
use crate::snapshot::{Follower, FollowerState, Snapshot};
use crate::text::Name;

pub fn findings(surveys: &Surveys) -> Vec<Finding> {
    let mut late = BTreeMap::<&Name, Vec<_>>::new();
    for (node, snapshot) in snapshots(surveys) {
        let followers = snapshot.followers.iter().flatten();
        for follower in followers.filter(|it| it.state != FollowerState::Following) {
            late.entry(&follower.name)
                .or_default()
                .push((node, follower));
        }
    }
    let findings = late
        .iter()
        .filter_map(|(name, nodes)| describe(name, nodes));
    findings.collect()
}

pub fn note(surveys: &Surveys) -> Option<String> {
    let is_unread = snapshots(surveys).any(|(_, snapshot)| snapshot.followers.is_none());
    is_unread.then(|| "Followers were not checked: GUARD.FOLLOW INFO is not allowed.".to_owned())
}

fn snapshots(surveys: &Surveys) -> impl Iterator<Item = (&Node, &Snapshot)> {
    let given = surveys.given.iter();
    given.filter_map(|(node, survey)| Some((node, &survey.guard.as_ref()?.0)))
}

fn describe(name: &Name, nodes: &[(&Node, &Follower)]) -> Option<Finding> {
    let (state, cure) = match nodes.iter().map(|(_, follower)| follower.state).max()? {
        FollowerState::Stopped => ("has stopped", "Start it"),
        _ => ("is behind", "Its output says if something holds it up"),
    };
    let problem = format!(
        "The follower \"{name}\" {state}, so changed rows stay cached and gates over its prefixes \
         reject nothing. On PostgreSQL its slot is holding log, which takes disk."
    );
    let details = nodes
        .iter()
        .map(|(node, follower)| format!("{}: {follower}", node.address()));
    let fix = format!(
        "{cure}. If it is no longer wanted: guardctl follow --teardown --name {}",
        name.shell_word()
    );
    finding("follower", problem, details, fix)
}
