//! The guarantees under faults, on real servers: one file for each kind of fault.
//!
//! Most tests stage one race step by step. Those in `under_load` and `soak` record what busy
//! clients saw while the faults happened, and `history` checks the record.

mod acl;
mod clock;
mod cluster;
mod connections;
mod crashes;
mod disk;
mod failover;
mod floods;
mod followers;
mod format;
mod history;
mod hostile;
mod inbox;
mod late_copies;
mod memory;
mod purges;
mod relay;
mod renamed;
mod replicas;
mod restart;
mod slots;
mod soak;
mod stranded;
mod support;
mod tracking;
mod transactions;
mod under_load;
mod unload;
mod upgrade;
