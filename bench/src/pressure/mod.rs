//! Whether the module stays fair and bounded when a key, a client or a prefix misbehaves.

pub mod fairness;
mod floods;
pub mod pauses;
pub mod survival;
