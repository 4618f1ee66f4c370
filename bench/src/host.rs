//! The servers under test.

use std::net::{Ipv4Addr, TcpStream};
use std::process::Command;

use guard_testkit::{Builder, Port, Server, wait_until};

use crate::in_repository;
use crate::system::Owned;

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
