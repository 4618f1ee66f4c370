//! MySQL's and MariaDB's types.

use anyhow::{Context, Result};
use futures_util::StreamExt;
use sqlx::mysql::{MySqlConnectOptions, MySqlRow};
use sqlx::{Column, ConnectOptions, MySqlConnection, Row, TypeInfo};

use super::{Cell, Rows};

pub async fn connect(url: &str) -> Result<MySqlConnection> {
    // The driver would change the time zone and SQL mode, and so what a query selects.
    let options = url
        .parse::<MySqlConnectOptions>()?
        .timezone(None)
        .pipes_as_concat(false);
    Ok(options.connect().await?)
}

pub fn select<'a>(
    connection: &'a mut MySqlConnection,
    sql: &'a str,
    ids: &'a [Vec<u8>],
) -> Rows<'a> {
    let query = ids
        .iter()
        .fold(sqlx::query(sql), |query, id| match str::from_utf8(id) {
            Ok(text) => query.bind(text),
            Err(_) => query.bind(id),
        });
    query
        .fetch(connection)
        .map(|row| Cell::all(&row?, cell))
        .boxed()
}

fn cell(row: &MySqlRow, index: usize) -> Result<Cell> {
    let kind = row.column(index).type_info().name();
    let bytes = || row.try_get_unchecked::<Vec<u8>, _>(index);
    Ok(match kind {
        _ if kind.ends_with("INT UNSIGNED") => Cell::text(row.try_get::<u64, _>(index)?),
        _ if kind.ends_with("INT") => Cell::text(row.try_get::<i64, _>(index)?),
        "DECIMAL" => Cell::decimal(row.try_get(index).context("cast the column to CHAR")?),
        "CHAR" | "VARCHAR" | "ENUM" | "JSON" => Cell::Text(bytes()?),
        _ if kind.ends_with("TEXT") => Cell::Text(bytes()?),
        _ if kind.ends_with("BINARY") || kind.ends_with("BLOB") => Cell::Binary(bytes()?),
        other => Cell::Ambiguous(other.to_owned()),
    })
}
