//! The conformance adapter of the Rust client.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, TryFutureExt, stream};
use guard_client::{Client, Error, Gate, GateKeeper, LocalTier, Purge, Result, Tagged, Target};
use serde_json::{Value, json};
use tokio::sync::{Notify, mpsc};

const PREFIX: &str = "items:";

type Rows = HashMap<String, Tagged<String>>;
type ById<T> = LazyLock<Mutex<HashMap<u64, T>>>;

static CLIENTS: ById<(Client, Option<GateKeeper>)> = LazyLock::new(Mutex::default);
static CANCELS: ById<Arc<Notify>> = LazyLock::new(Mutex::default);
static LOADERS: ById<mpsc::UnboundedSender<Value>> = LazyLock::new(Mutex::default);

tokio::task_local! {
    static CONTEXT: Value;
}

fn main() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let features = ["cancel", "context", "local_tier", "gate"];
    println!("{}", json!({"features": features, "pending_keys": 1000}));
    for line in std::io::stdin().lines() {
        let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
        match message["load"].as_u64() {
            Some(load) => drop((LOADERS.lock().unwrap().get(&load)).map(|it| it.send(message))),
            None => drop(runtime.spawn(serve(message))),
        }
    }
}

fn serve(request: Value) -> BoxFuture<'static, ()> {
    let (id, cancel) = (number(&request["id"]), Arc::new(Notify::new()));
    CANCELS.lock().unwrap().insert(id, cancel.clone());
    Box::pin(async move {
        let deadline = duration(&request["deadline_ms"]).unwrap_or(Duration::MAX);
        let call = CONTEXT.scope(request["context"].clone(), call(&request));
        let call = tokio::time::timeout(deadline, AssertUnwindSafe(call).catch_unwind());
        let mut reply = tokio::select! {
            Ok(outcome) = call => match outcome {
                Ok(Ok(result)) => json!({"result": result}),
                Ok(Err(Error::Load(_))) | Err(_) => json!({"error": "thrown"}),
                Ok(Err(Error::Unavailable(why))) => {
                    json!({"error": "unavailable", "reason": format!("{why:?}").to_lowercase()})
                }
                Ok(Err(error)) => json!({"error": "other", "message": error.to_string()}),
            },
            _ = tokio::time::timeout(deadline, cancel.notified()) => json!({"error": "cancelled"}),
        };
        CANCELS.lock().unwrap().remove(&id);
        reply["id"] = id.into();
        println!("{reply}");
    })
}

async fn call(request: &Value) -> Result<Value> {
    let (id, name) = (number(&request["id"]), number(&request["client"]));
    let client = || CLIENTS.lock().unwrap()[&name].0.clone();
    let full = |key: &String| format!("{PREFIX}{key}");
    let keys = texts(&request["keys"]);
    Ok(match text(&request["op"]).as_str() {
        "open" => {
            let client = open(request).await?;
            CLIENTS.lock().unwrap().insert(name, client);
            PREFIX.into()
        }
        "close" => json!(drop(CLIENTS.lock().unwrap().remove(&name))),
        "get" => {
            let key = text(&request["key"]);
            let full_key = full(&key);
            let only = |rows: Rows| rows.into_values().next().unwrap();
            let loader = move || rows(id, vec![key]).map_ok(only);
            json!(client().get_or_load_tagged(full_key, loader).await?)
        }
        "get_many" => {
            json!((client().get_or_load_many_tagged(keys, full, move |ids| rows(id, ids))).await?)
        }
        "purge" => json!(
            client()
                .purge(Purge::tags(texts(&request["tags"]).iter().map(full)))
                .await?
        ),
        "clear" => json!(client().purge(Purge::prefix(PREFIX)).await?),
        "invalidate" => json!(client().invalidate_many(keys.iter().map(full)).await?),
        "cancel" => {
            let cancel = CANCELS.lock().unwrap().remove(&number(&request["call"]));
            json!(cancel.map(|cancel| cancel.notify_one()))
        }
        op => return Err(Error::Invalid(format!("no such op: {op}"))),
    })
}

async fn open(settings: &Value) -> Result<(Client, Option<GateKeeper>)> {
    let urls = texts(&settings["nodes"]).into_iter();
    let urls = urls.map(|node| format!("redis://{node}"));
    let mut target = match settings["service"].as_str() {
        Some(service) => Target::sentinel(urls, service)?,
        None => Target::cluster(urls)?,
    };
    if let Some(username) = settings["username"].as_str() {
        target = (target.username(username)).password(text(&settings["password"]));
    }
    let timeout = duration(&settings["timeout_ms"]).unwrap();
    let target = (target.database(number(&settings["database"]) as u32)).timeout(timeout);
    let builder = || {
        let builder = (Client::builder(target.clone()).timeout(timeout))
            .outage_loads(number(&settings["outage_loads"]) as usize)
            .pending_memory(8 << 10);
        match duration(&settings["local_tier_ms"]) {
            Some(age) => builder.local_tier(LocalTier::new(1 << 24).serve_in_outage(age)),
            None => builder,
        }
    };
    let mut client = (builder().connect().await).or_else(|_| builder().connect_lazily())?;
    client = client.failure_if(|error| error.to_string() != "answer");
    for (name, set) in [
        ("wait_ms", Client::wait as fn(Client, Duration) -> Client),
        ("load_timeout_ms", Client::load_timeout),
        ("ttl_ms", Client::ttl),
        ("stale_ms", Client::stale),
        ("hold_ms", Client::hold),
        ("lag_ms", Client::lag),
    ] {
        client = duration(&settings[name]).into_iter().fold(client, set);
    }
    let keeper = (settings["gate"] == true).then(|| {
        let (interval, id) = (Duration::from_millis(200), number(&settings["id"]));
        Gate::new(target, PREFIX, 10_000).keep(interval, id, |&id| {
            let ids = load(id, Vec::new(), Value::Null).map_ok(|ending| {
                let rows: HashMap<String, String> =
                    serde_json::from_value(ending["rows"].clone()).unwrap();
                stream::iter(rows.into_keys().map(Ok))
            });
            ids.try_flatten_stream().boxed()
        })
    });
    Ok((client, keeper))
}

/// Reads the context when it is called, since the future of a refresh runs in another task.
fn rows(call: u64, keys: Vec<String>) -> impl Future<Output = Result<Rows, String>> {
    load(call, keys.clone(), CONTEXT.get()).map_ok(|ending| {
        let row = |key: String| {
            let tags = texts(&ending["tags"][&key]).into_iter();
            let value = ending["rows"][&key].as_str().map(str::to_owned);
            (
                key,
                Tagged::new(value, tags.map(|tag| format!("{PREFIX}{tag}"))),
            )
        };
        keys.into_iter().map(row).collect()
    })
}

async fn load(call: u64, keys: Vec<String>, context: Value) -> Result<Value, String> {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let (load, (sender, mut lines)) = (NEXT.fetch_add(1, Relaxed), mpsc::unbounded_channel());
    LOADERS.lock().unwrap().insert(load, sender);
    println!(
        "{}",
        json!({"load": load, "call": call, "keys": keys, "context": context})
    );
    let ending = loop {
        match lines.recv().await.unwrap() {
            request if request["op"].is_string() => serve(request).await,
            ending => break ending,
        }
    };
    LOADERS.lock().unwrap().remove(&load);
    match ending["throw"].as_str() {
        None => Ok(ending),
        Some("panic") => panic!("the loader panics"),
        Some(kind) => Err(kind.to_owned()),
    }
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_default()
}

fn duration(value: &Value) -> Option<Duration> {
    value.as_u64().map(Duration::from_millis)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn texts(value: &Value) -> Vec<String> {
    serde_json::from_value(value.clone()).unwrap_or_default()
}
