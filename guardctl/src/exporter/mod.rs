//! `guardctl exporter`: asks every node on each scrape.

mod metrics;

use std::convert::Infallible;
use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::header::CONTENT_TYPE;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::Serialize;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::Output;
use crate::snapshot::Snapshot;
use crate::text;

const MAX_CONNECTIONS: usize = 128;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /metrics, with no authentication
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:9877")]
    listen: SocketAddr,
}

#[derive(Serialize)]
struct Listening {
    url: String,
}

impl fmt::Display for Listening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "serving {}", self.url)
    }
}

impl Args {
    pub async fn run(self, fleet: Fleet, output: Output) -> Result<Exit> {
        let listener = TcpListener::bind(self.listen).await;
        let listener = listener
            .map_err(|error| Exit::Usage.error(format!("--listen {}: {error}", self.listen)))?;
        let mut fleet = fleet.live()?;
        // The one node that was named may be gone by the first scrape, which reports any failure.
        let _ = fleet.discover().await;
        output.print(&Listening {
            url: format!("http://{}/metrics", listener.local_addr()?),
        });
        let scraper = Mutex::new(Scraper { fleet, last: None });
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => connections.push(serve(stream, &scraper)),
                    // Out of file descriptors, most likely.
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
                Some(()) = connections.next() => {}
            }
        }
    }
}

async fn serve(stream: TcpStream, scraper: &Mutex<Scraper>) {
    let service = service_fn(|request| async move {
        let (status, body) = match request.uri().path() {
            "/metrics" => (StatusCode::OK, page(scraper).await),
            _ => (
                StatusCode::NOT_FOUND,
                "The metrics are at /metrics.\n".to_owned(),
            ),
        };
        let response = Response::builder()
            .status(status)
            .header(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8");
        Ok::<_, Infallible>(response.body(body).expect("a valid response"))
    });
    // The timer closes connections that send nothing. A scraper that hangs up is no error of ours.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(stream), service)
        .await;
}

struct Scraper {
    fleet: Fleet,
    /// The last page, and when it was finished.
    last: Option<(String, Instant)>,
}

/// Requests that come during a scrape share it, so they do not wait for a silent node in turn.
async fn page(scraper: &Mutex<Scraper>) -> String {
    let asked = Instant::now();
    let mut scraper = scraper.lock().await;
    if let Some((page, finished)) = &scraper.last
        && *finished > asked
    {
        return page.clone();
    }
    let page = scrape(&mut scraper.fleet).await;
    scraper.last = Some((page.clone(), Instant::now()));
    page
}

async fn scrape(fleet: &mut Fleet) -> String {
    let discovered = fleet.discover().await;
    let answers = fleet.ask(Snapshot::take).await;
    let page = metrics::page(discovered.is_ok(), &answers);
    if let Err(error) = discovered.and(answers.all()) {
        eprintln!("warning: {}", text::describe(&error));
    }
    page
}
