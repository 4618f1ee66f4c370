//! The server's own commands that the module depends on.
//!
//! `rename-command` can take any of them away, and the server then drops what we replicate without
//! a word. It holds from start-up, so checking once on load is enough.

use std::{ffi::CStr, io};

use super::{Owned, Server};

pub(super) const SET: &CStr = c"SET";
pub(super) const SETRANGE: &CStr = c"SETRANGE";
pub(super) const PEXPIREAT: &CStr = c"PEXPIREAT";
/// Either will do, and guides to hardening often disable the first.
pub(super) const DEL_OR_UNLINK: [&CStr; 2] = [c"DEL", c"UNLINK"];
pub(super) const CLUSTER: &CStr = c"CLUSTER";
pub(super) const LASTSAVE: &CStr = c"LASTSAVE";

/// A command that this server would need, and lacks.
pub(super) fn missing(server: &Server) -> Option<&'static CStr> {
    let [del, unlink] = DEL_OR_UNLINK;
    let needs = [
        (SET, true),
        (SETRANGE, true),
        (PEXPIREAT, true),
        (del, !exists(server, unlink)),
        (CLUSTER, server.flags().is_cluster()),
        (LASTSAVE, !server.has_acl_categories()),
    ];
    needs
        .into_iter()
        .find_map(|(name, is_needed)| (is_needed && !exists(server, name)).then_some(name))
}

fn exists(server: &Server, name: &CStr) -> bool {
    let name = Owned::new(name.to_bytes());
    // SAFETY: the context and the one argument are live. A bare name has no keys, so the result is
    // null and there is nothing to free.
    unsafe { api!(RedisModule_GetCommandKeys)(server.context, &mut name.raw(), 1, &mut 0) };
    // The call sets `errno` whenever it gives null.
    io::Error::last_os_error().kind() != io::ErrorKind::NotFound
}
