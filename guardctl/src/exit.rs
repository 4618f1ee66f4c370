//! Exit codes, and which errors lead to them.

use std::fmt;
use std::process::ExitCode;

use guard_client::{Error, Unavailable};

pub const HELP: &str = "\
Exit codes:
    0  success
    1  doctor found problems, nodes differ, or what was asked for does not exist
    2  an argument is not valid
    3  Redis is out of reach, refused, or lacks the module
    4  the database, command or list failed
    5  the new gate was refused: too few ids, or it would reject a cached value
    6  try later: another build is running, too many purges are pending, or the origin is over
       its budget
  130  interrupted";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Findings = 1,
    Usage = 2,
    Redis = 3,
    Source = 4,
    Refused = 5,
    Busy = 6,
    Interrupted = 130,
}

impl Exit {
    /// An error that ends the program with this code.
    pub fn error(self, message: impl fmt::Display) -> anyhow::Error {
        Failure(self, message.to_string()).into()
    }

    pub fn findings_if(found: bool) -> Self {
        if found { Exit::Findings } else { Exit::Success }
    }

    pub fn of(error: &anyhow::Error) -> Self {
        if let Some(Failure(exit, _)) = error.downcast_ref() {
            return *exit;
        }
        match error.downcast_ref::<Error>() {
            None | Some(Error::Unavailable(Unavailable::LoadTimeout(_))) => Exit::Source,
            Some(Error::Invalid(_)) => Exit::Usage,
            Some(Error::EmptyGate) => Exit::Refused,
            Some(error) => match error.code() {
                Some("ERR") => Exit::Usage,
                Some("BUSY") => Exit::Busy,
                _ => Exit::Redis,
            },
        }
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        ExitCode::from(exit as u8)
    }
}

#[derive(Debug)]
struct Failure(Exit, String);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}
