//! Rules in TOML: a section for each table, with `keys` and `tags`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use toml::{Table, Value};

use super::{Kind, Written};

const MAX_BYTES: u64 = 1 << 20;
const EXAMPLE: &str = r#"write a line [users], and under it keys = ["user:{id}"]"#;

pub fn read(path: &Path) -> Result<Vec<Written>> {
    let mut text = String::new();
    (DecodeReaderBytesBuilder::new().strip_bom(true))
        .build(File::open(path)?)
        .take(MAX_BYTES + 1)
        .read_to_string(&mut text)
        .context("cannot read it as UTF-8 or UTF-16")?;
    ensure!(text.len() as u64 <= MAX_BYTES, "it is over 1 MiB");
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let sections: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = &text[..error.span().map_or(0, |span| span.start)];
        let number = before.matches('\n').count();
        let line = text.lines().nth(number).unwrap_or_default();
        anyhow!(
            "line {} is not TOML ({}): {line:.80}",
            number + 1,
            error.message()
        )
    })?;
    let mut rules = Vec::new();
    collect(&sections, &[], &mut rules)?;
    ensure!(!rules.is_empty(), "it has no rules: {EXAMPLE}");
    Ok(rules)
}

/// TOML reads `[shop.users]` as a section within a section.
fn collect(section: &Table, path: &[&str], rules: &mut Vec<Written>) -> Result<()> {
    let table = path.join(".");
    ensure!(
        path.is_empty() || !section.is_empty(),
        "[{table}] has no keys or tags"
    );
    for (name, value) in section {
        let kind = match (name.as_str(), value) {
            (_, Value::Table(inner)) => {
                collect(inner, &[path, &[name]].concat(), rules)?;
                continue;
            }
            _ if path.is_empty() => bail!("{name} stands under no table: {EXAMPLE}"),
            ("keys" | "key", _) => Kind::Key,
            ("tags" | "tag", _) => Kind::Tag,
            _ => bail!("[{table}] has the setting {name}; a table has keys and tags"),
        };
        let templates = (value.as_array()).map_or(std::slice::from_ref(value), Vec::as_slice);
        for template in templates {
            let template = (template.as_str().map(str::to_owned))
                .with_context(|| format!("{name} of [{table}] must be text in quotes"))?;
            let table = table.clone();
            rules.push(Written {
                table,
                kind,
                template,
            });
        }
    }
    Ok(())
}
