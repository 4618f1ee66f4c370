//! Policies that live in the file that `guard.policy-file` names.

use std::{
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::in_file;
use crate::{
    commands::disk,
    engine::policies::Declared,
    syntax::{Result, pattern::Compiler, policy_file::PolicyFile},
};

const MAX_BYTES: usize = 1 << 20;

pub struct OwnFile {
    /// Absolute, so that `CONFIG SET dir` cannot point it elsewhere.
    path: PathBuf,
    /// What the file held when it was last loaded or saved.
    known: Declared,
}

impl OwnFile {
    pub fn at(path: &str) -> Result<Self> {
        Ok(Self {
            path: std::path::absolute(path).map_err(|why| in_file(path.as_ref(), why))?,
            known: Declared::new(),
        })
    }

    pub fn load(&mut self, patterns: Compiler) -> Result<Declared> {
        let text = self.read().map_err(|why| in_file(&self.path, why))?;
        if text.trim_ascii().is_empty() && !self.known.is_empty() {
            let why = "it is blank, as a failed copy leaves it; to remove all policies, leave a comment in it";
            return Err(in_file(&self.path, why));
        }
        self.known = self.parse(&text, patterns)?.policies;
        Ok(self.known.clone())
    }

    pub fn save(&mut self, policies: Declared) -> Result<()> {
        let text = match self.read() {
            Err(why) if why.kind() == io::ErrorKind::NotFound => {
                File::create(&self.path).map_err(|why| in_file(&self.path, why))?;
                self.known.clear();
                Vec::new()
            }
            read => read.map_err(|why| in_file(&self.path, why))?,
        };
        let settings = policies.values().chain(self.known.values());
        let patterns = Compiler::for_command(settings.filter_map(|own| own.pattern.as_ref()));
        let file = self.parse(&text, patterns)?;
        if file.policies != policies {
            if file.policies != self.known {
                let why = "its policies were edited since it was loaded, and a save would undo that; run GUARD.POLICY LOAD, and make your change again";
                return Err(in_file(&self.path, why));
            }
            let text = file.with(&policies);
            disk::check_size(&text, MAX_BYTES)
                .and_then(|()| disk::replace(&self.path, &text))
                .map_err(|why| in_file(&self.path, why))?;
        }
        self.known = policies;
        Ok(())
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let (bytes, mut text) = (disk::read(&self.path, MAX_BYTES)?, Vec::new());
        DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(&bytes[..])
            .read_to_end(&mut text)?;
        Ok(text)
    }

    fn parse<'a>(&self, text: &'a [u8], patterns: Compiler) -> Result<PolicyFile<'a>> {
        PolicyFile::parse(text, patterns).map_err(|why| in_file(&self.path, why.message()))
    }
}
