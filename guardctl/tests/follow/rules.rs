//! Rules as people write them.

use guard_testkit::Server;
use tempfile::NamedTempFile;

use crate::scene::*;
use crate::support::ctl;

fn file(bytes: &[u8]) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

#[test]
fn a_slip_in_a_rule_is_refused_with_its_cause() {
    let server = Server::start();
    let follow = |words: &str| ctl(&server, &format!("follow --database sqlite:unused {words}"));
    for (words, cause) in [
        ("", "there are no rules"),
        ("--key user:{id}", "has no table"),
        ("--key users={id}", "starts with its prefix"),
        ("--key users=user:*", "names no column"),
        ("--tag users=user:{id", "is not closed"),
        ("--key users=user:{id} --name Shop", "a-z"),
        ("--key users=user:{id}", "postgres:// or mysql://"),
    ] {
        follow(words).run().exits(2).says(cause);
    }
    for (text, cause) in [
        ("# nothing\n", "it has no rules"),
        ("keys = ['user:{id}']", "stands under no table"),
        (
            "[users]\n[orders]\nkeys = 'o:{id}'",
            "[users] has no keys or tags",
        ),
        ("[users]\nkyes = ['user:{id}']", "the setting kyes"),
        ("[users]\r\nkeys = [“user:{id}”]", "line 2"),
        ("[users]\nkeys = [1]", "must be text"),
    ] {
        follow("")
            .opt("--rules", file(text.as_bytes()).path())
            .run()
            .exits(2)
            .says(cause);
    }
}

#[test]
#[ignore = "needs scripts/with-databases"]
fn a_file_gives_the_same_rules_as_arguments_however_it_was_saved() {
    let mut scene = Scene::new(Kind::Postgres, USERS);
    drop(scene.follow("--tag public.users=équipe:{team} --key public.users=user:{id}"));
    let text =
        "\u{feff}# shop\r\n[public.users]\r\nkeys = ['user:{id}']\r\ntags = \"équipe:{team}\"";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, id) in [text.as_bytes(), &utf16].into_iter().zip(1..) {
        let rules = file(bytes);
        let follower = up_to_date(
            scene
                .ctl("--unbounded-slot")
                .opt("--rules", rules.path())
                .spawn(),
        );
        scene.invalidates(
            &format!("INSERT INTO users (id) VALUES ({id})"),
            &format!("user:{id}"),
            "user:9",
        );
        follower.terminate().hides("purged");
    }
}
