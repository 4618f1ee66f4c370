//! Replays the README and the scripts of `tests/cli` through real `redis-cli` terminals.
//!
//! A line that starts with `A> ` or `B> ` is typed at that terminal, and the lines under it are
//! what it prints. A command with nothing under it blocks, and its reply follows a later `B> …`.
//! Tokens, nodes and build ids stand for the real ones. Retry hints and redis-cli's timings may differ.
//! `GUARD_TRANSCRIPTS` names another checkout to take them from, such as that of an old release.

use std::collections::HashMap;
use std::env;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use guard_testkit::{PATIENCE, cli_path};
use regex::{Captures, Regex};

use crate::support::*;

const END_OF_REPLY: &str = "end-of-reply";

struct Terminal {
    cli: Child,
    lines: Receiver<String>,
}

impl Terminal {
    fn open(server: &Server) -> Self {
        let mut cli = Command::new(cli_path())
            .args(["--no-raw", "-p", &server.port().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("run redis-cli");
        let output = BufReader::new(cli.stdout.take().expect("a pipe"));
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            output
                .lines()
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        Self { cli, lines }
    }

    fn enter(&mut self, command: &str) {
        let input = self.cli.stdin.as_mut().expect("a pipe");
        writeln!(input, "{command}\nECHO {END_OF_REPLY}").expect("type a command");
    }

    fn reply(&self) -> String {
        std::iter::repeat_with(|| self.lines.recv_timeout(PATIENCE).expect("a reply"))
            .take_while(|line| !line.contains(END_OF_REPLY))
            .map(|line| line + "\n")
            .collect()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.cli.kill();
        let _ = self.cli.wait();
    }
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Returns how many steps it played.
fn replay(name: &str, transcript: &str) -> usize {
    let prompt = pattern(r"(?m)^([AB])> (.*)\n");
    let id = pattern(r"\b[0-9a-f]{16,}\b");
    let varying = pattern(r"(?m)^\(\d+\.\d+s\)\n|(retry\n *2\) \(integer\) )\d+");
    let steady = |output: &str| varying.replace_all(output, "$1").trim_end().to_owned();

    let guard = Guard::with_policy_file("");
    let mut terminals = HashMap::from(["A", "B"].map(|name| (name, Terminal::open(&guard.server))));
    let mut real_ids: HashMap<String, String> = HashMap::new();
    let steps = prompt
        .captures_iter(transcript)
        .zip(prompt.split(transcript).skip(1));
    for (line, expected) in steps {
        let (step, [terminal, command]) = line.extract();
        let terminal = terminals.get_mut(terminal).expect("a terminal");
        let blocked = guard.info("blocked_clients");
        if command != "…" {
            terminal
                .enter(&id.replace_all(command, |shown: &Captures| real_ids[&shown[0]].clone()));
        }
        if expected.trim().is_empty() {
            wait_until(step, || guard.info("blocked_clients") > blocked);
            continue;
        }
        let printed = terminal.reply();
        for (shown, real) in id.find_iter(expected).zip(id.find_iter(&printed)) {
            assert_eq!(shown.len(), real.len(), "{name}: {step}");
            real_ids
                .entry(shown.as_str().into())
                .or_insert(real.as_str().into());
        }
        let expected = id.replace_all(expected, |shown: &Captures| {
            real_ids.get(&shown[0]).cloned().unwrap_or_default()
        });
        assert_eq!(steady(&printed), steady(&expected), "{name}: {step}");
    }
    assert_eq!(
        guard.info("guard_waiters"),
        0,
        "{name} leaves a terminal blocked"
    );
    prompt.find_iter(transcript).count()
}

fn in_checkout(path: &str) -> PathBuf {
    let root = env::var_os("GUARD_TRANSCRIPTS").filter(|root| !root.is_empty());
    Path::new(&root.unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into())).join(path)
}

#[test]
fn the_readme_shows_what_really_happens() {
    let readme = fs::read_to_string(in_checkout("README.md")).expect("read the README");
    let transcript: String = pattern(r"(?s)```console\n([AB]> .*?)```")
        .captures_iter(&readme)
        .map(|block| block[1].to_owned())
        .collect();
    assert!(
        replay("README.md", &transcript) >= 3,
        "the README has lost its transcript"
    );
}

#[test]
fn the_scripts_print_what_they_expect() {
    let scripts: Vec<_> = fs::read_dir(in_checkout("tests/cli"))
        .expect("list the scripts")
        .collect();
    assert!(!scripts.is_empty());
    for script in scripts {
        let path = script.expect("a script").path();
        let transcript = fs::read_to_string(&path).expect("read a script");
        assert!(replay(&path.display().to_string(), &transcript) > 0);
    }
}
