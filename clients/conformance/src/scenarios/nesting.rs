//! A loader reads the cache.

use super::prelude::*;
use crate::servers::Monitor;

scenarios! {
    pages_that_fill_the_budget_still_get_their_parts on STANDALONE;
    each_read_says_how_many_loaders_it_is_inside on STANDALONE;
    a_loader_may_wait_for_anothers_load on STANDALONE;
    a_loader_skips_the_local_tier on STANDALONE, if "local_tier";
}

fn pages_that_fill_the_budget_still_get_their_parts(stage: &mut Stage) {
    let (client, pages, parts) = (stage.open(), Origin::at(1).held(), Origin::at(2));
    stage.policy("MAXLOADS 4");
    let calls = client.get_each(&keys(12), &pages);
    stage.wait_for_waiters(8);
    for (n, page) in pages.wait_for_loads(4).iter().enumerate() {
        let (client, part) = (client.inside(page), format!("part{n}"));
        client.get(&part, &parts).gives(2);
        let batch = [format!("{part}a"), format!("{part}b")];
        (client.get_many(&batch, &parts)).expect(Outcome::all_at(&batch, 2));
    }
    pages.release();
    all_give(&calls, 1);
}

fn each_read_says_how_many_loaders_it_is_inside(stage: &mut Stage) {
    let (client, origin) = (stage.open(), Origin::at(1).held());
    let mut monitor = Monitor::of(&stage.servers.all()[0]);
    let page = client.get("page", &origin);
    let list = (client.inside(&origin.wait_for_loads(1)[0])).get_many(&["list"], &origin);
    let row = (client.inside(&origin.wait_for_loads(2)[1])).get("row", &origin);
    origin.wait_for_loads(3);
    client.get("beside", &Origin::at(1)).gives(1);
    origin.release();
    all_give(&[row, page], 1);
    list.expect(Outcome::all_at(&["list"], 1));
    client.get("after", &origin).gives(1);

    let commands: Vec<_> = (monitor.commands().iter().map(|line| line.to_lowercase())).collect();
    for (key, depth) in [
        ("page", 0),
        ("list", 1),
        ("row", 2),
        ("beside", 0),
        ("after", 0),
    ] {
        let full_key = stage.full(key).to_lowercase();
        let is_read = |line: &&String| line.contains("get ") && line.contains(&full_key);
        let read = commands.iter().find(is_read).expect("a read of each key");
        let sent = read.split(' ').skip_while(|word| *word != "depth").nth(1);
        assert!(
            sent.unwrap_or("0") == depth.to_string(),
            "expected DEPTH {depth} in: {read}"
        );
    }
}

fn a_loader_may_wait_for_anothers_load(stage: &mut Stage) {
    let (client, pages, parts) = (stage.open(), Origin::at(1).held(), Origin::at(2).held());
    let part = client.get("part", &parts);
    parts.wait_for_loads(1);
    let page = client.get("page", &pages);
    let nested = (client.inside(&pages.wait_for_loads(1)[0])).get("part", &parts);
    stage.wait_for_waiters(1);
    parts.release();
    all_give(&[part, nested], 2);
    pages.release();
    page.gives(1);
    parts.expect_loads(1);
}

fn a_loader_skips_the_local_tier(stage: &mut Stage) {
    let (client, pages) = (super::local_tier::open(stage), Origin::at(1).held());
    super::local_tier::copy(stage, &client, "part", &Origin::at(2));
    let _ = client.get("page", &pages);
    let loader = client.inside(&pages.wait_for_loads(1)[0]);
    let hits = stage.servers.total("guard_hit");
    loader.get("part", &Origin::at(0)).gives(2);
    (loader.get_many(&["part"], &Origin::at(0))).expect(Outcome::all_at(&["part"], 2));
    stage.expect("guard_hit", hits + 2);
}
