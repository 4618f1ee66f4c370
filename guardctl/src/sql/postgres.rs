//! PostgreSQL's transactions and types.

use std::str::FromStr;

use anyhow::{Context, Result, bail};
use async_stream::try_stream;
use postgres_protocol::message::frontend;
use sqlx::postgres::{
    PgArguments, PgConnectOptions, PgDatabaseError, PgRow, PgTypeInfo, PgTypeKind,
};
use sqlx::query::Query;
use sqlx::types::{BigDecimal, Uuid};
use sqlx::{Column, Connection, Executor, PgConnection, Postgres, Row, Statement, TypeInfo};

use super::{Cell, Rows, Wire};
use crate::text::Name;

type Bound<'q> = Query<'q, Postgres, PgArguments>;

/// Lifts the defaults that hide rows or end a long scan, unless the URL's `options` set them. With
/// `row_security` off, a query that a policy would filter fails. The settings end with the
/// transaction, since a pooler hands the session on to others.
const BEGIN: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT set_config(name, '0', true) FROM pg_settings WHERE source <> 'client' AND name IN (
        'row_security', 'gin_fuzzy_search_limit',
        'statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')";

/// The time zone of other clients' sessions, unless it is UTC, which the driver asks for.
pub async fn local_zone(url: &str) -> Result<Option<String>> {
    let (parsed, wanted) = (PgConnectOptions::from_str(url)?, std::env::var("PGTZ").ok());
    let settings = [
        ("options", parsed.get_options()),
        ("TimeZone", wanted.as_deref()),
    ];
    let settings = Vec::from_iter(
        settings
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    let mut wire = Wire::connect(url, &settings).await?;
    let zone = wire.query("SHOW TimeZone").await?.concat();
    wire.send(|to| {
        frontend::terminate(to);
        Ok(())
    })
    .await?;
    Ok(Some(String::from_utf8(zone)?).filter(|zone| !zone.ends_with("UTC") && zone != "GMT"))
}

pub fn select<'a>(
    connection: &'a mut PgConnection,
    zone: Option<&'a str>,
    sql: &'a str,
    ids: &'a [Vec<u8>],
    columns: &'a [String],
) -> Rows<'a> {
    Box::pin(try_stream! {
        let mut transaction = connection.begin_with(BEGIN).await?;
        if let Some(zone) = zone {
            let enter = sqlx::query("SELECT set_config('TimeZone', $1, true)").bind(zone);
            transaction.execute(enter).await?;
        }
        // PostgreSQL does not compare text with numbers, so each id takes the type that it expects.
        let statement = transaction.prepare(sql).await.map_err(advise)?;
        let kinds = statement.parameters().and_then(|kinds| kinds.left()).unwrap_or_default();
        let mut query = statement.query();
        for (id, kind) in ids.iter().zip(kinds) {
            query = bind(query, id, kind)
                .with_context(|| format!("the id \"{:.80}\" is no {}", Name::from(&id[..]), kind.name()))?;
        }
        for await row in query.fetch(&mut *transaction) {
            yield Cell::all(&row.map_err(advise)?, columns, cell)?;
        }
        transaction.commit().await?;
    })
}

fn advise(error: sqlx::Error) -> anyhow::Error {
    let source = error
        .as_database_error()
        .and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    match source.and_then(PgDatabaseError::routine) {
        Some("check_enable_rls") => anyhow::Error::from(error).context(
            "row-level security may hide rows: use a role with BYPASSRLS or, if this role sees \
             every row under the prefix, add ?options[row_security]=on to --database",
        ),
        _ => error.into(),
    }
}

/// Whether values travel as their text.
fn is_text(kind: &PgTypeInfo) -> bool {
    matches!(
        kind.name(),
        "TEXT" | "VARCHAR" | "CHAR" | "NAME" | "JSON" | "citext"
    ) || matches!(kind.kind(), PgTypeKind::Enum(_))
}

fn bind<'q>(query: Bound<'q>, id: &'q [u8], kind: &PgTypeInfo) -> Result<Bound<'q>> {
    fn parse<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(id: &[u8]) -> Result<T> {
        Ok(str::from_utf8(id)?.parse()?)
    }
    if let PgTypeKind::Domain(base) = kind.kind() {
        return bind(query, id, base);
    }
    Ok(match kind.name() {
        "INT2" => query.bind(parse::<i16>(id)?),
        "INT4" => query.bind(parse::<i32>(id)?),
        "INT8" => query.bind(parse::<i64>(id)?),
        "NUMERIC" => query.bind(parse::<BigDecimal>(id)?),
        "UUID" => query.bind(parse::<Uuid>(id)?),
        "BYTEA" => query.bind(id),
        _ if is_text(kind) => query.bind(str::from_utf8(id)?),
        _ => bail!("compare the ids with a column cast to text"),
    })
}

fn cell(row: &PgRow, index: usize) -> Result<Cell> {
    let kind = row.column(index).type_info();
    let bytes = || row.try_get_unchecked::<Vec<u8>, _>(index);
    Ok(match kind.name() {
        "INT2" => Cell::text(row.try_get::<i16, _>(index)?),
        "INT4" => Cell::text(row.try_get::<i32, _>(index)?),
        "INT8" => Cell::text(row.try_get::<i64, _>(index)?),
        // The driver drops the scale, which ends the header.
        "NUMERIC" if bytes()?[6..8] != [0, 0] => Cell::fraction(),
        "NUMERIC" => Cell::whole(&row.try_get(index).context("cast the column to text")?),
        "UUID" => Cell::text(row.try_get::<Uuid, _>(index)?),
        "BYTEA" => Cell::Binary(bytes()?),
        // A version byte comes before the text.
        "JSONB" => Cell::Text(bytes()?.split_off(1)),
        "CHAR" if bytes()?.ends_with(b" ") => Cell::padded(),
        _ if is_text(kind) => Cell::Text(bytes()?),
        other => Cell::Ambiguous(other.to_owned()),
    })
}
