//! A thousand callers miss one key, and the database sees one query.
//!
//!     cargo run -p guard-client --example herd -- redis://127.0.0.1:6379

use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use guard_client::{BoxError, Client, Target};
use serde::{Deserialize, Serialize};

static QUERIES: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug, Serialize, Deserialize)]
struct Product {
    id: u64,
    cents: u64,
}

/// Stands in for a slow database that has only product 1.
async fn select_product(id: u64) -> Result<Option<Product>, BoxError> {
    QUERIES.fetch_add(1, Relaxed);
    tokio::time::sleep(Duration::from_millis(200)).await;
    Ok((id == 1).then_some(Product { id, cents: 499 }))
}

async fn run(url: &str) -> guard_client::Result<()> {
    let cache = Client::connect(Target::new(url)?).await?;
    for id in [1, 404] {
        let key = format!("guard-example:product:{id}");
        cache.invalidate(&key).await?;
        for state in ["cold", "warm"] {
            let callers = (0..1000).map(|_| cache.get_or_load(&key, move || select_product(id)));
            let products = try_join_all(callers).await?;
            let queries = QUERIES.swap(0, Relaxed);
            println!(
                "{key}, {state}: 1000 callers got {:?}; queries: {queries}",
                products[0]
            );
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> ExitCode {
    let url = std::env::args().nth(1);
    match run(url.as_deref().unwrap_or("redis://127.0.0.1:6379")).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
