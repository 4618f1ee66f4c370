//! Purges and tags, beside what a user of plain Redis does in their place.

pub mod footprint;
pub mod hits;
mod native;
pub mod prefix;
mod stock;
pub mod tags;
mod timing;
