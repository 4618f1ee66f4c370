//! From a row to every key that an application may have for it.
//!
//! Gates admit them all, and the follower invalidates them all.

mod clients;
mod template;

pub use template::{Cell, Template};

pub const MAX_KEY_BYTES: usize = 64 << 10;

#[derive(clap::Args, Clone, Copy, Debug, Default, PartialEq)]
pub struct Spellings {
    /// Promise that keys hold ids only as the database has them, which saves work on integers
    #[arg(long)]
    pub as_stored: bool,
}
