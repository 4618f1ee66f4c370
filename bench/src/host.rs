//! The servers under test.

use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use guard_testkit::{Builder, Connection, Port, Server, wait_until};

use crate::in_repository;
use crate::system::{Owned, cpu_time};

pub trait Host {
    fn port(&self) -> u16;
    fn pid(&self) -> u32;
}

impl Host for Server {
    fn port(&self) -> u16 {
        Server::port(self)
    }

    fn pid(&self) -> u32 {
        Server::pid(self)
    }
}

/// For a server that has the module of `bench/probe` beside Guard.
pub fn with_probe() -> Builder {
    let probe = in_repository("target/release/libguard_probe.so");
    Server::builder().config(format!("loadmodule {probe:?}"))
}

/// The longest pause of such a server since the last call, in ms.
pub fn take_pause(client: &mut Connection) -> f64 {
    client.run("PROBE.PAUSE").int() as f64 / 1e3
}

/// Until the server has spent under 2% of a stretch that holds one of its periodic ticks.
pub fn wait_until_idle(server: &Server) {
    const STRETCH: Duration = Duration::from_millis(110);
    wait_until("the server to be idle", || {
        let before = cpu_time(server.pid());
        sleep(STRETCH);
        cpu_time(server.pid()) - before < STRETCH / 50
    });
}

/// Whether the server has `SET … IFEQ`.
pub fn has_ifeq(server: &Server) -> bool {
    server.version() >= (8, 4)
}

pub struct Memcached {
    process: Owned,
    port: Port,
}

impl Memcached {
    pub fn start() -> Self {
        let port = Port::reserve();
        let options = format!(
            "-l 127.0.0.1 -p {} -u nobody -m 4096 -I 2m -c 8192",
            port.number()
        );
        let process = Owned::spawn(Command::new("memcached").args(options.split(' ')));
        wait_until("memcached to start", || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).is_ok()
        });
        Self { process, port }
    }
}

impl Host for Memcached {
    fn port(&self) -> u16 {
        self.port.number()
    }

    fn pid(&self) -> u32 {
        self.process.0.id()
    }
}
