//! Every command: its arguments, flags, keys and ACL categories.

use std::ffi::CStr;

use super::{Run, followers, gate, inbox, inspect, policy, purges, read, usage, write};
use crate::host::{
    Command, Keys, Param,
    ParamKind::{self, Block, Flag, Integer, Key, Number, OneOf, Text},
};

#[rustfmt::skip]
pub const COMMANDS: &[Command<Run>] = &[
    command("guard.get", read::get, LEASING, Keys::First(Keys::READ_WRITE),
        "Returns a value, a NULL marker or a lease to load it, and can wait for another's load.",
        &[KEY, duration("WAIT"), INBOX, HOLD, BIND, BARE, WITHTTL, DEPTH]),
    command("guard.mget", read::mget, LEASING_BATCH, Keys::Counted(Keys::READ_WRITE),
        "Returns the reply of GUARD.GET for each key, and never blocks.",
        &[required("numkeys", Integer), KEYS, duration("WAIT"), INBOX, HOLD, BIND, BARE, WITHTTL, DEPTH]),
    command("guard.listen", inbox::listen, LISTENING, Keys::First(Keys::ROUTE),
        "Blocks until reads that wait through an inbox have answers, and returns them.",
        &[KEY, NAME, choice("WAIT", "duration", Text)]),
    command("guard.peek", read::peek, READING, Keys::First(Keys::READ),
        "Returns a value or a NULL marker, and takes no lease.",
        &[KEY]),

    command("guard.setj", write::setj, WRITING, Keys::First(Keys::WRITE),
        "Stores a value with a jittered TTL and logical expiry.",
        &[KEY, VALUE, LEASE, LAG, EXPIRY, JITTER, STALE, AHEAD, TAGS]),
    command("guard.setnull", write::setnull, WRITING, Keys::First(Keys::WRITE),
        "Stores a NULL marker: the origin has no such row.",
        &[KEY, LEASE, LAG, EXPIRY, JITTER, TAGS]),
    command("guard.renew", write::renew, LEASING, Keys::First(Keys::READ_WRITE),
        "Extends a lease.",
        &[KEY, TOKEN, HOLD]),
    command("guard.release", write::release, LEASING, Keys::First(Keys::READ_WRITE),
        "Hands a lease to the longest waiter.",
        &[KEY, TOKEN]),
    command("guard.fail", write::fail, LEASING, Keys::First(Keys::READ_WRITE),
        "Reports that the origin failed, and answers all waiters.",
        &[KEY, TOKEN, BACKOFF]),
    command("guard.del", write::del, DELETING, Keys::All(Keys::DELETE),
        "Invalidates keys, and tells the gate that they may exist.",
        &[KEYS]),
    command("guard.softdel", write::softdel, DELETING, Keys::All(Keys::WRITE),
        "Ends the freshness of keys, and leaves them usable for their STALE window.",
        &[KEYS]),
    command("guard.discard", write::discard, WRITING, Keys::First(Keys::READ_WRITE),
        "Removes an entry if it still holds this value.",
        &[KEY, VALUE]),

    subcommand("guard.purge", "tags", purges::tags, PURGING,
        "Invalidates every entry that has one of the tags.",
        &[NUMTAGS, TAG_LIST, SOFT]),
    subcommand("guard.purge", "tagged", purges::tagged, PURGING,
        "Invalidates every entry that has a tag.",
        &[SOFT]),
    subcommand("guard.purge", "prefix", purges::prefix, PURGING,
        "Invalidates every entry under a prefix, and lets its ids pass the gate.",
        &[PREFIX, SOFT]),
    subcommand("guard.purge", "help", |_, server, _| usage::help(server, "guard.purge"), LOOKING,
        "Lists these subcommands.",
        &[]),

    subcommand("guard.policy", "set", policy::set, ADMIN,
        "Replaces the policy of a prefix.",
        &[PREFIX, LITERAL, duration("TTL"), JITTER, STALE, AHEAD, duration("NULLTTL"), HOLD, BACKOFF,
          option("MATCH", "regex", Text), option("MAXNULLS", "markers", Integer), option("MAXLOADS", "loads", Integer),
          option("RATE", "per-second", Integer), option("BREAKER", "percent%", Text), duration("COOLDOWN")]),
    subcommand("guard.policy", "get", policy::get, LOOKING,
        "Returns the options that the policy of a prefix sets.",
        &[PREFIX]),
    subcommand("guard.policy", "del", policy::del, ADMIN,
        "Deletes the policy of a prefix.",
        &[PREFIX]),
    subcommand("guard.policy", "list", policy::list, LOOKING,
        "Returns all policies.",
        &[]),
    subcommand("guard.policy", "load", policy::load, ADMIN,
        "Replaces all policies with those of the policy file, or none if it has a fault.",
        &[]),
    subcommand("guard.policy", "save", policy::save, ADMIN,
        "Writes the policies to where a restart reads them, and keeps the comments there.",
        &[]),
    subcommand("guard.policy", "help", |_, server, _| usage::help(server, "guard.policy"), LOOKING,
        "Lists these subcommands.",
        &[]),

    subcommand("guard.gate", "begin", gate::begin, ADMIN,
        "Starts building a Bloom filter of the ids under a prefix, and returns the build id.",
        &[PREFIX, LITERAL, choice("CAPACITY", "ids", Integer), option("ERROR", "rate", Number), duration("TTL"),
          option("IFDUE", "ifdue", Flag)]),
    subcommand("guard.gate", "add", gate::add, ADMIN,
        "Adds ids to a build, before or after it is sealed.",
        &[PREFIX, BUILD, Param { repeats: true, ..required("id", Text) }]),
    subcommand("guard.gate", "seal", gate::seal, ADMIN,
        "Puts a build in force.",
        &[PREFIX, BUILD]),
    subcommand("guard.gate", "renew", gate::renew, ADMIN,
        "Makes a build end after a time, unless it is renewed again.",
        &[PREFIX, BUILD, required("duration", Text)]),
    subcommand("guard.gate", "abort", gate::abort, ADMIN,
        "Throws away a build in progress.",
        &[PREFIX, BUILD]),
    subcommand("guard.gate", "drop", gate::drop, ADMIN,
        "Removes the gate of a prefix.",
        &[PREFIX]),
    subcommand("guard.gate", "info", gate::info, LOOKING,
        "Describes one gate, or all in this database.",
        &[ANY_PREFIX]),
    subcommand("guard.gate", "help", |_, server, _| usage::help(server, "guard.gate"), LOOKING,
        "Lists these subcommands.",
        &[]),

    subcommand("guard.follow", "claim", followers::claim, FOLLOWING,
        "Makes this connection the follower of that name, and returns its position.",
        &[NAME, Param { optional: true, repeats: true, ..PREFIX }]),
    subcommand("guard.follow", "mark", followers::mark, FOLLOWING,
        "Stores a follower's position and delay, if this connection still holds its name.",
        &[NAME, option("POSITION", "position", Text), duration("DELAY")]),
    subcommand("guard.follow", "drop", followers::drop, FOLLOWING,
        "Forgets a follower that has stopped.",
        &[NAME]),
    subcommand("guard.follow", "info", followers::info, LOOKING,
        "Describes the followers of this database.",
        &[]),
    subcommand("guard.follow", "help", |_, server, _| usage::help(server, "guard.follow"), LOOKING,
        "Lists these subcommands.",
        &[]),

    command("guard.explain", inspect::explain, READING, Keys::First(Keys::READ),
        "Describes a key: its state, deadlines, lease, waiters, policy and gate verdict.",
        &[KEY]),
    command("guard.stats", inspect::stats, LOOKING, Keys::None,
        "Returns the statistics of one policy, or of all.",
        &[ANY_PREFIX]),
];

/// Command flags, and ACL categories.
type Class = (&'static CStr, &'static CStr);

/// These write at most a placeholder or an expiry. `readonly` lets them run on replicas and gives
/// them client tracking, and `may-replicate` holds them during a write pause.
const LEASING: Class = (c"readonly may-replicate fast", c"write string fast");
const LEASING_BATCH: Class = (c"readonly may-replicate getkeys-api", c"write string slow");
/// Whoever may wait may listen. It is not `readonly`, so it is neither tracked nor sent to replicas.
const LISTENING: Class = (c"blocking deny-script fast", LEASING.1);
const READING: Class = (c"readonly fast", c"read string fast");
const WRITING: Class = (c"write fast", c"write string fast");
const DELETING: Class = (c"write", c"write keyspace slow");
const PURGING: Class = (c"write deny-script", c"write keyspace slow");
const ADMIN: Class = (c"admin deny-script allow-stale", c"admin dangerous slow");
const FOLLOWING: Class = (c"write admin deny-script", ADMIN.1);
const LOOKING: Class = (c"allow-stale", c"read slow");

const KEY: Param = required("key", Key);
const KEYS: Param = Param {
    repeats: true,
    ..KEY
};
const VALUE: Param = required("value", Text);
const TOKEN: Param = required("token", Text);
const BUILD: Param = required("build", Text);
const PREFIX: Param = required("prefix", Text);
const ANY_PREFIX: Param = Param {
    optional: true,
    ..PREFIX
};
const HOLD: Param = duration("HOLD");
const STALE: Param = duration("STALE");
const BACKOFF: Param = duration("BACKOFF");
const JITTER: Param = option("JITTER", "duration-or-percent", Text);
const AHEAD: Param = option("AHEAD", "duration-or-percent", Text);
const BIND: Param = option("BIND", "bind", Flag);
const BARE: Param = option("BARE", "bare", Flag);
const WITHTTL: Param = option("WITHTTL", "withttl", Flag);
const DEPTH: Param = option("DEPTH", "loaders", Integer);
const LITERAL: Param = option("LITERAL", "literal", Flag);
const NAME: Param = required("name", Text);
const INBOX: Param = option("INBOX", "inbox", Block(&[NAME, required("ticket", Text)]));
const LEASE: Param = option("LEASE", "token", Text);
const LAG: Param = duration("LAG");
const NUMTAGS: Param = required("numtags", Integer);
const TAG_LIST: Param = Param {
    repeats: true,
    ..required("tag", Text)
};
const TAGS: Param = option("TAGS", "tags", Block(&[NUMTAGS, TAG_LIST]));
const SOFT: Param = option("SOFT", "soft", Flag);
const EXPIRY: Param = Param {
    optional: true,
    ..required(
        "expiry",
        OneOf(&[
            choice("EX", "seconds", Integer),
            choice("PX", "milliseconds", Integer),
            choice("TTL", "duration", Text),
        ]),
    )
};

const fn required(name: &'static str, kind: ParamKind) -> Param {
    Param {
        name,
        kind,
        token: None,
        optional: false,
        repeats: false,
    }
}

const fn choice(token: &'static str, name: &'static str, kind: ParamKind) -> Param {
    Param {
        token: Some(token),
        ..required(name, kind)
    }
}

const fn option(token: &'static str, name: &'static str, kind: ParamKind) -> Param {
    Param {
        optional: true,
        ..choice(token, name, kind)
    }
}

const fn duration(token: &'static str) -> Param {
    option(token, "duration", Text)
}

const fn command(
    name: &'static str,
    run: Run,
    class: Class,
    keys: Keys,
    summary: &'static str,
    params: &'static [Param],
) -> Command<Run> {
    let (flags, categories) = class;
    Command {
        name,
        subcommand: None,
        summary,
        flags,
        categories,
        keys,
        params,
        run,
    }
}

const fn subcommand(
    name: &'static str,
    subcommand: &'static str,
    run: Run,
    class: Class,
    summary: &'static str,
    params: &'static [Param],
) -> Command<Run> {
    Command {
        subcommand: Some(subcommand),
        ..command(name, run, class, Keys::None, summary, params)
    }
}
