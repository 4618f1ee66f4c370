//! Where the stretch of a `LAG` begins and ends.

use redis_guard::engine::{
    Engine, MINUTE, Ms, SECOND,
    entry::{Keyspace, Tag, tag},
    purges::{Purge, Scope},
    write::{Write, WriteOptions, Written},
};

use crate::crowd::{Server, key};

const LAG: Ms = SECOND;
const KEY: &str = "p:k";

type Event = Box<dyn Fn(&mut Server)>;

fn tags() -> [Tag; 1] {
    [tag(b"t")]
}

fn purge(scope: Scope, is_soft: bool) -> (String, Event) {
    let purge = Purge {
        db: 0,
        scope,
        is_soft,
    };
    let name = format!("{purge:?}");
    let event = move |server: &mut Server| {
        let now = server.now();
        server.engine.purge(&purge, &mut server.keys, now).unwrap();
    };
    (name, Box::new(event))
}

/// All that may mean that the row of `KEY` has changed. Each leaves the key missing.
fn changes() -> Vec<(String, Event)> {
    let write = |value: Option<&'static [u8]>| -> Event {
        Box::new(move |server| {
            server.write(KEY, value, WriteOptions::default());
            server.keys.stored.clear();
        })
    };
    let mut changes: Vec<(String, Event)> = vec![
        ("DEL".into(), Box::new(|server| server.invalidate(KEY))),
        ("SOFTDEL".into(), Box::new(|server| server.soft_delete(KEY))),
        ("SETJ".into(), write(Some(b"v"))),
        ("SETNULL".into(), write(None)),
        ("a start".into(), Box::new(Server::restart)),
    ];
    let prefix = Scope::Prefix(b"p:"[..].into());
    for scope in [prefix, Scope::Tags(tags().into()), Scope::Tagged] {
        changes.extend([false, true].map(|is_soft| purge(scope.clone(), is_soft)));
    }
    changes
}

impl Server {
    fn restart(&mut self) {
        self.engine = Engine::new(1, || None, self.now());
    }

    /// Writes `KEY` with its tags and a `LAG`.
    fn write_lagging(&mut self, value: Option<&[u8]>, options: WriteOptions) -> Written {
        let write = Write {
            key: key(KEY),
            value,
            options: WriteOptions {
                lag: Some(LAG),
                ..options
            },
            tags: &tags(),
            memory_full: false,
        };
        let found = self.keys.look(write.key);
        self.engine.write(&write, &found, self.now()).0
    }
}

#[test]
fn a_fill_is_fenced_by_a_change_up_to_its_lag_before_its_lease_however_long_it_loads() {
    for (name, change) in changes() {
        for (before, expected) in [
            (0, Written::Fenced),
            (LAG, Written::Fenced),
            (LAG + 1, Written::Stored),
        ] {
            for (load, value) in [(0, Some(&b"v"[..])), (0, None), (MINUTE, Some(b"v"))] {
                let mut server = Server::new(0, "");
                change(&mut server);
                let options = WriteOptions {
                    lease: Some(server.pass(before).lease(KEY)),
                    ..WriteOptions::default()
                };
                assert_eq!(
                    server.freeze(load).write_lagging(value, options),
                    expected,
                    "{name}, {before} ms before a load of {load} ms"
                );
            }
        }
    }
}

#[test]
fn a_put_is_too_late_up_to_its_lag_after_a_change() {
    for (name, change) in changes() {
        for (after, expected) in [
            (0, Written::TooLate),
            (LAG, Written::TooLate),
            (LAG + 1, Written::Stored),
        ] {
            let mut server = Server::new(0, "");
            change(&mut server);
            let written = (server.pass(after)).write_lagging(Some(b"v"), WriteOptions::default());
            assert_eq!(written, expected, "{after} ms after {name}");
        }
    }
}

#[test]
fn a_fill_and_changes_to_other_keys_do_not_make_a_put_late() {
    let mut server = Server::new(0, "");
    server.invalidate("other");
    purge(Scope::Prefix(b"q:"[..].into()), false).1(&mut server);
    purge(Scope::Tags([tag(b"u")].into()), false).1(&mut server);
    let token = server.lease(KEY);
    assert_eq!(server.fill(KEY, token), Written::Stored);
    let written = server.write_lagging(None, WriteOptions::default());
    assert_eq!(written, Written::Stored);
}
