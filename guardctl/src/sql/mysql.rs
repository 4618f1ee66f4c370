//! MySQL's and MariaDB's sessions and types.

use anyhow::{Result, ensure};
use async_stream::try_stream;
use sqlx::mysql::{MySqlConnectOptions, MySqlRow};
use sqlx::{Column, ConnectOptions, Executor, MySqlConnection, Row, TypeInfo};

use super::{Cell, Rows};

/// Undoes the defaults, and any `init_connect`, that give old, uncommitted or fewer rows, cut a
/// value short, or end a long scan. Only MySQL runs the first comment, and only MariaDB the second.
const SESSION: &str = "
    COMMIT AND NO CHAIN NO RELEASE;
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ;
    SET SESSION autocommit = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1,
        group_concat_max_len = 1073741824, net_write_timeout = 3600
        /*!50708 , max_execution_time = 0 */ /*M!100101 , max_statement_time = 0 */";

/// The warnings of a value that was cut short by `GROUP_CONCAT`, or made NULL by `max_allowed_packet`.
const LOSSES: [u32; 2] = [1260, 1301];

pub async fn connect(url: &str) -> Result<MySqlConnection> {
    // The driver would change the time zone and SQL mode, and so what a query selects.
    let options = url
        .parse::<MySqlConnectOptions>()?
        .charset("utf8mb4")
        .timezone(None)
        .pipes_as_concat(false);
    let mut connection = options.connect().await?;
    connection.execute(SESSION).await?;
    Ok(connection)
}

pub fn select<'a>(
    connection: &'a mut MySqlConnection,
    sql: &'a str,
    ids: &'a [Vec<u8>],
    columns: &'a [String],
) -> Rows<'a> {
    let query = ids
        .iter()
        .fold(sqlx::query(sql), |query, id| match str::from_utf8(id) {
            Ok(text) => query.bind(text),
            Err(_) => query.bind(id),
        });
    Box::pin(try_stream! {
        for await row in query.fetch(&mut *connection) {
            yield Cell::all(&row?, columns, cell)?;
        }
        check_warnings(connection).await?;
    })
}

async fn check_warnings(connection: &mut MySqlConnection) -> Result<()> {
    for warning in connection.fetch_all("SHOW WARNINGS").await? {
        let (code, message): (u32, String) =
            (warning.try_get_unchecked(1)?, warning.try_get_unchecked(2)?);
        ensure!(!LOSSES.contains(&code), "{message}");
    }
    Ok(())
}

fn cell(row: &MySqlRow, index: usize) -> Result<Cell> {
    let kind = row.column(index).type_info().name();
    let bytes = || row.try_get_unchecked::<Vec<u8>, _>(index);
    Ok(match kind {
        _ if kind.ends_with("INT UNSIGNED") => Cell::text(row.try_get::<u64, _>(index)?),
        _ if kind.ends_with("INT") => Cell::text(row.try_get::<i64, _>(index)?),
        "DECIMAL" if bytes()?.contains(&b'.') => Cell::fraction(),
        "DECIMAL" => Cell::whole(&row.try_get(index)?),
        "CHAR" if bytes()?.ends_with(b" ") => Cell::padded(),
        "CHAR" | "VARCHAR" | "ENUM" | "JSON" => Cell::Text(bytes()?),
        _ if kind.ends_with("TEXT") => Cell::Text(bytes()?),
        _ if kind.ends_with("BINARY") || kind.ends_with("BLOB") => Cell::Binary(bytes()?),
        other => Cell::Ambiguous(other.to_owned()),
    })
}
