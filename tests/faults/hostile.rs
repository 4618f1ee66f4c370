//! Random commands and damaged entries. A crash or a caught panic fails any test by itself.

use guard_testkit::{Reply, Server, wait_until};
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};

use crate::support::*;

/// Valid commands, to be mutated. `Random::word` fills in the words that start with `$`.
const COMMANDS: &[&str] = &[
    "GUARD.GET $key",
    "GUARD.GET $key WAIT 1ms HOLD $duration BIND WITHTTL",
    "GUARD.MGET 3 $key $key $key HOLD $duration BIND DEPTH $number",
    "GUARD.PEEK $key",
    "GUARD.SETJ $key $junk TTL $duration JITTER $duration STALE $duration AHEAD 50%",
    "GUARD.SETJ $key v LEASE $token LAG $duration PX $number",
    "GUARD.SETJ $key v LEASE $token STALE $duration",
    "GUARD.SETNULL $key LEASE $token EX $number JITTER 1000%",
    "GUARD.RENEW $key $token HOLD $duration",
    "GUARD.RELEASE $key $token",
    "GUARD.FAIL $key $token BACKOFF $duration",
    "GUARD.DEL $key $key",
    "GUARD.SOFTDEL $key $key",
    "GUARD.DISCARD $key v",
    "GUARD.POLICY SET $prefix MAXLOADS $number RATE $number MAXNULLS $number BREAKER 1% COOLDOWN $duration",
    "GUARD.POLICY SET $prefix MATCH $junk TTL $duration AHEAD $duration NULLTTL $duration",
    "GUARD.POLICY GET $prefix",
    "GUARD.POLICY DEL $prefix",
    "GUARD.POLICY LIST",
    "GUARD.GATE BEGIN $prefix CAPACITY $number ERROR 0.01 TTL $duration",
    "GUARD.GATE ADD $prefix $build $junk $number",
    "GUARD.GATE SEAL $prefix $build",
    "GUARD.GATE RENEW $prefix $build $duration",
    "GUARD.GATE ABORT $prefix $build",
    "GUARD.GATE DROP $prefix",
    "GUARD.GATE INFO $prefix",
    "GUARD.EXPLAIN $key",
    "GUARD.STATS $prefix",
    "CONFIG SET guard.policies $junk",
    "CONFIG SET guard.max-flights $number",
    "SETRANGE $key 5 $junk",
    "APPEND $key $junk",
    "RENAME $key $key",
    "COPY $key $key REPLACE",
    "LPUSH $key v",
    "PEXPIRE $key $number",
    "UNLINK $key $key",
    "SWAPDB 0 1",
    "FLUSHDB",
];

/// Random settings soon refuse every miss, so they are undone now and then.
const FRESH_START: [&str; 5] = [
    r#"CONFIG SET guard.policies "" guard.max-flights 10000"#,
    r#"GUARD.GATE DROP """#,
    "GUARD.GATE DROP a:",
    "GUARD.GATE DROP a:1",
    "FLUSHDB",
];

const DURATIONS: &[&str] = &[
    "0",
    "1ms",
    "3ms",
    "1s",
    "1h",
    "1d",
    "3650d",
    "18446744073709551615ms",
];
const NUMBERS: &[&str] = &[
    "0",
    "1",
    "2",
    "100",
    "-1",
    "1000000000",
    "9223372036854775807",
];
const JUNK: &[&[u8]] = &[
    b"",
    b"\0",
    b"\xff\xfe",
    b"\r\n",
    b"%s%n",
    b"NaN",
    b"inf",
    b"1e308",
    b"-0",
    b"%",
    b"99%",
    b"ms",
    b";",
    b"\"",
    b"\\",
    b"(",
    b".*",
    b"(a*)*b",
    b"a{1000}{1000}",
    b"LEASE",
    b"HOLD",
    b"TTL",
    &[b'9'; 2000],
];

struct Random {
    rng: SmallRng,
    /// The last ones that the server gave out.
    token: String,
    build: String,
    key: String,
    just_leased: bool,
}

impl Random {
    fn word(&mut self, word: &str) -> Vec<u8> {
        let rng = &mut self.rng;
        let text = match word {
            "$junk" => return JUNK.choose(rng).unwrap().to_vec(),
            "$key" => {
                // Staying on a key for a while lets tokens meet the key that they are for.
                if rng.random_ratio(1, 4) {
                    self.key = format!(
                        "{}:{}",
                        ["a", "b"].choose(rng).unwrap(),
                        rng.random_range(0..4)
                    );
                }
                &self.key
            }
            "$prefix" => *["", "a:", "a:1"].choose(rng).unwrap(),
            "$duration" => DURATIONS.choose(rng).unwrap(),
            "$number" => NUMBERS.choose(rng).unwrap(),
            "$token" => &self.token,
            "$build" => &self.build,
            literal => literal,
        };
        text.into()
    }

    fn command(&mut self) -> Vec<Vec<u8>> {
        let use_token = std::mem::take(&mut self.just_leased) && self.rng.random_ratio(3, 4);
        let fitting = COMMANDS
            .iter()
            .filter(|command| !use_token || command.contains("$token"));
        let template = fitting.choose(&mut self.rng).unwrap();
        let mut words: Vec<_> = template.split(' ').map(|word| self.word(word)).collect();
        // The server itself refuses an unknown subcommand.
        let name = 1 + usize::from(
            template.starts_with("GUARD.POLICY") || template.starts_with("GUARD.GATE"),
        );
        while template.starts_with("GUARD.") && words.len() > name && self.rng.random_ratio(1, 3) {
            let at = self.rng.random_range(name..words.len());
            match self.rng.random_range(0..5) {
                0 => words.truncate(at),
                1 => drop(words.remove(at)),
                2 => words.push(words[at].clone()),
                3 => words[at] = self.word("$number"),
                _ => words[at] = self.word("$junk"),
            }
        }
        for at in 1..words.len() {
            if words[at - 1] == b"WAIT" && words[at].first().is_some_and(u8::is_ascii_digit) {
                words[at] = b"1ms".into();
            }
        }
        words
    }

    fn learn(&mut self, command: &[Vec<u8>], reply: &Reply) {
        if ["lease", "refresh"].contains(&&*reply.status()) {
            self.token = reply.token();
            self.just_leased = true;
        } else if command.get(1).is_some_and(|word| word == b"BEGIN") && !reply.is_error() {
            self.build = reply.to_string();
        }
    }
}

#[test]
fn random_commands_get_one_reply_each_and_replicate_faithfully() {
    let seed =
        std::env::var("GUARD_SEED").map_or(1, |seed| seed.parse().expect("GUARD_SEED is a number"));
    let server = Server::with_config("guard.max-gate-memory 4mb");
    let replica = server.replica();
    let mut clients = [server.connect(), server.connect(), server.connect()];
    let rng = SmallRng::seed_from_u64(seed);
    let mut random = Random {
        rng,
        token: "t".into(),
        build: "1".into(),
        key: "a:0".into(),
        just_leased: false,
    };

    for step in 0..30_000 {
        let client = &mut clients[random.rng.random_range(0..3)];
        if random.rng.random_ratio(1, 200) {
            assert_eq!(client.run("PING"), "PONG", "seed {seed}, step {step}");
            *client = server.connect();
        }
        if step % 100 == 0 {
            client.pipeline(FRESH_START);
        }
        let command = random.command();
        let reply = client.run(&command);
        random.learn(&command, &reply);
    }

    for outcome in ["guard_lease", "guard_hit", "guard_fills"] {
        let count = server.count(outcome);
        assert!(count > 10, "seed {seed} gave only {count} of {outcome}");
    }
    assert_nothing_blocked(&server);
    wait_until("equal digests", || {
        replica.run("DEBUG DIGEST") == server.run("DEBUG DIGEST")
    });
}

#[test]
fn a_damaged_entry_can_be_read_and_then_invalidated() {
    let server = Server::start();
    let mut client = server.connect();
    for create in [
        "GUARD.SETJ k value STALE 1h AHEAD 1s",
        "GUARD.SETNULL k",
        "GUARD.GET k",
    ] {
        client.run("DEL k");
        client.run(create);
        let intact = client.run("GET k").bytes().to_vec();
        let mut damages: Vec<Vec<Vec<u8>>> = vec![vec!["APPEND".into(), "k".into(), "tail".into()]];
        for at in 0..intact.len() {
            damages.push(vec!["SET".into(), "k".into(), intact[..at].into()]);
            for patch in [&[0][..], &[1], &[0x7f], &[0x80], &[0; 8], &[0xff; 8]] {
                damages.push(vec![
                    "SETRANGE".into(),
                    "k".into(),
                    at.to_string().into(),
                    patch.into(),
                ]);
            }
        }
        for damage in damages {
            client.run("GUARD.DEL k");
            client.run(create);
            assert!(!client.run(&damage).is_error());
            let replies = client.pipeline([
                "GUARD.PEEK k",
                "GUARD.EXPLAIN k",
                "GUARD.GET k WITHTTL",
                "GUARD.MGET 1 k",
                "GUARD.DISCARD k other",
                "GUARD.SOFTDEL k",
                "GUARD.DEL k",
                "GUARD.GET k",
            ]);
            // A higher format number looks like the work of a later release, which is an error to read.
            let unexpected = |reply: &Reply| reply.is_error() && !reply.error().contains("format");
            assert!(!replies.iter().any(unexpected), "{damage:?}: {replies:?}");
            assert_eq!(replies[7].status(), "lease", "{damage:?}");
        }
    }
}
