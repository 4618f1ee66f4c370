//! A hit equals its load.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::future::{Ready, ready};
use std::sync::Mutex;

use guard_client::{BoxError, Client, Codec, Error, Json, Raw, Target, Warmed};
use guard_testkit::{Server, wait_until};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::*;

fn found<T>(value: T) -> Ready<Result<Option<T>, BoxError>> {
    ready(Ok(Some(value)))
}

/// Whether the value is cached. Its caller must get it either way, and the key must be left free.
async fn is_cached<T>(server: &Server, value: T) -> bool
where
    T: Clone + Debug + Send + Serialize + DeserializeOwned + 'static,
{
    let (client, shown) = (client(server).await.hold(HOUR), format!("{value:?}"));
    let own = client.get_or_load(&shown, || found(value)).await.unwrap();
    assert_eq!(format!("{:?}", own.unwrap()), shown);
    assert_eq!(server.count("guard_loading"), 0);
    cached(server, &shown).starts_with("hit")
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Small(u8),
    Large(u64),
    Name(String),
    Email(String),
}

#[tokio::test(flavor = "multi_thread")]
async fn a_value_that_json_cannot_hold_goes_to_its_caller_uncached() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Account {
        #[serde(skip_serializing)]
        _secret: u32,
    }
    let server = Server::start();
    assert!(!is_cached(&server, f64::NAN).await);
    assert!(!is_cached(&server, f32::INFINITY).await);
    assert!(!is_cached(&server, vec![Some(1.0), Some(f64::NAN)]).await);
    assert!(!is_cached(&server, Some(None::<u32>)).await);
    assert!(!is_cached(&server, HashMap::from([((1, 2), 3)])).await);
    assert!(!is_cached(&server, Account { _secret: 7 }).await);
    assert!(!is_cached(&server, vec![Untagged::Large(1)]).await);
    assert!(!is_cached(&server, Untagged::Email("a@b".into())).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn order_and_skipped_fields_are_no_change() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Page {
        #[serde(skip)]
        _rendered: u32,
        #[serde(flatten)]
        sets: HashMap<String, Option<HashSet<u32>>>,
    }
    let server = Server::start();
    let set = |n: u32| (n.to_string(), Some((0..n).collect()));
    let sets = (0..30).map(set).collect();
    assert!(is_cached(&server, Page { _rendered: 7, sets }).await);
    assert!(is_cached(&server, (u128::MAX, 0.1_f32, -0.0, 'é', None::<u32>)).await);
    assert!(is_cached(&server, vec![Untagged::Small(1), Untagged::Large(256)]).await);
    assert!(is_cached(&server, serde_json::json!({"a": [1, -1, 0.5, null]})).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_load_for_themselves_with_and_without_redis() {
    let server = Server::start();
    let socket = concat!("unix://", env!("CARGO_TARGET_TMPDIR"), "/no-server.sock");
    let down = Target::new(socket).unwrap();
    let down = builder_of(down).connect_lazily().unwrap().wait(HOUR);
    for client in [client(&server).await.hold(HOUR), down] {
        let read = async |n: u32| {
            let loader = move || async move {
                tokio::task::yield_now().await;
                found((n, Some(None::<u32>))).await
            };
            let own = client.get_or_load("k", loader).await.unwrap();
            assert_eq!(own, Some((n, Some(None))));
        };
        futures_util::future::join_all((0..5).map(read)).await;
    }
    server.wait_for("guard_loading", 0);
    assert_eq!(server.count("guard_failures"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_raw_value_that_spells_the_dismissal_reaches_its_callers() {
    let server = Server::start();
    let client = client(&server).await.codec(Raw);
    for bytes in [&b"\xc1guard: load it yourself"[..], b"!"] {
        let own = client.get_or_load("k", || found(bytes.to_vec())).await;
        assert_eq!(own.unwrap().unwrap(), bytes);
    }
    assert_eq!(cached(&server, "k"), "hit !");
}

#[tokio::test(flavor = "multi_thread")]
async fn batches_transactions_and_refreshes_store_only_what_is_faithful() {
    let server = Server::start();
    let client = client(&server).await.hold(HOUR);
    let rows = HashMap::from([("good", 1.5), ("bad", f64::INFINITY)]);
    let all = rows.clone();
    let loader = move |_| ready(Ok::<_, BoxError>(all.clone()));
    let batch = client.get_or_load_many(["good", "bad"], |id| *id, loader.clone());
    assert_eq!(batch.await.unwrap(), rows);
    assert_eq!(cached(&server, "good"), "hit 1.5");
    assert_eq!(cached(&server, "bad"), "miss");

    let warmed = client.warm(["good", "bad"], |id| format!("warm:{id}"), loader);
    let expected = [("good", Warmed::Stored), ("bad", Warmed::Fenced)];
    assert_eq!(warmed.await.unwrap(), expected);

    for scope in [client.transaction(), client.transaction().read_only()] {
        let own = scope.get_or_load("bad", || found(f64::INFINITY)).await;
        assert_eq!(own.unwrap(), Some(f64::INFINITY));
    }
    server.wait_for("guard_loading", 0);
    assert_eq!(cached(&server, "bad"), "miss");

    server.ok("GUARD.SETJ old 2.5 STALE 1h");
    server.run("GUARD.SOFTDEL old");
    let stale = client.get_or_load("old", || found(f64::NAN)).await;
    assert_eq!(stale.unwrap(), Some(2.5));
    wait_until("the outdated value to go", || {
        cached(&server, "old") == "miss"
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn the_cause_is_logged_once_for_each_type() {
    #[derive(Serialize, Deserialize)]
    struct Reading(Option<f64>);
    struct Lines(Mutex<Vec<String>>);
    impl log::Log for Lines {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            self.0.lock().unwrap().push(record.args().to_string());
        }
        fn flush(&self) {}
    }
    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    let server = Server::start();
    let client = client(&server).await;
    for key in ["a", "b"] {
        let read = client.get_or_load(key, || found(Reading(Some(f64::NAN))));
        assert!(read.await.unwrap().unwrap().0.unwrap().is_nan());
    }
    let mut lines = LINES.0.lock().unwrap().clone();
    lines.retain(|line| line.contains("Reading"));
    assert!(
        matches!(&lines[..], [line] if line.contains("JSON has no NaN")),
        "{lines:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_codec_that_consumes_values_stores_none_that_it_cannot_decode() {
    #[derive(Clone)]
    struct Consuming;
    impl Codec<f64> for Consuming {
        fn encode(&self, value: f64) -> Result<Vec<u8>, BoxError> {
            Json.encode(value)
        }
        fn decode(&self, bytes: &mut Vec<u8>) -> Result<f64, BoxError> {
            Json.decode(bytes)
        }
    }
    let server = Server::start();
    let client: Client<Consuming> = client(&server).await.hold(HOUR).codec(Consuming);
    let lost = client.get_or_load("k", || found(f64::NAN)).await;
    assert!(matches!(lost, Err(Error::Codec(_))));
    server.wait_for("guard_releases", 1);
    let kept = client.get_or_load("k", || found(1.5)).await;
    assert_eq!(
        (kept.unwrap(), cached(&server, "k")),
        (Some(1.5), "hit 1.5".into())
    );
}
