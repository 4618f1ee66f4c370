//! Bookkeeping stays under its cap through any flood, and other readers still get some of it.

use redis_guard::engine::{
    HOUR, Ms,
    answer::Answer,
    entry::{Found, Kind},
    read::{Read, ReadOptions},
    write::WriteOptions,
};

use crate::crowd::{Crowd, Habit, Manner, Server};

const MAXMEMORY: usize = 20 << 20;
/// The least that the server needs for a key with a header and an expiry, beside its name.
const KEY_BYTES: usize = 110;

/// Runs `flood` twenty times a millisecond beside a few readers, and checks memory as it goes.
fn survive(policies: &str, mut flood: impl FnMut(&mut Server, u64)) -> Server {
    let readers = [Manner::Blocks(HOUR), Manner::Polls(1)].map(|manner| Habit::new(manner, 10));
    let mut crowd = Crowd::new(0, policies, readers);
    crowd.server.engine.limits.maxmemory = Some(MAXMEMORY as u64);
    let crowd = crowd.run(2, |server, elapsed: Ms| {
        for serial in 20 * elapsed..20 * (elapsed + 1) {
            flood(server, serial);
        }
        let counted = server.engine.totals().bookkeeping_bytes;
        assert!(
            counted <= MAXMEMORY / 10,
            "{counted} bytes are over the cap"
        );
        if elapsed.is_multiple_of(100) {
            let in_keys = bytes_without_values(server);
            assert!(in_keys <= counted, "keys take {in_keys} bytes of {counted}");
        }
    });
    for reader in &crowd.members {
        let waited = crowd.longest(reader);
        assert!(waited <= 20, "a reader starved for {waited} ms");
    }
    crowd.server
}

/// Of every placeholder and marker, expired or not: the server is slow to free those.
fn bytes_without_values(server: &Server) -> usize {
    let keys = server.keys.stored.iter().filter(|(_, stored)| {
        let found = Found::decode(&stored.0.as_ref().unwrap().0).0;
        matches!(found, Found::Entry(header) if header.kind != Kind::Value)
    });
    keys.map(|(name, _)| KEY_BYTES + name.len()).sum()
}

fn lease(server: &mut Server, client: u64, name: &str, hold: Ms, bind: bool) -> Read {
    let options = ReadOptions {
        hold: Some(hold),
        bind,
        ..ReadOptions::default()
    };
    server.get(client, name, &options)
}

#[test]
fn jobs_that_lease_and_die() {
    for bind in [true, false] {
        // So many that none of them looks like a hog.
        survive("", |server, serial| {
            let client = serial / 10;
            lease(server, client, &format!("job:{serial}"), HOUR, bind);
            if serial % 10 == 9 {
                server.engine.disconnect(client, server.now());
            }
        });
    }
}

#[test]
fn a_connection_that_hoards_leases() {
    for policies in ["", "job: TTL 1m"] {
        for hold in [1, HOUR] {
            survive(policies, |server, serial| {
                lease(server, 1, &format!("job:{serial}"), hold, false);
            });
        }
    }
}

#[test]
fn a_prefix_whose_many_connections_hoard_leases() {
    survive("job: TTL 1m", |server, serial| {
        lease(server, serial, &format!("job:{serial}"), HOUR, false);
    });
}

#[test]
fn misses_on_the_longest_keys() {
    let padding = "x".repeat((64 << 10) - 10);
    survive("", |server, serial| {
        if serial.is_multiple_of(100) {
            lease(server, 1, &format!("{serial}{padding}"), HOUR, false);
        }
    });
}

#[test]
fn one_key_whose_leases_lapse_again_and_again() {
    survive("", |server, serial| {
        lease(server, serial, "job", HOUR, true);
        server.engine.disconnect(serial, server.now());
    });
}

#[test]
fn pollers_that_are_refused_for_ever_new_keys() {
    survive("job: MAXLOADS 1", |server, serial| {
        lease(
            server,
            serial / 3,
            &format!("job:{}", serial / 2),
            HOUR,
            false,
        );
    });
}

#[test]
fn invalidations_of_ever_new_keys() {
    survive("", |server, serial| {
        (0..10).for_each(|part| server.invalidate(&format!("job:{serial}:{part}")));
    });
}

#[test]
fn absent_ids_which_leave_the_markers_of_another_policy() {
    let mut server = survive("quiet: TTL 1m", |server, serial| {
        let prefix = if serial < 100 { "quiet" } else { "absent" };
        server.write(&format!("{prefix}:{serial}"), None, WriteOptions::default());
    });
    for name in ["quiet:0", "absent:39999"] {
        let read = lease(&mut server, 1, name, HOUR, false);
        assert!(matches!(read, Read::Answer(Answer::Null(_))), "{name}");
    }
}
