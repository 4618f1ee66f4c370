//! A row changes, and the application does not know which cached lists show it.

use anyhow::{Result, bail};
use redis::{AsyncCommands, cmd};

use super::WITHOUT;
use crate::origin::{self, LIST_LENGTH, List};
use crate::report;
use crate::stage::{Stage, key};

const LISTS: u32 = 100;
const CHANGED: u32 = 60;

#[derive(Clone, Copy)]
enum Way {
    Plain,
    Untagged,
    /// A list carries the key of each of its rows as a tag.
    Tagged,
}

pub async fn lists(stage: &Stage) -> Result<()> {
    let story = format!(
        "product {CHANGED} is renamed and invalidated under {LISTS} cached lists of {LIST_LENGTH}"
    );
    report::heading_over("lists", &story, ["reads", "queries", "wrong"]);
    for (label, way) in [
        (WITHOUT, Way::Plain),
        ("no tags", Way::Untagged),
        ("one tag purge", Way::Tagged),
    ] {
        report::cells(label, after_a_change(stage, way).await?);
    }
    report::note(&format!(
        "GUARD.PURGE TAGS 1 {} reloads just the lists that show the row.",
        key(CHANGED)
    ));
    Ok(())
}

/// The reads, the queries, and the lists that differ from the database.
async fn after_a_change(stage: &Stage, way: Way) -> Result<[usize; 3]> {
    stage.reset("").await?;
    read_all(stage, way).await?;
    stage.origin.rename(CHANGED, "renamed").await?;
    let invalidation = match way {
        Way::Plain => "DEL",
        Way::Untagged => "GUARD.DEL",
        Way::Tagged => "GUARD.PURGE TAGS 1",
    };
    let line = format!("{invalidation} {}", key(CHANGED));
    stage.call::<()>(&line).await?;

    stage.origin.take_traffic();
    let pages = read_all(stage, way).await?;
    let (queries, mut wrong) = (stage.origin.take_traffic().sent_at.len(), 0);
    for (number, page) in (1..).zip(&pages) {
        wrong += usize::from(*page != render(&stage.origin.list(number).await?));
    }
    let name = origin::row(CHANGED).expect("a row");
    stage.origin.rename(CHANGED, &name).await?;
    Ok([pages.len(), queries, wrong])
}

async fn read_all(stage: &Stage, way: Way) -> Result<Vec<String>> {
    let reads = (1..=LISTS).map(async |number| match way {
        Way::Plain => read_plain(stage, number).await,
        Way::Untagged => read_guarded(stage, number, |_| Vec::new()).await,
        Way::Tagged => read_guarded(stage, number, tags).await,
    });
    futures_util::future::try_join_all(reads).await
}

async fn read_plain(stage: &Stage, number: u32) -> Result<String> {
    let (mut redis, key) = (stage.redis(), format!("list:{number}"));
    if let Some(page) = redis.get(&key).await? {
        return Ok(page);
    }
    let page = render(&stage.origin.list(number).await?);
    redis.set_ex::<_, _, ()>(&key, &page, 600).await?;
    Ok(page)
}

async fn read_guarded(
    stage: &Stage,
    number: u32,
    tags_of: fn(&List) -> Vec<String>,
) -> Result<String> {
    let key = format!("list:{number}");
    let [status, text]: [String; 2] = stage.call(&format!("GUARD.GET {key} BIND")).await?;
    match status.as_str() {
        "hit" => Ok(text),
        "lease" => {
            let list = stage.origin.list(number).await?;
            let (page, tags) = (render(&list), tags_of(&list));
            let mut fill = cmd("GUARD.SETJ");
            fill.arg(key).arg(&page).arg("LEASE").arg(text);
            fill.arg("TAGS").arg(tags.len()).arg(tags);
            fill.exec_async(&mut stage.redis()).await?;
            Ok(page)
        }
        _ => bail!("GUARD.GET replied {status} {text}"),
    }
}

fn tags(list: &List) -> Vec<String> {
    list.iter().map(|(id, _)| key(*id as u32)).collect()
}

fn render(list: &List) -> String {
    let names: Vec<_> = list.iter().map(|(_, name)| name.as_str()).collect();
    names.join(", ")
}
