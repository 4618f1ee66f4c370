//! Walks the rows of an event.
//!
//! The driver's own iterator describes every column anew for each row, which takes most of the time.

use anyhow::{Context, Result};
use mysql_async::Value;
use mysql_async::binlog::events::{RowsEventData, TableMapEvent};
use mysql_async::binlog::value::BinlogValue;
use mysql_async::consts::ColumnType;
use mysql_common::io::ParseBuf;

use super::catalog::Watched;
use super::spelling::Column;
use crate::follow::batch::Batch;
use crate::spelling::Cell;

const CUT_SHORT: &str = "it is cut short";

/// The columns that an event has of a row before its change, or after. A session can have the log
/// leave some out.
struct Layout<'m> {
    present: Vec<(usize, ColumnType, &'m [u8])>,
    width: usize,
}

/// A value for each column of the table, if the log has it and a rule could name it.
type Image = Vec<Option<Value>>;

impl<'m> Layout<'m> {
    fn of(map: &'m TableMapEvent, present: impl Iterator<Item = usize>) -> Result<Self> {
        let describe = |index| {
            let kind = map
                .get_column_type(index)?
                .context("a column has no type")?;
            Ok((
                index,
                kind,
                map.get_column_metadata(index).unwrap_or_default(),
            ))
        };
        Ok(Self {
            present: present.map(describe).collect::<Result<_>>()?,
            width: map.columns_count() as usize,
        })
    }

    fn read(&self, data: &mut ParseBuf<'m>) -> Result<Image> {
        let nulls = (data.checked_eat(self.present.len().div_ceil(8))).context(CUT_SHORT)?;
        let mut image = vec![None; self.width];
        for (place, &(index, kind, metadata)) in self.present.iter().enumerate() {
            if nulls[place / 8] >> (place % 8) & 1 == 1 {
                image[index] = Some(Value::NULL);
            } else if kind == ColumnType::MYSQL_TYPE_JSON {
                let length = data.checked_eat_u32_le().context(CUT_SHORT)?;
                data.checked_eat(length as usize).context(CUT_SHORT)?;
            } else if let BinlogValue::Value(value) = data.parse((kind, metadata, false, false))? {
                image[index] = Some(value);
            }
        }
        Ok(image)
    }
}

pub fn spell(
    event: &RowsEventData,
    map: &TableMapEvent,
    watched: &Watched,
    batch: &mut Batch,
) -> Result<()> {
    let [before, after] =
        [event.columns_before_image(), event.columns_after_image()].map(|present| {
            present
                .map(|bits| Layout::of(map, bits.iter_ones()))
                .transpose()
        });
    let (before, after, mut data) = (before?, after?, ParseBuf(event.rows_data()));
    while !data.is_empty() {
        let old = before.as_ref().map(|it| it.read(&mut data)).transpose()?;
        if matches!(event, RowsEventData::PartialUpdateRowsEvent(_)) {
            // Its options, and with any a bit for each JSON column.
            let options = data.checked_eat_lenenc_int().context(CUT_SHORT)?;
            let bits = if options == 0 {
                0
            } else {
                map.json_column_count()
            };
            data.checked_eat(bits.div_ceil(8)).context(CUT_SHORT)?;
        }
        let new = after.as_ref().map(|it| it.read(&mut data)).transpose()?;
        change(map, watched, old.as_ref(), new.as_ref(), batch);
    }
    Ok(())
}

fn change(
    map: &TableMapEvent,
    watched: &Watched,
    old: Option<&Image>,
    new: Option<&Image>,
    batch: &mut Batch,
) {
    for (table, columns) in &watched.rules {
        let old_cells = old.map(|_| cells(columns, |index| value(old, index)));
        let new_cells =
            new.map(|_| cells(columns, |index| value(new, index).or(value(old, index))));
        batch.change(table, old_cells.as_deref(), new_cells.as_deref());
    }
    for cascade in watched.cascades.iter().filter(|_| old.is_some()) {
        let is_changed = |index| value(new, index).is_some_and(|it| Some(it) != value(old, index));
        if new.map_or(cascade.on_delete, |_| {
            cascade.on_update_of.is_some_and(is_changed)
        }) {
            let (parent, child) = (map.table_name(), cascade.to);
            batch.purge(
                child,
                format_args!("a change of {parent} may have cascaded to {child}"),
            );
        }
    }
}

fn value(image: Option<&Image>, index: usize) -> Option<&Value> {
    image?.get(index)?.as_ref()
}

fn cells<'r>(
    columns: &'r [Option<Column>],
    value: impl Fn(usize) -> Option<&'r Value>,
) -> Vec<Cell<'r>> {
    let cell = |column: &'r Column| match value(column.index)? {
        Value::NULL => Some(Cell::Null),
        value => column.spelling.spell(value),
    };
    let cells = columns.iter().map(|column| column.as_ref().and_then(cell));
    cells.map(|cell| cell.unwrap_or(Cell::Unknown)).collect()
}
