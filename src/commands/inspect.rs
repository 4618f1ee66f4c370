//! `GUARD.EXPLAIN`, `GUARD.STATS` and `INFO guard`.

use super::{
    Guard,
    keyspace::{self, check, see},
    tree::Value,
};
use crate::{
    engine::{
        Engine, Ms,
        entry::{Found, Kind, State},
        gates::gate::Verdict,
        inspect::{Activity, PolicyReport},
        pattern::Match,
        policies::stats::Ranking,
    },
    host::{self, Arg, Info, Server},
    syntax::Result,
};

pub fn explain(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let key = keyspace::key(server, &args[0])?;
    let (found, tags) = server.glance(&args[0], |stored| {
        match see(&mut guard.engine, || key, stored).0 {
            found @ Found::Entry(_) => (found, keyspace::tags(stored).len()),
            found => (found, 0),
        }
    });
    check(key.name, &found)?;
    let now = guard.now();
    guard.confirm_slot(server, key.name);
    let state = match (found, found.state(now.wall)) {
        (Found::Missing, _) => "missing",
        (Found::Plain, _) => "plain",
        (Found::Entry(header), _) if header.kind == Kind::Placeholder => "placeholder",
        (_, State::Fresh | State::Due) => "fresh",
        (_, State::Stale) => "stale",
        (_, State::Null) => "null",
        (_, State::Unusable) => "expired",
    };
    let (fresh_until, usable_until) = match found {
        Found::Entry(header) => (header.fresh_until, header.usable_until),
        Found::Plain => server.expiry(&args[0]).map_or((0, 0), |at| (at, at)),
        _ => (0, 0),
    };
    let explanation = guard.engine.explain(key, &found, now);
    let id_verdict = match explanation.id_matches {
        None => "none",
        Some(Match::Pass) => "pass",
        Some(Match::Reject) => "reject",
        Some(Match::Unjudged) => "limit",
    };
    let gate_verdict = match explanation.gate {
        Verdict::NoGate => "none",
        Verdict::Open => "open",
        Verdict::Pass => "pass",
        Verdict::Reject => "reject",
    };
    let fields = [
        ("state", state.into()),
        ("fresh_ms", fresh_until.saturating_sub(now.wall).into()),
        ("usable_ms", usable_until.saturating_sub(now.wall).into()),
        ("lease_ms", explanation.lease_left.into()),
        ("backoff_ms", explanation.backoff_left.into()),
        ("waiters", explanation.waiters.into()),
        ("policy", explanation.policy.into()),
        ("match", id_verdict.into()),
        ("gate", gate_verdict.into()),
        ("breaker", explanation.breaker.into()),
        ("tags", tags.into()),
    ];
    Value::map(fields).send(server.reply());
    Ok(())
}

pub fn stats(guard: &mut Guard, server: &mut Server, args: &[Arg]) -> Result<()> {
    let now = guard.now();
    let reports = guard.engine.reports(args.first().map(Arg::as_ref));
    if args.is_empty() {
        server.reply().array(reports.len());
    }
    for report in &reports {
        describe(server, report, now.steady).send(server.reply());
    }
    Ok(())
}

fn describe<'a>(server: &Server, report: &PolicyReport<'a>, now: Ms) -> Value<'a> {
    let stats = report.stats;
    let ranked = |ranking: &'a Ranking| {
        let readable = ranking.keys(now).filter(|(key, _)| server.may_read(key));
        Value::Array(
            readable
                .map(|(key, score)| Value::Array(vec![key.into(), score.into()]))
                .collect(),
        )
    };
    let percentiles = [
        ("load_ms_p50", 50),
        ("load_ms_p90", 90),
        ("load_ms_p99", 99),
        ("load_ms_max", 100),
    ]
    .map(|(name, percent)| (name, stats.load_times.percentile(percent)));
    let numbers = stats
        .counts
        .named()
        .chain(gauges(report.activity))
        .chain(percentiles);
    let mut fields = vec![("prefix", report.prefix.into())];
    fields.extend(numbers.map(|(name, number)| (name, number.into())));
    fields.extend([
        ("breaker", report.breaker.into()),
        ("slowest", ranked(&stats.slowest)),
        ("most_awaited", ranked(&stats.most_awaited)),
    ]);
    Value::map(fields)
}

fn gauges(activity: Activity) -> [(&'static str, u64); 3] {
    [
        ("loading", activity.loading),
        ("waiters", activity.waiters),
        ("queued", activity.queued),
    ]
    .map(|(name, number)| (name, number as u64))
}

pub fn info(engine: &Engine, info: &mut Info) {
    let (memory_bytes, allocations) = host::memory_use();
    let totals = engine.totals();
    let sealed = engine
        .gates
        .all()
        .filter(|gate| gate.sealed.is_some())
        .count();
    info.field("version", env!("CARGO_PKG_VERSION"));
    for (name, number) in totals.counts.named().chain(gauges(totals.activity)) {
        info.field(name, number);
    }
    info.field("flights", totals.flights);
    info.field("max_flights", engine.limits.max_flights);
    info.field("flight_bytes", totals.flight_bytes);
    info.field("max_flight_bytes", engine.limits.flight_bytes());
    info.field("inboxes", totals.inboxes);
    info.field("listeners", totals.listeners);
    info.field("tickets", totals.tickets);
    info.field("inbox_bytes", totals.inbox_bytes);
    info.field("max_inbox_bytes", engine.limits.inbox_bytes());
    info.field("markers", totals.markers);
    info.field("purges_pending", totals.purges_pending);
    info.field("tag_members", totals.tag_members);
    info.field("tag_bytes", totals.tag_bytes);
    info.field("bookkeeping_bytes", totals.bookkeeping_bytes);
    info.field("max_bookkeeping_bytes", engine.limits.total_bytes());
    info.field("policies", engine.declared_policies().count());
    info.field("gates_sealed", sealed);
    info.field("gates_open", engine.gates.all().count() - sealed);
    info.field("gate_bytes", engine.gates.bytes());
    info.field("max_gate_bytes", engine.gates.max_bytes);
    info.field("memory_bytes", memory_bytes);
    info.field("allocations", allocations);
    info.field("panics", host::panics());
}
