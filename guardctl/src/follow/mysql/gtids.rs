//! A set of transactions, as in `3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5:7:tag:1-2`.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use anyhow::Result;
use sqlx::types::Uuid;

/// A server, and a tag or nothing.
pub type Source = (Uuid, String);

/// Each source's ranges are in order, and do not touch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gtids(pub BTreeMap<Source, Vec<Range<u64>>>);

impl Gtids {
    pub fn insert(&mut self, source: Source, mut new: Range<u64>) {
        let ranges = self.0.entry(source).or_default();
        let first = ranges.partition_point(|range| range.end < new.start);
        let end = ranges.partition_point(|range| range.start <= new.end);
        for touched in &ranges[first..end] {
            new = new.start.min(touched.start)..new.end.max(touched.end);
        }
        ranges.splice(first..end, [new]);
    }

    pub fn covers(&self, other: &Self) -> bool {
        other.0.iter().all(|(source, theirs)| {
            let ours = self.0.get(source).map_or(&[][..], Vec::as_slice);
            let is_covered = |it: &Range<u64>| {
                ours.iter()
                    .any(|our| our.start <= it.start && it.end <= our.end)
            };
            theirs.iter().all(is_covered)
        })
    }

    pub fn count(&self) -> u64 {
        self.0.values().flatten().map(|it| it.end - it.start).sum()
    }
}

impl FromStr for Gtids {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut set = Self::default();
        for part in text.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let mut words = part.split(':');
            let (server, mut tag) = (words.next().unwrap_or_default().parse()?, "");
            for word in words {
                if !word.starts_with(|c: char| c.is_ascii_digit()) {
                    tag = word;
                    continue;
                }
                let (first, last) = word.split_once('-').unwrap_or((word, word));
                set.insert(
                    (server, tag.to_owned()),
                    first.parse()?..last.parse::<u64>()? + 1,
                );
            }
        }
        Ok(set)
    }
}

impl fmt::Display for Gtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, ((server, tag), ranges)) in self.0.iter().enumerate() {
            write!(f, "{}{server}", if index == 0 { "" } else { "," })?;
            if !tag.is_empty() {
                write!(f, ":{tag}")?;
            }
            (ranges.iter()).try_for_each(|it| write!(f, ":{}-{}", it.start, it.end - 1))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn set(ranges: &str) -> Gtids {
        format!("{A}:{ranges}").parse().unwrap()
    }

    #[test]
    fn ranges_merge_when_a_gap_closes() {
        assert_eq!(set("7:1-5:9:6").to_string(), format!("{A}:1-7:9-9"));
        assert_eq!(set("7:1-5:9:6").count(), 8);
    }

    #[test]
    fn a_tag_is_a_source_of_its_own() {
        let tagged = set("1-5:batch:1-2");
        assert_eq!(tagged.to_string().parse::<Gtids>().unwrap(), tagged);
        assert!(tagged.covers(&set("2-3:batch:2")));
        assert!(!tagged.covers(&set("batch:3")));
        assert!(!set("1-2:4-5").covers(&set("1-5")));
    }
}
