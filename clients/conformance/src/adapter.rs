//! The adapter's process, and the lines that pass between it and one scenario.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::threads::all_stand_still;
use crate::time::until;

const TRANSCRIPT_LINES: usize = 20;

/// Takes a request's reply, and the announcements of its loaders.
type Listener = Arc<dyn Fn(Value) + Send + Sync>;

/// Where every adapter of this run writes its standard error.
pub fn log_file() -> PathBuf {
    std::env::temp_dir().join(format!("guard-conformance-{}.log", std::process::id()))
}

pub fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

pub struct Adapter {
    pub command: Vec<String>,
    greeting: Value,
    process: Mutex<Child>,
    input: Sender<String>,
    listeners: Arc<Mutex<HashMap<u64, Listener>>>,
}

impl Adapter {
    pub fn start(command: &[String]) -> Arc<Self> {
        let log = File::options().create(true).append(true).open(log_file());
        // A group of its own, so that killing a wrapper script kills the adapter too.
        let mut process = Command::new(&command[0])
            .args(&command[1..])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(log.expect("open the adapter's log"))
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {}: {error}", command[0]));
        let mut stdin = process.stdin.take().expect("a pipe");
        let stdout = BufReader::new(process.stdout.take().expect("a pipe"));
        let mut messages = stdout.lines().map_while(Result::ok).filter_map(parse);
        let greeting = messages.next().unwrap_or_default();

        let (input, lines) = mpsc::channel::<String>();
        let listeners = Arc::<Mutex<HashMap<u64, Listener>>>::default();
        thread::spawn(move || (lines.iter()).try_for_each(|line| stdin.write_all(line.as_bytes())));
        let (known, answers) = (listeners.clone(), input.clone());
        thread::spawn(move || {
            for message in messages {
                let request = message["call"].as_u64().or(message["id"].as_u64());
                let listener = request.and_then(|id| known.lock().unwrap().get(&id).cloned());
                match (listener, message["load"].as_u64()) {
                    (Some(listener), _) => listener(message),
                    (None, Some(load)) => drop(answers.send(format!("{}\n", dismissal(load)))),
                    (None, None) => {}
                }
            }
        });
        let adapter = Self {
            command: command.to_vec(),
            greeting,
            process: Mutex::new(process),
            input,
            listeners,
        };
        assert!(
            adapter.greeting["features"].is_array() && adapter.greeting["pending_keys"].is_u64(),
            "the adapter's first line must give `features` and `pending_keys`, and was {}",
            adapter.greeting
        );
        Arc::new(adapter)
    }

    pub fn has(&self, feature: &str) -> bool {
        let features = self.greeting["features"].as_array();
        features.is_some_and(|features| features.contains(&feature.into()))
    }

    pub fn pending_keys(&self) -> usize {
        self.greeting["pending_keys"].as_u64().unwrap_or(0) as usize
    }

    pub fn is_alive(&self) -> bool {
        matches!(self.process.lock().unwrap().try_wait(), Ok(None))
    }

    /// Keeps it from running meanwhile, as a long collection or a throttled container does.
    pub fn freeze(&self, meanwhile: impl FnOnce()) {
        let group = Pid::from_child(&self.process.lock().unwrap());
        kill_process_group(group, Signal::STOP).expect("stop the adapter");
        // The other threads run on until the one that takes the signal is given a core.
        until("the adapter to stop", || all_stand_still(group));
        meanwhile();
        kill_process_group(group, Signal::CONT).expect("resume the adapter");
    }

    pub fn kill(&self) {
        let mut process = self.process.lock().unwrap();
        if let Ok(None) = process.try_wait() {
            let _ = kill_process_group(Pid::from_child(&process), Signal::KILL);
            let _ = process.wait();
        }
    }
}

impl Drop for Adapter {
    fn drop(&mut self) {
        self.kill();
    }
}

fn parse(line: String) -> Option<Value> {
    let message = serde_json::from_str(&line).ok().filter(Value::is_object);
    if message.is_none() {
        eprintln!("the adapter wrote this to standard output, where only JSON belongs: {line:?}");
    }
    message
}

/// Ends a loader whose scenario is over.
fn dismissal(load: u64) -> Value {
    json!({"load": load, "throw": "answer"})
}

/// One scenario's share of an adapter.
pub struct Wire {
    pub adapter: Arc<Adapter>,
    start: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    transcript: VecDeque<String>,
    requests: Vec<u64>,
    open_loads: HashSet<u64>,
}

impl Wire {
    pub fn to(adapter: Arc<Adapter>) -> Arc<Self> {
        Arc::new(Self {
            adapter,
            start: Instant::now(),
            state: Mutex::default(),
        })
    }

    /// Sends a request under a new id, which it returns.
    pub fn request(
        self: &Arc<Self>,
        mut request: Value,
        listener: impl Fn(Value) + Send + Sync + 'static,
    ) -> u64 {
        let (id, wire) = (new_id(), self.clone());
        request["id"] = id.into();
        let listener = move |message: Value| {
            wire.record('<', &message.to_string());
            if message["call"].is_u64() {
                (wire.state.lock().unwrap().open_loads).extend(message["load"].as_u64());
            }
            listener(message);
        };
        (self.adapter.listeners.lock().unwrap()).insert(id, Arc::new(listener));
        self.state.lock().unwrap().requests.push(id);
        self.send(&request);
        id
    }

    pub fn end_load(&self, load: u64, mut ending: Value) {
        self.state.lock().unwrap().open_loads.remove(&load);
        ending["load"] = load.into();
        self.send(&ending);
    }

    /// Stops listening to the requests so far, and ends their loaders.
    pub fn hang_up(&self) {
        let state = std::mem::take(&mut *self.state.lock().unwrap());
        let mut listeners = self.adapter.listeners.lock().unwrap();
        for id in state.requests {
            listeners.remove(&id);
        }
        for load in state.open_loads {
            self.send(&dismissal(load));
        }
    }

    /// The last lines, each with the scenario's age in seconds.
    pub fn transcript(&self) -> Vec<String> {
        self.state.lock().unwrap().transcript.clone().into()
    }

    fn send(&self, message: &Value) {
        let line = message.to_string();
        self.record('>', &line);
        // An adapter that has died fails the calls that wait for it.
        let _ = self.adapter.input.send(line + "\n");
    }

    fn record(&self, direction: char, line: &str) {
        let age = self.start.elapsed().as_secs_f32();
        let transcript = &mut self.state.lock().unwrap().transcript;
        if transcript.len() == TRANSCRIPT_LINES {
            transcript.pop_front();
        }
        transcript.push_back(format!("{age:6.2} {direction} {line:.240}"));
    }
}
