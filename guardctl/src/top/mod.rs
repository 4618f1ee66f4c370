//! `guardctl top`.

mod reading;
mod view;

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use async_stream::try_stream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::sync::mpsc;

use crate::exit::Exit;
use crate::fleet::Fleet;
use crate::output::Output;
use crate::snapshot::Snapshot;
use crate::units;
use reading::Reading;
use view::View;

/// Enough readings for the graphs of a very wide terminal.
const HISTORY: usize = 400;

#[derive(clap::Args)]
pub struct Args {
    /// The time between readings
    #[arg(long, value_name = "D", default_value = "1s", value_parser = units::period)]
    every: Duration,

    /// Stop after this many readings
    #[arg(long, value_name = "N")]
    count: Option<usize>,
}

impl Args {
    pub async fn run(self, fleet: Fleet, output: Output) -> Result<Exit> {
        let mut fleet = fleet.live()?;
        fleet.discover().await?;
        let mut readings = pin!(readings(fleet, self.every).take(self.count.unwrap_or(usize::MAX)));
        if io::stdout().is_terminal() && !output.json {
            show(readings).await?;
        } else {
            while let Some(reading) = readings.try_next().await?
                && output.try_print(&reading).is_ok()
            {}
        }
        Ok(Exit::Success)
    }
}

/// Fails only at the start. After that, a node that is down is something to show.
fn readings(mut fleet: Fleet, every: Duration) -> impl Stream<Item = Result<Reading>> {
    try_stream! {
        let mut ticker = units::ticker(every);
        ticker.tick().await;
        let mut before = fleet.ask(Snapshot::take).await.some()?;
        loop {
            ticker.tick().await;
            // If it fails, the nodes last found are asked, and give their own errors.
            let _ = fleet.discover().await;
            let now = fleet.ask(Snapshot::take).await;
            yield Reading::between(&before, &now);
            before = now;
        }
    }
}

/// Gives the terminal back however the view ends, a signal included.
struct Restore;

impl Drop for Restore {
    fn drop(&mut self) {
        ratatui::restore();
    }
}

async fn show(mut readings: impl Stream<Item = Result<Reading>> + Unpin) -> Result<()> {
    let mut terminal = ratatui::try_init()?;
    let _restore = Restore;
    let (sender, mut events) = mpsc::channel(16);
    std::thread::spawn(move || {
        while event::read().is_ok_and(|event| sender.blocking_send(event).is_ok()) {}
    });
    let mut history = VecDeque::new();
    loop {
        terminal.draw(|frame| frame.render_widget(View(&history), frame.area()))?;
        tokio::select! {
            reading = readings.next() => {
                let Some(reading) = reading else { return Ok(()) };
                history.push_front(reading?);
                history.truncate(HISTORY);
            }
            event = events.recv() => if event.is_none_or(|event| is_quit(&event)) {
                return Ok(());
            }
        }
    }
}

fn is_quit(event: &Event) -> bool {
    event
        .as_key_press_event()
        .is_some_and(|key| match key.code {
            KeyCode::Char('c') => key.modifiers.contains(KeyModifiers::CONTROL),
            code => matches!(code, KeyCode::Char('q') | KeyCode::Esc),
        })
}
