//! What raw commands cost the server.

pub mod bare;
pub mod footprint;
pub mod overhead;
pub mod reads;
pub mod scheme;
pub mod trial;
pub mod wire;
pub mod writes;

use crate::Size;

/// 100,000 keys, or as many as fit in 64 MB.
fn key_count(size: Size, value_bytes: usize) -> u64 {
    size.pick(2_000, 100_000)
        .min(size.pick(4, 64) * 1_000_000 / value_bytes as u64)
}

fn bytes_label(bytes: usize) -> String {
    match bytes {
        ..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{} KB", bytes / 1_000),
        _ => format!("{} MB", bytes / 1_000_000),
    }
}

fn shape_label(bytes: usize, pace: wire::Pace) -> String {
    match pace.depth {
        1 => format!("{}, not pipelined", bytes_label(bytes)),
        depth => format!("{}, pipeline of {depth}", bytes_label(bytes)),
    }
}
