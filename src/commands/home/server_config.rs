//! The server's configuration as it stands on disk. A module is given only the last line of a
//! setting, with its quotes already undone, so only the file can show what was lost.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;

use super::in_file;
use crate::{
    commands::disk,
    host::ServerInfo,
    syntax::{
        Quoted, Result,
        directive::{self, Directive},
    },
};

const MAX_BYTES: usize = 16 << 20;
/// Ends a circle of includes.
const MAX_FILES: usize = 1024;

pub struct ServerConfig {
    main: PathBuf,
    /// Those of Guard's settings, in the order in which the server reads them.
    lines: Vec<Line>,
    files_read: usize,
}

pub struct Line {
    path: PathBuf,
    index: usize,
    pub directive: Directive,
}

impl ServerConfig {
    /// `None` for a server that was started without a file.
    pub fn read() -> Option<Self> {
        let server = ServerInfo::section(c"server");
        let main = Path::new(
            server
                .field("config_file")
                .filter(|path| !path.is_empty())?,
        );
        let mut config = Self {
            main: main.to_owned(),
            lines: Vec::new(),
            files_read: 0,
        };
        config.scan(main);
        Some(config)
    }

    pub fn lines_of(&self, setting: &str) -> Vec<&Line> {
        let sets_it = |line: &&Line| line.directive.name == setting.as_bytes();
        self.lines.iter().filter(sets_it).collect()
    }

    /// Changes the line that counts, or adds one, and touches nothing else. `CONFIG REWRITE` would
    /// repeat a `loadmodule` that stands elsewhere, and the server would not start again.
    pub fn set(&self, setting: &str, value: &str) -> Result<()> {
        let last = self.lines_of(setting).pop();
        let path = last.map_or(&self.main, |line| &line.path);
        let text = disk::read(path, MAX_BYTES).map_err(|why| in_file(path, why))?;
        let new = directive::render(setting, value) + "\n";
        let mut lines: Vec<&[u8]> = text.lines_with_terminator().collect();
        match last.and_then(|line| lines.get_mut(line.index)) {
            Some(old) => *old = new.as_bytes(),
            None if text.ends_with(b"\n") => lines.push(new.as_bytes()),
            None => lines.extend([b"\n", new.as_bytes()]),
        }
        disk::replace(path, &lines.concat()).map_err(|why| in_file(path, why))
    }

    /// Passes over a file that cannot be read again, such as a pipe.
    fn scan(&mut self, path: &Path) {
        self.files_read += 1;
        if self.files_read > MAX_FILES {
            return;
        }
        let text = disk::read(path, MAX_BYTES).unwrap_or_default();
        let lines = text.lines().enumerate();
        for (index, line) in lines.filter(|(_, line)| !line.starts_with(b"#")) {
            let directive = Directive::parse(line);
            if directive.name == b"include" {
                for included in self.find(&directive.value.to_str_lossy()) {
                    self.scan(&included);
                }
            } else if directive.name.starts_with(b"guard.") {
                self.lines.push(Line {
                    path: path.to_owned(),
                    index,
                    directive,
                });
            }
        }
    }

    /// A relative include that stands before `dir` was read from the directory in which the server
    /// started. That is not kept, but is as a rule the main file's.
    fn find(&self, include: &str) -> Vec<PathBuf> {
        let matches = |pattern: &Path| -> Vec<PathBuf> {
            let paths = glob::glob(&pattern.to_string_lossy());
            paths.into_iter().flatten().flatten().collect()
        };
        match matches(include.as_ref()) {
            none if none.is_empty() => matches(&self.main.with_file_name(include)),
            found => found,
        }
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let path = Quoted(self.path.as_os_str().as_encoded_bytes());
        write!(f, "{path:#}: line {}", self.index + 1)
    }
}
