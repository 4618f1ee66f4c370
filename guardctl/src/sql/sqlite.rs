//! SQLite's types, which belong to each value and not to its column.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::StreamExt;
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{Column, ConnectOptions, Row, SqliteConnection, TypeInfo, ValueRef};

use super::{Cell, Rows};

/// A column with no declared type converts nothing, so an id is bound as text, integer and blob.
pub const PLACEHOLDERS: &str = "?, ?, ?";

pub async fn connect(url: &str) -> Result<SqliteConnection> {
    let options = url
        .parse::<SqliteConnectOptions>()?
        .read_only(true)
        .busy_timeout(Duration::from_secs(30))
        .row_buffer_size(1_000);
    Ok(options.connect().await?)
}

pub fn select<'a>(
    connection: &'a mut SqliteConnection,
    sql: &'a str,
    ids: &'a [Vec<u8>],
    columns: &'a [String],
) -> Rows<'a> {
    let query = ids.iter().fold(sqlx::query(sql), |query, id| {
        let text = str::from_utf8(id).ok();
        let integer =
            text.and_then(|text| text.parse::<i64>().ok().filter(|n| n.to_string() == text));
        query.bind(text).bind(integer).bind(id)
    });
    query
        .fetch(connection)
        .map(|row| Cell::all(&row?, columns, cell))
        .boxed()
}

fn cell(row: &SqliteRow, index: usize) -> Result<Cell> {
    let bytes = || row.try_get_unchecked::<Vec<u8>, _>(index);
    Ok(match row.try_get_raw(index)?.type_info().name() {
        "INTEGER" => Cell::text(row.try_get_unchecked::<i64, _>(index)?),
        "TEXT" => {
            // SQLite reads a misspelt "column" as a string, and gives that for every row.
            let (name, text) = (row.column(index).name(), bytes()?);
            let quoted = name
                .strip_prefix('"')
                .and_then(|name| name.strip_suffix('"'));
            ensure!(
                quoted.is_none_or(|name| name.as_bytes() != text),
                "no such column: {name}"
            );
            Cell::Text(text)
        }
        "BLOB" => Cell::Binary(bytes()?),
        other => Cell::Ambiguous(other.to_owned()),
    })
}
