//! Passwords, TLS, and servers that will not do.

use guard_client::{Client, Error, Gate, LocalTier, Purge, Target};
use guard_testkit::{Builder, Cluster, Port, Sentinels, Server, wait_until};

use crate::gate::ids;
use crate::support::*;

const APP_USER: &str = "user app on >s3cret ~* &* +@all";

async fn try_connect(target: Target) -> Result<Client, Error> {
    builder_of(target).connect().await
}

async fn expect_caching(target: Target) {
    let (client, origin) = (try_connect(target).await.unwrap(), Origin::new(1));
    for key in keys(10).iter().cycle().take(20) {
        origin.expect(&client, key, 1).await;
    }
    assert_eq!(origin.loads(), 10);
}

/// A server's settings for mutual TLS, and a function that gives a target the other half.
fn tls() -> (Builder, impl Fn(Target) -> Target) {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());
    let builder = Server::builder()
        .file("cert.pem", certificate.clone())
        .file("key.pem", key.clone())
        .config("tls-cert-file cert.pem\ntls-key-file key.pem\ntls-ca-cert-file cert.pem");
    let trust = move |target: Target| {
        let target = target.ca_certificate(certificate.clone());
        target.client_certificate(certificate.clone(), key.clone())
    };
    (builder, trust)
}

fn listen_with_tls(server: &Server) -> (Port, Target) {
    let port = Port::reserve();
    server.ok(format!("CONFIG SET tls-port {}", port.number()));
    let target = Target::new(format!("rediss://127.0.0.1:{}", port.number()));
    (port, target.unwrap())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_password_and_a_database_come_from_the_url_or_beside_it() {
    let server = Server::start();
    let mut control = server.connect();
    control.ok("CONFIG SET requirepass p@ss");
    expect_caching(Target::new(format!("redis://:p%40ss@{}/1", server.address())).unwrap()).await;
    expect_caching(target(&server).password("p@ss").database(2)).await;
    assert!(control.info("db0").is_none() && control.info("db2").is_some());
    assert!(!try_connect(target(&server)).await.unwrap_err().is_outage());
}

#[tokio::test(flavor = "multi_thread")]
async fn no_error_or_debug_output_shows_a_password() {
    let server = Server::with_config(APP_USER);
    let address = server.address();
    let wrong = Target::new(format!("redis://app:hunter2@{address}")).unwrap();
    let sentinel = Target::sentinel([format!("redis://:hunter2@{address}")], "x").unwrap();
    let right = target(&server).username("app").password("s3cret");
    let mut shown = vec![
        format!("{:?}", Client::builder(wrong.clone())),
        format!("{:?}", sentinel.clone().password("hunter2")),
        format!("{:?}", right.primaries().await.unwrap()),
        format!(
            "{:?}",
            Gate::new(right.clone(), "k:", 1).begin().await.unwrap()
        ),
        format!("{:?}", try_connect(right).await.unwrap()),
    ];
    for error in [
        try_connect(wrong).await.unwrap_err(),
        try_connect(sentinel).await.unwrap_err(),
        Target::new("redis://app:hunter2@host:port").unwrap_err(),
        Target::new("redis://host/?protocol=hunter2").unwrap_err(),
    ] {
        shown.push(format!("{error} {error:?}"));
    }
    for text in shown {
        assert!(
            !text.contains("hunter2") && !text.contains("s3cret"),
            "{text}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_documented_permissions_are_enough() {
    let reads = "+guard.get +guard.mget +guard.listen +guard.discard +guard.explain";
    let writes = "+guard.setj +guard.setnull +guard.renew +guard.release +guard.fail +guard.del";
    let server = Server::start();
    server.ok(format!("ACL SETUSER app on >s3cret ~k:* {reads} {writes}"));
    let target = target(&server).username("app").password("s3cret");
    expect_caching(target.clone()).await;
    let denied = server.run("ACL LOG").to_string();
    assert!(!denied.contains("app"), "{denied}");

    server.ok("ACL SETUSER app +guard.purge +client|tracking +client|caching");
    let client = connect(builder_of(target.clone()).local_tier(LocalTier::new(1 << 20))).await;
    client.purge(Purge::prefix("k:")).await.unwrap();
    let origin = Origin::held(2);
    let reads = origin.spawn_herd(&client, "k:1", 2);
    server.wait_for("guard_waiters", 1);
    origin.release();
    expect_all(reads, 2).await;

    // A user from before these were needed is told at once.
    for command in ["client|caching", "guard.listen"] {
        server.ok(format!("ACL SETUSER app -{command}"));
        let builder = builder_of(target.clone()).local_tier(LocalTier::new(1 << 20));
        let error = builder.connect().await.unwrap_err().to_string();
        assert!(error.to_lowercase().contains(command), "{error}");
        server.ok(format!("ACL SETUSER app +{command}"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_works_with_the_right_certificates_only() {
    let (builder, trust) = tls();
    let server = builder.start();
    let (_port, target) = listen_with_tls(&server);
    expect_caching(trust(target.clone())).await;
    let (_, trust_another) = tls();
    assert!(try_connect(trust_another(target.clone())).await.is_err());
    assert!(try_connect(target).await.is_err());

    let error = try_connect(trust(crate::support::target(&server)))
        .await
        .unwrap_err();
    assert!(error.to_string().contains("rediss://"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_and_a_login_reach_every_node_of_a_cluster() {
    let (builder, trust) = tls();
    let mut cluster = Cluster::start_with(&builder.config(APP_USER), false);
    let listeners: Vec<_> = cluster.nodes.iter().map(listen_with_tls).collect();
    for node in &mut cluster.nodes {
        // Redis 7.0 chooses the port that it announces only when it starts.
        node.ok("CONFIG SET tls-cluster yes");
        node.ok("CONFIG REWRITE");
        node.restart();
    }
    cluster.wait_for_owner(0, 0);
    let target = trust(listeners[0].1.clone())
        .username("app")
        .password("s3cret");
    let is_listed = |nodes: &[guard_client::Node], port: &Port| {
        let suffix = format!(":{}", port.number());
        nodes.iter().any(|node| node.address().ends_with(&suffix))
    };
    wait_until("the TLS ports to be known", || {
        let nodes = block_on(target.nodes()).unwrap_or_default();
        nodes.len() == 3 && listeners.iter().all(|(port, _)| is_listed(&nodes, port))
    });
    Gate::new(target.clone(), "k:", 10)
        .rebuild(|| ids(0..10))
        .await
        .unwrap();
    expect_caching(target).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_and_their_primary_have_separate_logins() {
    let set = Sentinels::start_with(&Server::builder().config(APP_USER));
    set.sentinels[0].ok("ACL SETUSER watcher on >other +@all");
    let url = format!("redis://watcher:other@{}", set.sentinels[0].address());
    let target = Target::sentinel([&url], Sentinels::SERVICE).unwrap();
    expect_caching(target.username("app").password("s3cret")).await;

    for (target, advice) in [
        (Target::new(&url), "is a Sentinel"),
        (
            Target::sentinel([&url], "typo"),
            "no primary named \"typo\"",
        ),
        (
            Target::sentinel([set.primary().url()], "x"),
            "not a Sentinel",
        ),
    ] {
        let error = try_connect(target.unwrap()).await.unwrap_err();
        assert!(error.to_string().contains(advice), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_without_the_module_gives_a_message_that_says_what_to_do() {
    let mut server = Server::start();
    let (client, origin) = (client(&server).await, Origin::new(1));
    server.restart_without_module();
    let error = builder(&server).connect().await.unwrap_err().to_string();
    assert!(
        error.contains("loadmodule") && error.contains("managed"),
        "{error}"
    );
    let error = Gate::new(target(&server), "k:", 1)
        .begin()
        .await
        .unwrap_err();
    assert!(matches!(error, Error::NoModule { .. }), "{error}");

    wait_until("a running client to find out", || {
        matches!(
            block_on(origin.get(&client, "k")),
            Err(Error::NoModule { .. })
        )
    });
}
