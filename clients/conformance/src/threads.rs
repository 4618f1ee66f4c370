//! What Linux says of a process group's threads.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

/// Whether each has stopped or ended. `waitpid` would speak only for a wrapper script.
pub fn all_stand_still(group: Pid) -> bool {
    (entries(Path::new("/proc")).filter(|process| state_in(group, process).is_some()))
        .flat_map(|process| entries(&process.join("task")))
        .filter_map(|thread| state_in(group, &thread))
        .all(|state| matches!(state, 'T' | 'Z'))
}

/// The state of a process or thread, if it belongs to the group.
fn state_in(group: Pid, task: &Path) -> Option<char> {
    let stat = fs::read_to_string(task.join("stat")).ok()?;
    // After the name, which may hold anything, come the state, the parent and the group.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    let state = fields.next()?.parse().ok()?;
    (fields.nth(1)?.parse() == Ok(group.as_raw_pid())).then_some(state)
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}
