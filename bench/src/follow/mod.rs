//! `guardctl follow`, on PostgreSQL and on MySQL.

mod backlog;
mod delay;
mod faults;
mod follower;
mod table;
mod traffic;

use tokio::runtime::Runtime;

use crate::Bench;
use crate::output::Report;
use table::DATABASES;

pub fn follow(bench: &mut Bench, report: &mut Report) {
    sqlx::any::install_default_drivers();
    let runtime = Runtime::new().expect("start a runtime");
    let _entered = runtime.enter();
    delay::delay(bench.size, report);
    backlog::backlog(bench.size, report);
    faults::faults(bench.size, report);
}

/// Waits for a future, on the section's own thread.
fn finish<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Handle::current().block_on(future)
}
