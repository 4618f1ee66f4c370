//! The parts of the log that are SQL text.
//!
//! It knows only the first words of the usual statements. Any other that may concern a table is
//! taken to have changed it, since a needless purge costs only loads.

use std::sync::LazyLock;

use regex::bytes::Regex;

/// The start of a statement, and the comments there that the server does not run.
const START: &str = r"^\s*(?:/\*[^!](?:[^*]|\*+[^*/])*\*+/\s*)*";

#[derive(Debug, PartialEq)]
pub enum Statement<'a> {
    Begin,
    Commit,
    /// Its rows are logged when it is prepared, and are visible only at its commit.
    XaStart(&'a [u8]),
    XaCommit(&'a [u8]),
    XaRollback(&'a [u8]),
    Harmless,
    /// It may have changed the tables that it names.
    Definition,
    /// A write that was logged as text. Through views and triggers, it may have changed any table.
    Write,
}

impl<'a> Statement<'a> {
    pub fn of(sql: &'a [u8], is_in_transaction: bool) -> Self {
        static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
            let words = r"SAVEPOINT|ROLLBACK\s+TO|XA\s+END|ANALYZE|OPTIMIZE|FLUSH|GRANT|REVOKE|(CREATE|DROP)\s+(UNIQUE\s+)?(INDEX|TEMPORARY)";
            Regex::new(&format!(r"(?i-u){START}({words})\b")).unwrap()
        });
        // The server spells these itself.
        match sql {
            b"BEGIN" => Self::Begin,
            b"COMMIT" | b"ROLLBACK" => Self::Commit,
            _ if sql.starts_with(b"XA START ") => Self::XaStart(&sql[9..]),
            _ if sql.starts_with(b"XA COMMIT ") => Self::XaCommit(&sql[10..]),
            _ if sql.starts_with(b"XA ROLLBACK ") => Self::XaRollback(&sql[12..]),
            _ if HARMLESS.is_match(sql) => Self::Harmless,
            _ if is_in_transaction && !sql.starts_with(b"CREATE TABLE") => Self::Write,
            _ => Self::Definition,
        }
    }
}

/// Whether a definition that ran in `current_schema` may concern this table.
pub fn concerns(sql: &[u8], current_schema: &[u8], (schema, table): (&str, &str)) -> bool {
    if let Some((its_schema, its_table)) = only_subject(sql) {
        let its_schema = its_schema.unwrap_or(current_schema);
        return its_schema.eq_ignore_ascii_case(schema.as_bytes())
            && its_table.eq_ignore_ascii_case(table.as_bytes());
    }
    let is_in_schema =
        current_schema.eq_ignore_ascii_case(schema.as_bytes()) || has_word(sql, schema);
    let is_of_schema =
        has_word(sql, "DROP") && (has_word(sql, "DATABASE") || has_word(sql, "SCHEMA"));
    is_in_schema && has_word(sql, table) || is_of_schema && has_word(sql, schema)
}

/// The schema and table of the usual statements that can change no other, if their names are plain.
fn only_subject(sql: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    static SUBJECT: LazyLock<Regex> = LazyLock::new(|| {
        let verb = r"ALTER\s+TABLE|CREATE\s+TABLE(?:\s+IF\s+NOT\s+EXISTS)?|TRUNCATE(?:\s+TABLE)?";
        let name = |group| format!(r"(?:`(?<quoted_{group}>\w+)`|(?<{group}>\w+))");
        let (schema, table) = (name("schema"), name("table"));
        Regex::new(&format!(
            r"(?i-u){START}(?:{verb})\s+(?:{schema}\.)?{table}(?:\s*\(|\s+[a-z]|\s*$)"
        ))
        .unwrap()
    });
    let names = SUBJECT.captures(sql)?;
    let name = |group| {
        Some(
            names
                .name(group)
                .or(names.name(&format!("quoted_{group}")))?
                .as_bytes(),
        )
    };
    let table = name("table")?;
    // The pattern takes a keyword for the name when the real one is not plain.
    let is_keyword = has_word(table, "TABLE") || has_word(table, "IF");
    let has_second = has_word(sql, "RENAME") || has_word(sql, "EXCHANGE");
    (!is_keyword && !has_second).then(|| (name("schema"), table))
}

fn has_word(sql: &[u8], word: &str) -> bool {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    // Another name may be in the client's character set, or have its quotes doubled.
    !word.as_bytes().iter().all(is_in_word)
        || (sql.split(|byte| !is_in_word(byte))).any(|it| it.eq_ignore_ascii_case(word.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_hides_nothing() {
        let of = |sql: &'static str| Statement::of(sql.as_bytes(), false);
        assert_eq!(
            of("/* by ide */ create index i ON users (a)"),
            Statement::Harmless
        );
        assert_eq!(of("/* ANALYZE */ TRUNCATE users"), Statement::Definition);
        assert_eq!(
            of("/* a */ TRUNCATE users /* b */ FLUSH"),
            Statement::Definition
        );
        assert_eq!(of("/*!40000 TRUNCATE */ FLUSH"), Statement::Definition);
    }

    #[test]
    fn a_definition_concerns_the_tables_that_it_may_name() {
        let concerns = |sql: &str, current: &str| {
            concerns(sql.as_bytes(), current.as_bytes(), ("shop", "users"))
        };
        assert!(concerns("RENAME TABLE `_new` TO `Users`", "shop"));
        assert!(concerns("TRUNCATE shop.users", ""));
        assert!(concerns("DROP DATABASE shop", "other"));
        assert!(concerns("ALTER TABLE next RENAME TO users", "shop"));
        assert!(concerns("TRUNCATE TABLE shop . users", "other"));
        assert!(concerns(
            "/* x **/ ALTER TABLE `shop`.`users` ADD a int",
            "other"
        ));
        assert!(!concerns("ALTER TABLE teams ADD users int", "shop"));
        assert!(!concerns("TRUNCATE other.users", "shop"));
        assert!(!concerns("TRUNCATE users", "other"));
        assert!(!concerns("TRUNCATE users_old", "shop"));
    }
}
