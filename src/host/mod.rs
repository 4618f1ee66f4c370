//! The server's API, made safe. It knows nothing of Guard's rules.
//!
//! It calls the C API directly, because the `redis-module` wrappers allocate on every command,
//! catch no panics, and lack blocking with callbacks, absolute expiry and subcommands.
//!
//! Two invariants hold throughout. The server calls a module only while it holds its global lock,
//! and we start no threads, so nothing here runs concurrently. And a [`Server`] exists only during
//! the callback whose context it wraps.

/// A function of the server's API.
macro_rules! api {
    ($name:ident) => {
        redis_module::raw::$name.expect(concat!("the server lacks ", stringify!($name)))
    };
}

mod alloc;
mod blocking;
mod bus;
mod call;
mod callbacks;
mod command;
mod config;
mod info;
mod keys;
mod load;
mod native;
mod reply;
mod scan;
mod server;
mod stream;
mod strings;

use std::cell::{RefCell, RefMut};

pub use self::{
    alloc::memory_use,
    blocking::{Blocked, BlockedId, Timer},
    callbacks::panics,
    command::{Command, Keys, Param, ParamKind},
    config::Setting,
    info::{Info, ServerInfo},
    keys::{NotAString, OpenKey, Stored},
    load::{RawContext, is_in_service, load, unload},
    reply::Reply,
    scan::Scan,
    server::{LogLevel, Server, command_time, log, random_seed, steady_time},
    strings::{Arg, Owned},
};

/// What the server calls.
pub trait Module: 'static {
    type Run: 'static;

    const COMMANDS: &'static [Command<Self::Run>];
    const SETTINGS: &'static [Setting];

    fn load(server: &Server);
    /// The settings have their values. An error stops the load.
    fn start() -> Result<(), String>;
    /// The load has succeeded.
    fn begin(server: &Server);
    fn unload();
    /// `args` is what follows the command's name, and its subcommand.
    fn command(command: &Command<Self::Run>, server: &mut Server, args: &[Arg]);
    /// How many keys follow `numkeys`, for a command with [`Keys::Counted`]. It may use no state,
    /// since a server is free to look for keys on an I/O thread.
    fn counted_keys(args: &[Arg]) -> usize;
    fn event(server: &mut Server, event: Event);
    /// The key is in the selected database. The module's own writes do not come here.
    fn key_event(server: &mut Server, event: KeyEvent, key: &Arg);
    /// A client has sent `CLUSTER` with these first arguments. The server may yet refuse it.
    fn cluster_command(args: [&[u8]; 3]);
    /// From this module on another node of the cluster.
    fn message(server: &mut Server, message: &[u8]);
    fn info(info: &mut Info);
    /// A callback panicked, and may have left its work half done.
    fn recover();
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Timer,
    /// Comes `hz` times a second.
    Cron,
    /// `CONFIG SET` has changed something.
    Configured,
    Disconnected(u64),
    /// The server has taken a blocked client back. Its handle must still be answered.
    Unblocked {
        id: BlockedId,
        owed_reply: bool,
    },
    RoleChanged {
        promoted: bool,
    },
    /// This replica has reached its primary, and has its data or is being sent what it missed.
    Synced,
    Loading(Source),
    /// All data is about to give way to a primary's, which was loaded out of sight.
    Replacing,
    /// A load has ended, well or not.
    Loaded,
    /// One database is being emptied, or all.
    Flushing(Option<u32>),
    /// The server's own process begins to write a file, or has done so.
    Saving {
        is_snapshot: bool,
    },
    Saved,
    /// Comes after the last save.
    ShuttingDown,
    SwapDb(u32, u32),
    /// A step of an atomic slot migration.
    SlotsMoving {
        outward: bool,
        starts: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Snapshot,
    AppendOnlyFile,
    Primary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyEvent {
    Evicted,
    /// Deleted, renamed or moved away. Not expired.
    Removed,
    /// It was given an expiry, as by `SET … PXAT`, or read from a snapshot.
    Written,
    /// By `RESTORE`, as in a migration.
    Arrived,
    /// By `RENAME`, `COPY` or `MOVE`.
    Renamed,
}

/// State that all callbacks share.
pub struct Global<T>(RefCell<Option<T>>);

// SAFETY: only callbacks reach it, and they run under the server's global lock.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    pub const fn empty() -> Self {
        Self(RefCell::new(None))
    }

    pub fn set(&self, value: Option<T>) {
        *self.0.borrow_mut() = value;
    }

    /// `None` if it is empty, or if this callback is nested in one that holds it.
    #[inline]
    pub fn lock(&self) -> Option<RefMut<'_, T>> {
        RefMut::filter_map(self.0.try_borrow_mut().ok()?, Option::as_mut).ok()
    }
}

/// Defines the two symbols that the server looks for.
macro_rules! export {
    ($module:ty) => {
        #[allow(unsafe_code)]
        #[unsafe(export_name = "RedisModule_OnLoad")]
        extern "C" fn on_load(context: $crate::host::RawContext, _: *const (), args: i32) -> i32 {
            $crate::host::load::<$module>(context, args)
        }

        #[allow(unsafe_code)]
        #[unsafe(export_name = "RedisModule_OnUnload")]
        extern "C" fn on_unload(_: $crate::host::RawContext) -> i32 {
            $crate::host::unload::<$module>()
        }
    };
}
pub(crate) use export;

const OK: i32 = 0;
const ERR: i32 = 1;
