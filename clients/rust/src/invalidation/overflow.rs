//! Pending invalidations past the memory limit, in fixed space.
//!
//! Their keys are gone, but a Bloom filter knows them again. So a sweep scans the primaries and
//! deletes the entries that it matches. A false match costs one reload.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use futures_util::future::try_join_all;
use redis::cmd;

use crate::Result;
use crate::net::{Router, Session};
use crate::reply::{Fields, GateInfo};

const BYTES: usize = 1 << 20;
const PROBES: u8 = 3;

#[derive(Clone)]
pub(super) struct Overflow {
    pub inserted: u64,
    bits: Vec<u8>,
    hasher: RandomState,
    common_prefix: Vec<u8>,
}

impl Overflow {
    pub fn new(first_key: &[u8]) -> Self {
        log::warn!("pending invalidations are at their memory limit; a sweep will find the rest");
        Self {
            inserted: 0,
            bits: vec![0; BYTES],
            hasher: RandomState::new(),
            common_prefix: first_key.to_vec(),
        }
    }

    pub fn insert(&mut self, key: &[u8]) {
        self.inserted += 1;
        let common = self
            .common_prefix
            .iter()
            .zip(key)
            .take_while(|(a, b)| a == b);
        self.common_prefix.truncate(common.count());
        for probe in 0..PROBES {
            let (byte, mask) = self.bit(key, probe);
            self.bits[byte] |= mask;
        }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        let mut bits = (0..PROBES).map(|probe| self.bit(key, probe));
        key.starts_with(&self.common_prefix) && bits.all(|(byte, mask)| self.bits[byte] & mask != 0)
    }

    fn bit(&self, key: &[u8], probe: u8) -> (usize, u8) {
        let hash = self.hasher.hash_one((probe, key)) as usize;
        (hash / 8 % BYTES, 1 << (hash % 8))
    }

    pub async fn sweep(&self, router: &Router, primaries: &[Arc<Session>]) -> Result<()> {
        for primary in primaries {
            self.drop_gates(primary).await?;
            let mut cursor = 0_u64;
            loop {
                let mut scan = cmd("SCAN");
                scan.arg(cursor).arg(&["COUNT", "1000", "TYPE", "string"]);
                let (next, keys): (u64, Vec<Vec<u8>>) = primary.query(&scan).await?;
                let matches = keys.iter().filter(|key| self.contains(key));
                try_join_all(matches.map(|key| delete_entry(router, key))).await?;
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(())
    }

    /// A new row has no entry for the scan to find, so its gate would never learn its id.
    async fn drop_gates(&self, primary: &Session) -> Result<()> {
        let gates: Vec<GateInfo> = primary.query(cmd("GUARD.GATE").arg("INFO")).await?;
        for GateInfo { prefix, .. } in gates {
            if prefix.starts_with(&self.common_prefix) || self.common_prefix.starts_with(&prefix) {
                let drop = cmd("GUARD.GATE").arg("DROP").arg(prefix).take();
                primary.query::<()>(&drop).await?;
            }
        }
        Ok(())
    }
}

/// Spares a plain string: on a false match, it could be someone's only copy.
async fn delete_entry(router: &Router, key: &[u8]) -> Result<()> {
    let explained: Fields = router.query(key, cmd("GUARD.EXPLAIN").arg(key)).await?;
    if explained.get::<String>("state")? == "plain" {
        return Ok(());
    }
    router.query(key, cmd("GUARD.DEL").arg(key)).await
}
