//! A follower's progress as the value of a native key, which takes it to replicas and across a restart.
//!
//! | Bytes  | Field (little-endian)                                             |
//! |--------|-------------------------------------------------------------------|
//! | 0      | `F`                                                               |
//! | 1..5   | its database, since `SWAPDB` moves the key and not the follower   |
//! | 5..13  | the digest of the slots                                           |
//! | 13..21 | the Unix time in ms up to which it is complete                    |
//! | 21..   | the position and then each prefix, each after its 4-byte length   |

use super::Progress;

pub fn encode(db: u32, progress: &Progress) -> Vec<u8> {
    let (slots, time) = (progress.slots, progress.complete_at);
    let mut record = [
        &b"F"[..],
        &db.to_le_bytes(),
        &slots.to_le_bytes(),
        &time.to_le_bytes(),
    ]
    .concat();
    for part in [&progress.position].into_iter().chain(&progress.prefixes) {
        record.extend((part.len() as u32).to_le_bytes());
        record.extend_from_slice(part);
    }
    record
}

pub fn decode(db: u32, record: &[u8]) -> Option<Progress> {
    let rest = record.strip_prefix(b"F")?.strip_prefix(&db.to_le_bytes())?;
    let (&slots, rest) = rest.split_first_chunk()?;
    let (&time, mut rest) = rest.split_first_chunk()?;
    let mut parts = Vec::<Box<[u8]>>::new();
    while let Some((&len, tail)) = rest.split_first_chunk() {
        let part;
        (part, rest) = tail.split_at_checked(u32::from_le_bytes(len) as usize)?;
        parts.push(part.into());
    }
    let mut parts = parts.into_iter();
    Some(Progress {
        position: parts.next()?,
        prefixes: parts.collect(),
        slots: u64::from_le_bytes(slots),
        complete_at: u64::from_le_bytes(time),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes_and_its_database() {
        let progress = Progress {
            prefixes: vec![b"u:"[..].into()],
            position: b"p"[..].into(),
            slots: 1,
            complete_at: 2,
        };
        let record = b"F\x03\0\0\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x01\0\0\0p\x02\0\0\0u:";
        assert_eq!(encode(3, &progress), record);
        assert_eq!(decode(3, record), Some(progress));
        assert_eq!(decode(4, record), None);
    }
}
