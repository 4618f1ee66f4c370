//! A pending purge as the value of a native key, which takes it to replicas and across a restart.
//!
//! | Bytes | Field (little-endian)                                    |
//! |-------|----------------------------------------------------------|
//! | 0     | `P` prefix, `T` tags, `A` any tag, `R` restored entries  |
//! | 1     | `H` hard, `S` soft                                       |
//! | 2..10 | the stamp's serial                                       |
//! | 10..18| its Unix time in ms                                      |
//! | 18..  | the prefix, or the tags                                  |

use super::scope::{Purge, Scope, Stamp};

pub fn encode(purge: &Purge, stamp: Stamp) -> Vec<u8> {
    let (kind, rest): (u8, &[u8]) = match &purge.scope {
        Scope::Prefix(prefix) => (b'P', prefix),
        Scope::Tags(tags) => (b'T', tags.as_flattened()),
        Scope::Tagged => (b'A', &[]),
        Scope::Restored => (b'R', &[]),
    };
    let kinds = [kind, if purge.is_soft { b'S' } else { b'H' }];
    let (serial, wall) = (stamp.serial.to_le_bytes(), stamp.wall.to_le_bytes());
    [&kinds[..], &serial, &wall, rest].concat()
}

pub fn decode(db: u32, record: &[u8]) -> Option<(Purge, Stamp)> {
    let (&[kind, hardness], rest) = record.split_first_chunk()?;
    let (&serial, rest) = rest.split_first_chunk()?;
    let (&wall, rest) = rest.split_first_chunk()?;
    let scope = match kind {
        b'P' => Scope::Prefix(rest.into()),
        b'T' => Scope::Tags(rest.as_chunks().0.into()),
        b'A' => Scope::Tagged,
        b'R' => Scope::Restored,
        _ => return None,
    };
    let (serial, wall) = (u64::from_le_bytes(serial), u64::from_le_bytes(wall));
    let is_soft = hardness == b'S';
    Some((Purge { db, scope, is_soft }, Stamp { serial, wall }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes() {
        let purge = Purge {
            db: 3,
            scope: Scope::Prefix(b"user:"[..].into()),
            is_soft: true,
        };
        let stamp = Stamp { serial: 1, wall: 2 };
        let record = b"PS\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0user:";
        assert_eq!(encode(&purge, stamp), record);
        assert_eq!(decode(3, record), Some((purge, stamp)));
    }
}
