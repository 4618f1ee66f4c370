//! Turns the surveys into findings, each with its fix.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use guard_client::reply::GateInfo;
use indicatif::HumanBytes;
use serde::Serialize;

use super::expiries::Expiries;
use super::survey::{Key, Survey, estimate};
use super::{followers, reads};
use crate::fleet::Answers;
use crate::policy;
use crate::text::{self, Name};

const EXAMPLES: usize = 5;

#[derive(Serialize)]
pub struct Finding {
    check: &'static str,
    pub problem: String,
    pub details: Vec<String>,
    pub fix: String,
}

pub type Surveys = Answers<Survey>;

pub fn all(surveys: &Surveys, keys: &[&Key], expiries: &Expiries, big: u64) -> Vec<Finding> {
    let mut findings = Vec::from_iter(silent_nodes(surveys));
    findings.extend(missing_module(surveys));
    findings.extend(no_ttl(keys));
    findings.extend(expiries.pile_ups.iter().map(|pile| pile_up(pile)));
    findings.extend(big_keys(keys, big));
    findings.extend(reads::findings(surveys));
    findings.extend(open_gates(surveys));
    findings.extend(followers::findings(surveys));
    findings.extend(differing_policies(surveys));
    findings.extend(ignored_policy_lines(surveys));
    findings.extend(trusted_crashes(surveys));
    findings
}

pub fn notes(surveys: &Surveys, keys: &[&Key]) -> Vec<String> {
    let mut notes = Vec::new();
    if !keys.is_empty() && keys.iter().all(|key| key.bytes.is_none()) {
        notes.push("Big keys were not checked: MEMORY USAGE is not allowed.".to_owned());
    }
    if keys.is_empty() && surveys.given.iter().any(|(_, survey)| survey.keys > 0) {
        notes.push(
            "No key was checked: this user needs PTTL, and leave to read the keys.".to_owned(),
        );
    }
    let is_unread = |survey: &Survey| survey.guard.is_some() && survey.after_crash.is_none();
    if surveys.given.iter().any(|(_, survey)| is_unread(survey)) {
        notes.push("guard.after-crash was not checked: CONFIG GET does not give it.".to_owned());
    }
    notes.extend(followers::note(surveys));
    let is_database = |field: &&String| {
        field
            .strip_prefix("db")
            .is_some_and(|n| n.parse::<u32>().is_ok())
    };
    let databases: BTreeSet<_> = surveys
        .given
        .iter()
        .flat_map(|(_, survey)| survey.info.keys().filter(is_database))
        .cloned()
        .collect();
    if databases.len() > usize::from(surveys.given.iter().any(|(_, survey)| survey.keys > 0)) {
        let names = Vec::from_iter(databases).join(", ");
        notes.push(format!(
            "Only the database in --url was sampled. There are keys in {names}."
        ));
    }
    notes
}

/// A finding, if there are any details.
pub fn finding(
    check: &'static str,
    problem: impl ToString,
    details: impl Iterator<Item = String>,
    fix: impl ToString,
) -> Option<Finding> {
    let details: Vec<_> = details.collect();
    (!details.is_empty()).then(|| Finding {
        check,
        problem: problem.to_string(),
        details,
        fix: fix.to_string(),
    })
}

fn silent_nodes(surveys: &Surveys) -> Option<Finding> {
    let errors = surveys.failed.iter().map(|failure| failure.error.clone());
    finding(
        "node",
        "Some nodes could not be checked.",
        errors,
        "Start them, or remove them from the Cluster or the Sentinels.",
    )
}

fn missing_module(surveys: &Surveys) -> Option<Finding> {
    surveys
        .given
        .iter()
        .find(|(_, survey)| survey.guard.is_some())?;
    let without = surveys
        .given
        .iter()
        .filter(|(_, survey)| survey.guard.is_none());
    let fix =
        "Add the loadmodule line to their configuration, on replicas too: one may be promoted.";
    finding(
        "module",
        "Some nodes lack the module.",
        without.map(|(node, _)| node.address().to_owned()),
        fix,
    )
}

fn no_ttl(keys: &[&Key]) -> Option<Finding> {
    let immortal: Vec<_> = keys
        .iter()
        .copied()
        .filter(|key| key.expires_in.is_none())
        .collect();
    let problem = format!(
        "Keys with no TTL: {}. A missed invalidation lasts for ever.",
        amount(&immortal)
    );
    let fix = "If they are cache entries, write them with GUARD.SETJ or SET … EX. For a key that must never miss, use a long STALE.";
    finding("no_ttl", problem, by_prefix(&immortal).into_iter(), fix)
}

fn pile_up(pile: &[&Key]) -> Finding {
    let expiry = |index: usize| pile[index].expires_in.unwrap_or_default();
    let spread = (expiry(pile.len() - 1) - expiry(0)).max(Duration::from_secs(1));
    Finding {
        check: "pile_up",
        problem: format!(
            "A pile-up: in {}, {} keys expire within {}, and their misses reach the origin together.",
            text::span(expiry(pile.len() / 2)),
            amount(pile),
            text::span(spread),
        ),
        details: by_prefix(pile),
        fix: "Spread their TTLs: write them with GUARD.SETJ … JITTER 20%, or guardctl warm. Cap the loads with a policy's MAXLOADS.".to_owned(),
    }
}

fn big_keys(keys: &[&Key], big: u64) -> Option<Finding> {
    let mut sized: Vec<_> = keys
        .iter()
        .filter_map(|key| Some((key.bytes.filter(|bytes| *bytes >= big)?, &key.name)))
        .collect();
    sized.sort_by_key(|(bytes, _)| Reverse(*bytes));
    let problem = format!(
        "Big keys in the sample: {}. Reading one holds up every other client.",
        sized.len()
    );
    let biggest = sized
        .iter()
        .take(EXAMPLES)
        .map(|(bytes, name)| format!("{:>11}  {name:.100}", HumanBytes(*bytes).to_string()));
    finding(
        "big_keys",
        problem,
        biggest,
        "Split or compress them, and remove them with UNLINK, not DEL.",
    )
}

fn open_gates(surveys: &Surveys) -> Vec<Finding> {
    let primaries = surveys
        .given
        .iter()
        .filter(|(node, _)| node.slot_count() > 0);
    let primaries: Vec<_> = primaries
        .filter_map(|(node, survey)| Some((node, &survey.guard.as_ref()?.0.gates)))
        .collect();
    let prefixes: BTreeSet<_> = primaries
        .iter()
        .flat_map(|(_, gates)| gates.iter().map(|gate| Name(gate.prefix.clone())))
        .collect();
    let check = |prefix: Name| {
        let open = primaries.iter().filter_map(|(node, gates)| {
            let gate = gates.iter().find(|gate| gate.prefix == prefix.0);
            Some(format!(
                "{}: {}",
                node.address(),
                why_open(gate, node.slot_count())?
            ))
        });
        let problem = format!("The gate of \"{prefix}\" is open, so absent ids reach the origin.");
        let mut gates = primaries.iter().flat_map(|(_, gates)| gates.iter());
        let has_lapsed = |gate: &GateInfo| {
            gate.prefix == prefix.0 && gate.open_reason.as_deref() == Some("lapsed")
        };
        // Without its top-up, the new gate would reject new rows. Only a lapse proves that it had one.
        let top_up = match gates.any(has_lapsed) {
            true => "--top-up …",
            false => "(and --top-up … unless every insert is invalidated)",
        };
        finding(
            "open_gate",
            problem,
            open,
            format!(
                "guardctl gate sync {} --watch --query … {top_up}",
                prefix.shell_word()
            ),
        )
    };
    prefixes.into_iter().filter_map(check).collect()
}

fn why_open(gate: Option<&GateInfo>, slots: usize) -> Option<String> {
    let Some(gate) = gate else {
        return Some("it has none".to_owned());
    };
    match (&gate.open_reason, &gate.missed_key) {
        (Some(_), Some(key)) => Some(format!(
            "it rejected the real row \"{:.100}\", whose writer must call GUARD.DEL",
            Name::from(&key[..])
        )),
        (Some(reason), None) if reason == "lapsed" => {
            Some("the watcher with its --top-up has gone silent".to_owned())
        }
        (Some(reason), None) => Some(reason.clone()),
        (None, _) => (gate.slots < slots)
            .then(|| "it has gained slots that the gate does not judge".to_owned()),
    }
}

fn differing_policies(surveys: &Surveys) -> Option<Finding> {
    let nodes = surveys
        .given
        .iter()
        .filter_map(|(node, survey)| Some((node, &survey.guard.as_ref()?.1)));
    let differing = policy::compare(nodes)
        .into_iter()
        .filter(|policy| policy.versions.len() > 1);
    let prefixes = differing.map(|policy| format!("\"{}\"", policy.prefix));
    finding(
        "policies",
        "The nodes' policies differ.",
        prefixes,
        "See guardctl policy show, and then guardctl policy set.",
    )
}

fn ignored_policy_lines(surveys: &Surveys) -> Option<Finding> {
    let nodes = surveys.given.iter().filter_map(|(node, survey)| {
        let lines: u64 = survey
            .guard
            .as_ref()?
            .0
            .info
            .get("guard_ignored_policy_lines")?;
        let ignored = text::counted(lines, "line", "lines");
        (lines > 0).then(|| format!("{}: {ignored} ignored; its log says which", node.address()))
    });
    finding(
        "policy_lines",
        "Policies were dropped at start-up: a second guard.policies or guard.policy-file line replaces the first.",
        nodes,
        "Put all policies in one file, one a line, name it with guard.policy-file, and restart.",
    )
}

fn trusted_crashes(surveys: &Surveys) -> Option<Finding> {
    let given = surveys.given.iter();
    let keeping = given.filter(|(_, survey)| survey.after_crash.as_deref() == Some("keep"));
    finding(
        "after_crash",
        "guard.after-crash is keep, so a crash brings back as fresh all that was invalidated since the last save.",
        keeping.map(|(node, _)| node.address().to_owned()),
        "Remove that setting. If the origin cannot take a cold cache, set it to stale, and give the policies STALE and MAXLOADS.",
    )
}

fn amount(keys: &[&Key]) -> String {
    let estimate = estimate(keys);
    format!(
        "{}{}",
        if estimate == keys.len() as u64 {
            ""
        } else {
            "about "
        },
        text::count(estimate)
    )
}

/// The largest groups of keys, by what stands before their first colon.
fn by_prefix(keys: &[&Key]) -> Vec<String> {
    let mut groups = BTreeMap::<&[u8], Vec<&Key>>::new();
    for key in keys {
        let end = key
            .name
            .0
            .iter()
            .position(|&byte| byte == b':')
            .map_or(0, |colon| colon + 1);
        groups.entry(&key.name.0[..end]).or_default().push(key);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, keys)| Reverse(keys.len()));
    let line = |(prefix, keys): &(&[u8], Vec<&Key>)| {
        format!(
            "{:>11}  {:.40}*, such as {:.100}",
            text::count(estimate(keys)),
            Name::from(*prefix),
            keys[0].name
        )
    };
    groups.iter().take(EXAMPLES).map(line).collect()
}
