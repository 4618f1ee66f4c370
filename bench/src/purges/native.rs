//! Purges made of native commands, in as few round trips as they allow.

use guard_testkit::{Connection, Reply};
use redis::{Cmd, cmd};

/// Large enough that round trips do not matter, and small enough for pauses of about 1 ms.
const PAGE: usize = 1_000;

/// One round trip, during which no other client is heard. `unpack` takes under 8,000 values.
pub const PURGE_SET: &str = "
    local keys = redis.call('SMEMBERS', KEYS[1])
    for first = 1, #keys, 5000 do
        redis.call('UNLINK', unpack(keys, first, math.min(first + 4999, #keys)))
    end
    redis.call('UNLINK', KEYS[1])
    return redis.status_reply('OK')";

pub fn scan_prefix(client: &mut Connection, prefix: &str) {
    let pattern = format!("{prefix}*");
    let page = |cursor| cmd("SCAN").arg(cursor).arg("MATCH").arg(&pattern).take();
    unlink_pages(client, Vec::new(), page, None);
}

/// The set is renamed first, so that a key which joins the tag meanwhile is not forgotten.
pub fn scan_set(client: &mut Connection, tag: &str) {
    let doomed = format!("purging:{tag}");
    let rename = cmd("RENAME").arg(tag).arg(&doomed).take();
    let page = |cursor| cmd("SSCAN").arg(&doomed).arg(cursor).take();
    unlink_pages(client, vec![rename], page, Some(&doomed));
}

/// Each round trip unlinks one page and asks for the next. The first also sends `pending`, and
/// the last also unlinks `last_key`.
fn unlink_pages(
    client: &mut Connection,
    mut pending: Vec<Cmd>,
    page: impl Fn(u64) -> Cmd,
    last_key: Option<&str>,
) {
    let mut cursor = 0;
    loop {
        pending.push(page(cursor).arg("COUNT").arg(PAGE).take());
        let replies = client.pipeline(pending.drain(..));
        let found = replies.last().expect("a page");
        cursor = found[0].int() as u64;
        let keys = found[1].items().iter().map(Reply::bytes);
        let last_key = last_key.filter(|_| cursor == 0).map(str::as_bytes);
        let keys: Vec<_> = keys.chain(last_key).collect();
        if !keys.is_empty() {
            pending.push(cmd("UNLINK").arg(keys).take());
        }
        if cursor == 0 {
            client.pipeline(pending);
            return;
        }
    }
}
