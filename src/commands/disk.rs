//! Reading and replacing small files.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::{MetadataExt, fchown},
    path::Path,
};

use tempfile::NamedTempFile;

/// Refuses what could hold up the server: a pipe, a device, or more than `max_bytes`.
pub fn read(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    (File::open(path)?.take(max_bytes as u64 + 1)).read_to_end(&mut bytes)?;
    check_size(&bytes, max_bytes)?;
    Ok(bytes)
}

pub fn check_size(bytes: &[u8], max_bytes: usize) -> io::Result<()> {
    match bytes.len() <= max_bytes {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "it is over the limit of {max_bytes} bytes"
        ))),
    }
}

/// A crash leaves the old contents or the new. A link to the file, and its permissions, stay.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let path = fs::canonicalize(path)?;
    let (old, directory) = (fs::metadata(&path)?, path.parent().unwrap_or(&path));
    if old.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    let mut new = NamedTempFile::with_prefix_in(".guard-", directory)?;
    new.write_all(contents)?;
    // Only root may give a file away, and only a member may give it to a group.
    _ = fchown(&new, None, Some(old.gid()));
    _ = fchown(&new, Some(old.uid()), None);
    new.as_file().set_permissions(old.permissions())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    File::open(directory)?.sync_all()
}
