//! A small file beside the snapshot, which says that the server's files hold every write that it
//! acknowledged. It describes those files, so that a backup put in their place does not pass.

use std::{
    ffi::OsStr,
    fmt::Write as _,
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use crate::{
    commands::disk,
    host::{Server, ServerInfo, Source},
};

const MAX_BYTES: usize = 1 << 20;

/// What is vouched for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Snapshot,
    ClosedLog,
    /// Every write reaches the disk before its reply, so the files may have grown since.
    GrowingLog,
}

impl Claim {
    fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::ClosedLog => "closed-log",
            Self::GrowingLog => "growing-log",
        }
    }

    fn source(self) -> Source {
        match self {
            Self::Snapshot => Source::Snapshot,
            Self::ClosedLog | Self::GrowingLog => Source::AppendOnlyFile,
        }
    }
}

/// The server's files. It works in their directory.
pub struct Files {
    pub proof: PathBuf,
    snapshot: PathBuf,
    log_directory: PathBuf,
    log_name: PathBuf,
}

impl Files {
    pub fn of(server: &Server) -> Self {
        let path = |setting, default: &str| {
            let name = server.setting(setting);
            name.map_or(default.into(), |name| {
                OsStr::from_bytes(name.as_ref()).into()
            })
        };
        // Without `CONFIG` the names are guesses, and may be those of another server in the directory.
        let info = ServerInfo::section(c"server");
        let guess = format!("port-{}", info.field("tcp_port").unwrap_or_default());
        let mut proof = path("dbfilename", &guess);
        PathBuf::as_mut_os_string(&mut proof).push(".guard");
        Self {
            proof,
            snapshot: path("dbfilename", "dump.rdb"),
            log_directory: path("appenddirname", "appendonlydir"),
            log_name: path("appendfilename", "appendonly.aof"),
        }
    }

    /// A line for each file: the claim, what identifies the file, and its size.
    pub fn describe(&self, claim: Claim) -> io::Result<String> {
        let mut paths = vec![self.snapshot.clone()];
        if claim != Claim::Snapshot {
            paths = (fs::read_dir(&self.log_directory)?.map(|file| Ok(file?.path())))
                .collect::<io::Result<_>>()?;
            paths.retain(|path| self.is_part_of_log(path));
            paths.sort();
        }
        let mut lines = String::new();
        for path in paths {
            let file = fs::metadata(&path)?;
            let changed = match claim {
                Claim::GrowingLog => (0, 0),
                _ => (file.mtime(), file.mtime_nsec()),
            };
            let (claim, inode, size) = (claim.name(), file.ino(), file.size());
            _ = writeln!(lines, "{claim} {path:?} {inode} {changed:?} {size}");
        }
        Ok(lines)
    }

    /// The sources that the proof vouches for. It serves one start, so it is removed.
    pub fn take_proof(&self) -> io::Result<Vec<Source>> {
        let proof = String::from_utf8_lossy(&disk::read(&self.proof, MAX_BYTES)?).into_owned();
        remove(&self.proof)?;
        let holds = |claim: &Claim| {
            let then = proof.lines().filter(|line| line.starts_with(claim.name()));
            let now = self.describe(*claim).unwrap_or_default();
            let may_grow = *claim == Claim::GrowingLog;
            !now.is_empty()
                && then.clone().count() == now.lines().count()
                && (then.zip(now.lines()))
                    .all(|(then, now)| then == now || may_grow && has_grown(then, now))
        };
        let claims = [Claim::Snapshot, Claim::ClosedLog, Claim::GrowingLog].into_iter();
        Ok(claims.filter(holds).map(Claim::source).collect())
    }

    /// Not the manifest, which the server replaces whenever it tidies up.
    fn is_part_of_log(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_bytes();
        name.starts_with(self.log_name.as_os_str().as_bytes()) && !name.ends_with(b".manifest")
    }
}

fn has_grown(then: &str, now: &str) -> bool {
    fn split(line: &str) -> Option<(&str, u64)> {
        let (file, size) = line.rsplit_once(' ')?;
        Some((file, size.parse().ok()?))
    }
    (split(then).zip(split(now))).is_some_and(|(then, now)| then.0 == now.0 && then.1 <= now.1)
}

/// A proof that is lost or cut only costs a reload, so it need not reach the disk at once.
pub fn write(path: &Path, lines: &str) -> io::Result<()> {
    let mut unfinished = path.as_os_str().to_owned();
    unfinished.push(".new");
    fs::write(&unfinished, lines)?;
    fs::rename(&unfinished, path)
}

/// For good, even if the machine then loses power.
pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    File::open(
        path.parent()
            .filter(|it| it.is_absolute())
            .unwrap_or(Path::new(".")),
    )?
    .sync_all()
}
