//! Client tracking, on which local copies depend.

use guard_testkit::{Connection, Server};

fn tracking_client(server: &Server) -> Connection {
    let mut client = server.connect();
    client.run("HELLO 3");
    client.ok("CLIENT TRACKING ON");
    client
}

/// The pushes that were on their way when this was called.
fn pushes(client: &mut Connection) -> Vec<String> {
    client.send("PING");
    let replies = std::iter::repeat_with(|| client.read());
    replies
        .take_while(|reply| *reply != "PONG")
        .map(|push| push.to_string())
        .collect()
}

#[test]
fn every_write_invalidates_a_tracked_hit() {
    let server = Server::start();
    for read in ["GUARD.GET k", "GUARD.MGET 1 k", "GUARD.PEEK k"] {
        for write in [
            "GUARD.DEL k",
            "GUARD.SOFTDEL k",
            "GUARD.DISCARD k v",
            "GUARD.SETJ k w",
            "GUARD.SETNULL k",
        ] {
            server.ok("GUARD.SETJ k v STALE 1h");
            let mut client = tracking_client(&server);
            client.run(read);
            server.run(read);
            assert_eq!(pushes(&mut client), [""; 0], "{read}");
            server.run(write);
            assert_eq!(
                pushes(&mut client),
                ["invalidate [k]"],
                "{read}, then {write}"
            );
        }
    }
}
