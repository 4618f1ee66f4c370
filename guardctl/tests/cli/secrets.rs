//! Passwords work, and are never printed.

use guard_testkit::{Port, Server};

use crate::support::{ctl, ctl_at};

const SECRET: &str = "hunter2";

#[test]
fn a_login_works_from_the_url_or_the_environment_and_a_wrong_one_is_not_shown() {
    let server = Server::with_config(format!("user ops on >{SECRET} ~* +@all"));
    let url = |password| format!("redis://ops:{password}@{}", server.address());
    let login = |password| {
        ctl(&server, "doctor --user ops")
            .env("GUARD_PASSWORD", password)
            .run()
    };
    ctl_at(&url(SECRET), "doctor").run().exits(0).hides(SECRET);
    ctl_at(&url("hunter2x"), "doctor --json")
        .run()
        .exits(3)
        .hides(SECRET);
    login(SECRET).exits(0).hides(SECRET);
    login("hunter2x").exits(3).hides(SECRET);
}

#[test]
fn help_and_usage_errors_show_no_password() {
    let closed = Port::reserve();
    let url = format!("redis://:{SECRET}@127.0.0.1:{}", closed.number());
    let run = |words: &str| {
        ctl_at(&url, words)
            .env("GUARD_PASSWORD", SECRET)
            .env("GUARD_DATABASE_URL", &url)
            .run()
    };
    for words in ["--help", "gate sync --help", "warm -h"] {
        run(words).exits(0).says("GUARD_URL").hides(SECRET);
    }
    for words in [
        url.clone(),
        format!("top {url}"),
        format!("top --every {url}"),
        format!("top --url x{url}"),
    ] {
        run(&words).exits(2).hides(SECRET);
    }
    run("doctor").exits(3).hides(SECRET);
}

#[test]
fn a_failed_source_shows_no_password() {
    let (server, closed) = (Server::start(), Port::reserve());
    let port = closed.number();
    for scheme in ["postgres", "mysql", "oracle"] {
        for rest in [
            format!("127.0.0.1:{port}/db"),
            "127.0.0.1:x".to_owned(),
            format!("127.0.0.1:{port}?sslmode=x"),
        ] {
            let sync = ctl(&server, "gate sync user: --query x")
                .opt("--database", format!("{scheme}://u:{SECRET}@{rest}"));
            sync.run().exits(4).says("--database").hides(SECRET);
        }
    }
    for command in [
        format!("PGPASSWORD={SECRET} true )"),
        format!("true -p{SECRET} )"),
        format!("echo pg://u:{SECRET}@h >&2; false"),
    ] {
        ctl(&server, "gate sync user:")
            .opt("--command", command)
            .run()
            .exits(4)
            .hides(SECRET);
    }
}
