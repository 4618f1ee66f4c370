//! Ports that parallel tests cannot take from each other.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};

use socket2::{Domain, Socket, Type};

/// Below the ports that the kernel gives to outgoing connections.
const PORTS: Range<u32> = 20_000..32_000;

/// A loopback TCP port, reserved until this is dropped. By itself, nothing listens on it.
///
/// The reservation is the UDP port of the same number. That holds across processes and while a
/// server restarts, and it ends with the test process.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        // Always moving on keeps one test's lingering clients away from the next test's server.
        static TURN: AtomicU32 = AtomicU32::new(0);
        let first = std::process::id().wrapping_mul(997);
        let next = |_| {
            let turn = first.wrapping_add(TURN.fetch_add(1, Ordering::Relaxed));
            (PORTS.start + turn % (PORTS.end - PORTS.start)) as u16
        };
        PORTS
            .map(next)
            .find_map(Self::try_reserve)
            .expect("a free loopback port")
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
        let _reservation = UdpSocket::bind(address).ok()?;
        // The probe never listens, so a copy in another thread's forked child blocks nobody.
        let probe = Socket::new(Domain::IPV4, Type::STREAM, None).ok()?;
        probe.set_reuse_address(true).ok()?;
        probe.bind(&address.into()).ok()?;
        Some(Self {
            number,
            _reservation,
        })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}
