//! Where the policies live between restarts: in a file of their own, or on the `guard.policies`
//! line of the server's configuration. Never in both, since one would silently undo the other.

mod own_file;
mod server_config;

use std::{fmt::Display, path::Path};

use self::{own_file::OwnFile, server_config::ServerConfig};
use crate::{
    engine::policies::Declared,
    host::{self, LogLevel, ServerInfo},
    syntax::{Error, Quoted, Result, config, pattern::Compiler},
};

const LINE_SETTING: &str = "guard.policies";
const FILE_SETTING: &str = "guard.policy-file";

#[derive(Default)]
pub struct Home {
    /// `guard.policy-file`, as it was given.
    pub file_name: String,
    /// The first value of `guard.policies`.
    pub first_line: Option<Vec<u8>>,
    /// Lines of the two settings that a later one replaced at start-up.
    pub ignored_lines: usize,
    place: Place,
}

#[derive(Default)]
enum Place {
    OwnFile(OwnFile),
    #[default]
    ServerConfig,
    /// The value of `guard.policies` is not the file's, so an argument of the server has beaten it.
    CommandLine,
    /// The configuration does not load Guard, so a `guard.*` line would stop the next start.
    ModuleLoad,
}

impl Home {
    /// Once the settings are known. Gives the policy file's policies, if there is one.
    pub fn open(&mut self) -> Result<Option<Declared>> {
        let line = self.first_line.get_or_insert_default().clone();
        if ServerInfo::section(c"clients").field("connected_clients") != Some("0") {
            self.place = Place::ModuleLoad;
        } else if let Some(config) = ServerConfig::read() {
            self.review(&config, &line)?;
        }
        if self.file_name.is_empty() {
            return Ok(None);
        }
        if !line.is_empty() {
            return Err(Error::new(format_args!(
                "{LINE_SETTING} and {FILE_SETTING} are both set; move the policies to the file, one a line, and remove {LINE_SETTING}"
            )));
        }
        self.place = Place::OwnFile(OwnFile::at(&self.file_name)?);
        self.load(Compiler::for_start_up()).map(Some)
    }

    pub fn has_own_file(&self) -> bool {
        matches!(self.place, Place::OwnFile(_))
    }

    pub fn load(&mut self, patterns: Compiler) -> Result<Declared> {
        match &mut self.place {
            Place::OwnFile(file) => file.load(patterns),
            _ => Err(Error::new(format_args!(
                "there is no policy file; name one with {FILE_SETTING} in redis.conf, and restart"
            ))),
        }
    }

    pub fn save(&mut self, policies: Declared) -> Result<()> {
        let nowhere = |cause| {
            Error::new(format_args!(
                "a restart would not read saved policies, because {cause}; start the server with {FILE_SETTING}"
            ))
        };
        match &mut self.place {
            Place::OwnFile(file) => file.save(policies),
            Place::ServerConfig => ServerConfig::read()
                .ok_or_else(|| nowhere("the server has no configuration file"))?
                .set(LINE_SETTING, &config::render(config::each(&policies))),
            Place::CommandLine => Err(nowhere("guard.policies came from outside the configuration file, such as the command line")),
            Place::ModuleLoad => Err(Error(
                "NOCONFIG Guard was loaded with MODULE LOAD; CONFIG REWRITE saves that, and the policies".to_owned(),
            )),
        }
    }

    /// Looks for what the server lost in reading its configuration.
    fn review(&mut self, config: &ServerConfig, value: &[u8]) -> Result<()> {
        for setting in [LINE_SETTING, FILE_SETTING] {
            let lines = config.lines_of(setting);
            for (ignored, next) in lines.iter().zip(lines.iter().skip(1)) {
                self.ignored_lines += 1;
                let warning = format!(
                    "Guard never sees the {setting} of {ignored}, because a second {setting} line replaces the first ({next}). Put all policies in one {FILE_SETTING}, one a line."
                );
                host::log(LogLevel::Warning, &warning);
            }
        }
        let last = config.lines_of(LINE_SETTING).pop();
        if last.map_or(&[][..], |line| &line.directive.value) != value {
            self.place = Place::CommandLine;
        } else if let Some(line) = last
            && let Some(lost) = line.directive.lost_escape
        {
            return Err(Error::new(format_args!(
                "{line}: the server drops the backslash before {} inside double quotes; use single quotes, or a {FILE_SETTING}",
                Quoted(&[lost])
            )));
        }
        Ok(())
    }
}

fn in_file(path: &Path, why: impl Display) -> Error {
    let path = Quoted(path.as_os_str().as_encoded_bytes());
    Error::new(format_args!("{path:#}: {why}"))
}
