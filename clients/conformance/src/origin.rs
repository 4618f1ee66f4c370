//! The database behind the cache. Every loader in an adapter asks one of these.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use crate::adapter::Wire;
use crate::time::{PATIENCE, holds_within};

/// Every key has a row, except those that start with `absent`. A row is a version, and its value
/// names its key, so that a value which reaches the wrong caller shows.
///
/// A load takes its snapshot when it begins, and can then be held back.
#[derive(Clone, Default)]
pub struct Origin(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    version: u64,
    written: HashMap<String, u64>,
    tags: HashMap<String, Vec<String>>,
    padding: String,
    ids: Vec<String>,
    held: bool,
    throws: Option<&'static str>,
    loads: Vec<Load>,
    unfinished: Vec<Load>,
}

/// One run of a loader.
#[derive(Clone)]
pub struct Load {
    pub id: u64,
    /// Sorted.
    pub keys: Vec<String>,
    pub context: Value,
    snapshot: Arc<Value>,
    wire: Arc<Wire>,
}

impl Origin {
    pub fn at(version: u64) -> Self {
        let origin = Self::default();
        origin.write_all(version);
        origin
    }

    /// Its loads do not end until they are told to.
    pub fn held(self) -> Self {
        self.state().held = true;
        self
    }

    /// Ends every value with this.
    pub fn padded(self, padding: impl Into<String>) -> Self {
        self.state().padding = padding.into();
        self
    }

    /// Makes every value about this long, with digits that no codec compresses away.
    pub fn bulky(self, bytes: u64) -> Self {
        let digits = |n: u64| format!("{:010}", n.wrapping_mul(n << 20 | 7919) as u32);
        self.padded((0..bytes / 10).map(digits).collect::<String>())
    }

    pub fn tagged(self, key: &str, tags: &[impl ToString]) -> Self {
        let tags = tags.iter().map(ToString::to_string).collect();
        self.state().tags.insert(key.to_owned(), tags);
        self
    }

    /// What a gate's scan finds.
    pub fn listing(self, ids: &[String]) -> Self {
        self.state().ids = ids.to_vec();
        self
    }

    pub fn write_all(&self, version: u64) {
        self.state().version = version;
    }

    pub fn write(&self, key: &str, version: u64) {
        self.state().written.insert(key.to_owned(), version);
    }

    /// Has held and later loads end with their rows.
    pub fn release(&self) {
        self.end_loads_with(None);
    }

    /// Has held and later loads throw: `failure`, `answer` or `panic`.
    pub fn throw(&self, kind: &'static str) {
        self.end_loads_with(Some(kind));
    }

    /// Ends the loads that are held now, and goes on holding.
    pub fn finish_held(&self) {
        self.state().finish();
    }

    pub fn loads(&self) -> Vec<Load> {
        self.state().loads.clone()
    }

    pub fn count(&self) -> usize {
        self.state().loads.len()
    }

    #[track_caller]
    pub fn wait_for_loads(&self, count: usize) -> Vec<Load> {
        let begun = holds_within(PATIENCE, || self.count() >= count);
        let seen = self.count();
        assert!(begun, "expected {count} loads to begin, but {seen} did");
        self.loads()
    }

    #[track_caller]
    pub fn expect_loads(&self, count: usize) {
        let keys: Vec<_> = self.loads().into_iter().map(|load| load.keys).collect();
        let (seen, keys) = (keys.len(), format!("{keys:?}"));
        assert!(
            seen == count,
            "expected {count} loads, but the origin saw {seen}: {keys:.300}"
        );
    }

    /// The version in a value, if that is exactly what a loader of `key` returns.
    pub fn version_in(&self, key: &str, value: &str) -> Option<u64> {
        let version = value.strip_prefix('v')?.split(' ').next()?.parse().ok()?;
        (self.state().value(key, version) == value).then_some(version)
    }

    /// Takes a loader's announcement.
    pub fn begin(&self, announcement: &Value, wire: Arc<Wire>) {
        let keys = serde_json::from_value(announcement["keys"].clone());
        let mut keys: Vec<String> = keys.unwrap_or_default();
        keys.sort();
        let mut state = self.state();
        let load = Load {
            id: announcement["load"].as_u64().unwrap_or_default(),
            context: announcement["context"].clone(),
            snapshot: Arc::new(state.snapshot(&keys)),
            keys,
            wire,
        };
        state.loads.push(load.clone());
        state.unfinished.push(load);
        if !state.held {
            state.finish();
        }
    }

    fn end_loads_with(&self, throws: Option<&'static str>) {
        let mut state = self.state();
        (state.held, state.throws) = (false, throws);
        state.finish();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl State {
    fn value(&self, key: &str, version: u64) -> String {
        format!("v{version} of {key}{}", self.padding)
    }

    fn snapshot(&self, keys: &[String]) -> Value {
        let keys = if keys.is_empty() { &self.ids } else { keys };
        let version = |key| *self.written.get(key).unwrap_or(&self.version);
        let rows: BTreeMap<_, _> = (keys.iter())
            .filter(|key| !key.starts_with("absent") || self.written.contains_key(*key))
            .map(|key| (key, self.value(key, version(key))))
            .collect();
        let tags: BTreeMap<_, _> = (keys.iter())
            .filter_map(|key| self.tags.get_key_value(key))
            .collect();
        json!({"rows": rows, "tags": tags})
    }

    fn finish(&mut self) {
        for load in self.unfinished.drain(..) {
            let thrown = self.throws.map(|kind| json!({"throw": kind}));
            let ending = thrown.unwrap_or_else(|| Value::clone(&load.snapshot));
            load.wire.end_load(load.id, ending);
        }
    }
}
