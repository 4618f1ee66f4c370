//! What a follower needs of the server.

use std::collections::HashMap;

use anyhow::Result;
use sqlx::{Executor, Row};

use super::Origin;
use super::catalog::{Catalog, Name};
use crate::follow::origin::{Hides, Problem, timely};

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('version', 'log_bin',
    'binlog_format', 'binlog_row_image', 'gtid_mode', 'log_slave_updates', 'log_replica_updates',
    'innodb_native_foreign_keys', 'lower_case_table_names')";
const ACCESS_DENIED: u16 = 1227;

pub struct Settings(HashMap<String, String>);

impl Settings {
    fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn version(&self) -> Vec<u32> {
        let numbers = self.get("version").split(['.', '-']);
        numbers.map_while(|number| number.parse().ok()).collect()
    }

    pub fn unsupported(&self) -> Option<Problem> {
        let version = self.get("version");
        let text = format!("following needs MySQL 8 or later, and this is {version}");
        (version.contains("MariaDB") || self.version() < vec![8])
            .then(|| Problem::plain(text).hiding(Hides::Everything))
    }

    /// Before 9.6, and with this setting since, the storage engine cascades behind the log's back.
    pub fn logs_cascades(&self) -> bool {
        self.get("innodb_native_foreign_keys") == "OFF"
    }

    /// The one spelling of a name, on a server that ignores its case.
    pub fn fold(&self, (schema, table): Name) -> Name {
        match self.get("lower_case_table_names") {
            "0" => (schema, table),
            _ => (schema.to_lowercase(), table.to_lowercase()),
        }
    }

    fn problems(&self) -> impl Iterator<Item = Problem> {
        let is_not = |name, value| self.get(name) != value;
        let passes_on = ["log_slave_updates", "log_replica_updates"]
            .iter()
            .any(|it| self.get(it) == "ON");
        let modes = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"].into_iter();
        let modes = modes
            .skip_while(|mode| *mode != self.get("gtid_mode"))
            .skip(1);
        let steps = modes.map(|mode| format!("SET PERSIST gtid_mode = {mode}"));
        let consistency = "SET PERSIST enforce_gtid_consistency = ON".to_owned();
        let blocking = [
            is_not("log_bin", "ON").then(|| {
                Problem::plain(
                    "the binary log is off: start MySQL without skip-log-bin or disable-log-bin",
                )
            }),
            is_not("gtid_mode", "ON").then(|| {
                let text = "gtid_mode is not ON, so nothing tells when a commit is visible. With \
                    replicas, run each step on all of them, and let them catch up, before the next";
                Problem::new(text, [consistency].into_iter().chain(steps))
            }),
        ];
        // At run time, what these leave out of the log is covered by purges.
        let lossy = [
            is_not("binlog_format", "ROW").then(|| {
                Problem::new(
                    "the log holds statements and not rows",
                    ["SET PERSIST binlog_format = ROW"],
                )
            }),
            is_not("binlog_row_image", "FULL").then(|| {
                Problem::new(
                    "the log leaves columns out",
                    ["SET PERSIST binlog_row_image = FULL"],
                )
            }),
            (!passes_on && !is_not("log_bin", "ON")).then(|| {
                Problem::plain(
                    "the log leaves out replicated changes: start MySQL with log-replica-updates",
                )
            }),
        ];
        let blocking = blocking.into_iter().flatten();
        (blocking.map(|problem| problem.hiding(Hides::Everything)))
            .chain(lossy.into_iter().flatten())
    }
}

impl Origin<'_> {
    pub(super) async fn settings(&mut self) -> Result<Settings> {
        let rows = self.select(VARIABLES, &[]).await?.into_iter();
        Ok(Settings(rows.map(|[name, value]| (name, value)).collect()))
    }

    pub(super) async fn server_problems(
        &mut self,
        settings: &Settings,
        catalog: &Catalog<'_>,
    ) -> Result<Vec<Problem>> {
        let mut problems: Vec<_> = settings.problems().collect();
        let status = match settings.version() < vec![8, 2] {
            true => "SHOW MASTER STATUS",
            false => "SHOW BINARY LOG STATUS",
        };
        let grants = self.select::<1>("SHOW GRANTS", &[]).await?.concat();
        let may_read = grants.iter().any(|grant| {
            grant.contains(" ON *.* ")
                && (grant.contains("REPLICATION SLAVE") || grant.contains("ALL PRIVILEGES"))
        });
        let status = timely(async { anyhow::Ok(self.sql.fetch_optional(status).await) }).await?;
        match status {
            Ok(Some(row)) if may_read => {
                let names = |column| row.try_get_unchecked::<String, _>(column);
                let (only, never) = (names("Binlog_Do_DB")?, names("Binlog_Ignore_DB")?);
                let lists = |list: &str, schema| list.split(',').any(|name| name == schema);
                let mut schemas = catalog.tables.keys().map(|(schema, _)| schema);
                if let Some(schema) =
                    schemas.find(|it| !only.is_empty() && !lists(&only, *it) || lists(&never, *it))
                {
                    let text =
                        format!("binlog-do-db or binlog-ignore-db keeps {schema} out of the log");
                    problems.push(Problem::plain(text).hiding(Hides::Everything));
                }
            }
            Ok(None) if may_read => {}
            Err(error) if number(&error) != Some(ACCESS_DENIED) => return Err(error.into()),
            _ => {
                let account = self.account().await?;
                let cure =
                    format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account}");
                problems.push(
                    Problem::new("the user may not read the log", [cure]).hiding(Hides::Everything),
                );
            }
        }
        Ok(problems)
    }

    /// Quoted for SQL.
    pub(super) async fn account(&mut self) -> Result<String> {
        let account = self
            .select::<1>("SELECT CURRENT_USER()", &[])
            .await?
            .concat()
            .concat();
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        Ok(format!("{}@{}", quoted(user), quoted(host)))
    }
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn number(error: &sqlx::Error) -> Option<u16> {
    let error = error.as_database_error()?;
    Some(
        error
            .try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>()?
            .number(),
    )
}
