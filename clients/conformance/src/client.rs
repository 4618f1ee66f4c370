//! A client inside the adapter, and the calls that a scenario makes through it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use crate::adapter::{Wire, new_id};
use crate::origin::{Load, Origin};
use crate::time::PATIENCE;

/// How a call ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// The row, at this version.
    Row(u64),
    Rows(BTreeMap<String, u64>),
    /// "No such row", or the plain success of a write.
    Nothing,
    Thrown,
    Unavailable(String),
    Cancelled,
    Error(String),
    /// Something that no loader of this key returned.
    Garbled(String),
}

impl Outcome {
    pub fn rows(rows: impl IntoIterator<Item = (impl ToString, u64)>) -> Self {
        let rows = rows.into_iter().map(|(key, row)| (key.to_string(), row));
        Self::Rows(rows.collect())
    }

    pub fn all_at(keys: &[impl ToString], version: u64) -> Self {
        Self::rows(keys.iter().map(|key| (key.to_string(), version)))
    }

    pub fn unavailable(reason: &str) -> Self {
        Self::Unavailable(reason.to_owned())
    }
}

#[derive(Clone)]
pub struct Client {
    wire: Arc<Wire>,
    /// What each of its requests carries.
    fields: Value,
}

impl Client {
    /// Gives the client and its prefix. Its gate, if it keeps one, scans `ids`.
    #[track_caller]
    pub fn open(wire: &Arc<Wire>, settings: Value, ids: &Origin) -> (Self, String) {
        let client = Self {
            wire: wire.clone(),
            fields: json!({"client": new_id()}),
        };
        let opening = client.call("open", settings, ids);
        // A process's first client may have to load a whole framework.
        opening.ends_within(PATIENCE * 3);
        let reply = opening.reply();
        let Some(prefix) = reply["result"].as_str() else {
            panic!("expected `open` to reply with the client's prefix, but got {reply}")
        };
        (client, prefix.to_owned())
    }

    /// The same client, with these fields in its requests.
    pub fn with(&self, fields: Value) -> Self {
        Self {
            wire: self.wire.clone(),
            fields: merged(self.fields.clone(), fields),
        }
    }

    /// The same client, called by a loader that is being held.
    pub fn inside(&self, load: &Load) -> Self {
        self.with(json!({"load": load.id}))
    }

    pub fn get(&self, key: &str, origin: &Origin) -> Call {
        self.call("get", json!({"key": key, "context": "a caller"}), origin)
    }

    pub fn get_many(&self, keys: &[impl AsRef<str>], origin: &Origin) -> Call {
        let fields = json!({"keys": texts(keys), "context": "a caller"});
        self.call("get_many", fields, origin)
    }

    /// A call for each key, all at once.
    pub fn get_each(&self, keys: &[impl AsRef<str>], origin: &Origin) -> Vec<Call> {
        (keys.iter().map(|key| self.get(key.as_ref(), origin))).collect()
    }

    pub fn herd(&self, callers: usize, key: &str, origin: &Origin) -> Vec<Call> {
        self.get_each(&vec![key; callers], origin)
    }

    pub fn invalidate(&self, keys: &[impl AsRef<str>]) -> Call {
        self.write("invalidate", json!({"keys": texts(keys)}))
    }

    pub fn purge(&self, tags: &[impl AsRef<str>]) -> Call {
        self.write("purge", json!({"tags": texts(tags)}))
    }

    pub fn clear(&self) -> Call {
        self.write("clear", json!({}))
    }

    #[track_caller]
    pub fn cancel(&self, call: &Call) {
        self.write("cancel", json!({"call": call.id})).succeeds();
    }

    pub fn close(&self) -> Call {
        self.write("close", json!({}))
    }

    fn write(&self, op: &str, fields: Value) -> Call {
        self.call(op, fields, &Origin::default())
    }

    fn call(&self, op: &str, fields: Value, origin: &Origin) -> Call {
        let mut request = merged(fields, self.fields.clone());
        request["op"] = op.into();
        let reply = Arc::<(Mutex<Option<Value>>, Condvar)>::default();
        let (slot, source, wire) = (reply.clone(), origin.clone(), self.wire.clone());
        let id = self.wire.request(request.clone(), move |message| {
            if message["call"].is_u64() {
                source.begin(&message, wire.clone());
            } else {
                *slot.0.lock().unwrap() = Some(message);
                slot.1.notify_all();
            }
        });
        Call {
            id,
            request,
            origin: origin.clone(),
            reply,
        }
    }
}

/// A request that is running, or has run.
#[must_use]
pub struct Call {
    id: u64,
    request: Value,
    origin: Origin,
    reply: Arc<(Mutex<Option<Value>>, Condvar)>,
}

impl Call {
    pub fn has_ended(&self) -> bool {
        self.ends_within(Duration::ZERO)
    }

    pub fn ends_within(&self, limit: Duration) -> bool {
        let (slot, filled) = &*self.reply;
        let waited = filled.wait_timeout_while(slot.lock().unwrap(), limit, |slot| slot.is_none());
        waited.unwrap().0.is_some()
    }

    #[track_caller]
    pub fn outcome(&self) -> Outcome {
        let reply = self.reply();
        let text = |field: &str| reply[field].as_str().unwrap_or_default().to_owned();
        match reply["error"].as_str() {
            None => (self.judge(&reply["result"]))
                .unwrap_or_else(|| Outcome::Garbled(reply["result"].to_string())),
            Some("thrown") => Outcome::Thrown,
            Some("unavailable") => Outcome::Unavailable(text("reason")),
            Some("cancelled") => Outcome::Cancelled,
            Some(_) => Outcome::Error(text("message")),
        }
    }

    #[track_caller]
    pub fn expect(&self, expected: Outcome) {
        let outcome = self.outcome();
        if outcome != expected {
            let (expected, outcome) = (format!("{expected:?}"), format!("{outcome:?}"));
            panic!("expected {self} to end with {expected:.300}, but got {outcome:.300}");
        }
    }

    #[track_caller]
    pub fn gives(&self, version: u64) {
        self.expect(Outcome::Row(version));
    }

    #[track_caller]
    pub fn succeeds(&self) {
        self.expect(Outcome::Nothing);
    }

    #[track_caller]
    pub fn fails(&self) {
        let outcome = self.outcome();
        assert!(
            matches!(outcome, Outcome::Error(_) | Outcome::Unavailable(_)),
            "expected {self} to report an error, but got {outcome:?}"
        );
    }

    #[track_caller]
    fn reply(&self) -> Value {
        assert!(
            self.ends_within(PATIENCE),
            "expected {self} to end, but waited {PATIENCE:?} in vain"
        );
        self.reply.0.lock().unwrap().clone().unwrap_or_default()
    }

    fn judge(&self, result: &Value) -> Option<Outcome> {
        let version = |key: &str, value: &Value| self.origin.version_in(key, value.as_str()?);
        match result {
            Value::Null => Some(Outcome::Nothing),
            Value::Object(rows) => (rows.iter())
                .map(|(key, value)| Some((key.clone(), version(key, value)?)))
                .collect::<Option<_>>()
                .map(Outcome::Rows),
            value => version(self.request["key"].as_str()?, value).map(Outcome::Row),
        }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let op = self.request["op"].as_str().unwrap_or_default();
        let subject = (["key", "keys", "tags"].iter()).find_map(|field| self.request.get(field));
        let subject = subject.map(Value::to_string).unwrap_or_default();
        write!(f, "request {}, {op}({subject:.80}),", self.id)
    }
}

#[track_caller]
pub fn all_end_with(calls: &[Call], expected: &Outcome) {
    for call in calls {
        call.expect(expected.clone());
    }
}

#[track_caller]
pub fn all_give(calls: &[Call], version: u64) {
    all_end_with(calls, &Outcome::Row(version));
}

/// The fields of both objects. The second's win.
pub fn merged(mut first: Value, second: Value) -> Value {
    for (name, value) in second.as_object().into_iter().flatten() {
        first[name] = value.clone();
    }
    first
}

fn texts(items: &[impl AsRef<str>]) -> Vec<&str> {
    items.iter().map(AsRef::as_ref).collect()
}
