//! A load generator that costs less than the server does, and checks every byte of every reply.
//!
//! Requests and replies are templates of bytes, so it speaks RESP and memcached's protocol alike.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::ops::Range;

use guard_testkit::PATIENCE;

/// Stands for an id of as many digits. Each one in a request takes the operation's next id.
pub const ID: &str = "##########";
/// In a reply, captures up to the byte that follows it. In a later request, repeats that.
pub const TOKEN: &str = "\x01";
/// A second capture, for the length that RESP puts before a token.
const TOKEN_LENGTH: &str = "\x02";

pub fn bulk(text: &str) -> String {
    match text {
        TOKEN => format!("${TOKEN_LENGTH}\r\n{TOKEN}\r\n"),
        _ => format!("${}\r\n{text}\r\n", text.len()),
    }
}

/// A reply of Guard's: a status, and a value or a token.
pub fn status(status: &str, text: &str) -> String {
    format!("*2\r\n+{status}\r\n{}", bulk(text))
}

/// A command: a RESP array of the space-separated words.
pub fn array(words: &str) -> String {
    let items: Vec<_> = words.split(' ').map(bulk).collect();
    format!("*{}\r\n{}", items.len(), items.concat())
}

#[derive(Clone)]
enum Piece {
    Bytes(Vec<u8>),
    Id,
    Capture(usize),
}

fn compile(mut template: &str) -> Vec<Piece> {
    let marks = [
        (ID, Piece::Id),
        (TOKEN, Piece::Capture(0)),
        (TOKEN_LENGTH, Piece::Capture(1)),
    ];
    let mut pieces = Vec::new();
    while let Some(at) = template.find(['#', '\x01', '\x02']) {
        let (bytes, rest) = template.split_at(at);
        let (mark, piece) = marks
            .iter()
            .find(|(mark, _)| rest.starts_with(mark))
            .expect("a mark");
        pieces.extend([Piece::Bytes(bytes.into()), piece.clone()]);
        template = &rest[mark.len()..];
    }
    pieces.push(Piece::Bytes(template.into()));
    pieces
}

/// One or more round trips about the same ids.
#[derive(Clone, Default)]
pub struct Operation {
    steps: Vec<(Vec<Piece>, Vec<Piece>)>,
    ids: usize,
}

impl Operation {
    pub fn new(request: &str, reply: &str) -> Self {
        Self::default().then(request, reply)
    }

    pub fn then(mut self, request: &str, reply: &str) -> Self {
        self.ids = self.ids.max(request.matches(ID).count());
        self.steps.push((compile(request), compile(reply)));
        self
    }
}

/// How many connections send at once, and how many commands each.
#[derive(Clone, Copy)]
pub struct Pace {
    pub connections: usize,
    pub depth: usize,
}

impl Pace {
    pub const PIPELINED: Self = Self {
        connections: 8,
        depth: 32,
    };
    pub const UNPIPELINED: Self = Self {
        connections: 32,
        depth: 1,
    };
}

pub struct Generator {
    lanes: Vec<Lane>,
}

struct Lane {
    stream: BufReader<TcpStream>,
    out: Vec<u8>,
    calls: Vec<Call>,
    /// How many of the calls are under way.
    active: usize,
}

#[derive(Clone, Default)]
struct Call {
    ids: Vec<u64>,
    captures: [Vec<u8>; 2],
}

impl Generator {
    pub fn connect(port: u16, pace: Pace) -> Self {
        let lane = |_| {
            let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect("connect");
            stream.set_nodelay(true).expect("set TCP_NODELAY");
            stream
                .set_read_timeout(Some(PATIENCE))
                .expect("set a timeout");
            Lane {
                stream: BufReader::with_capacity(1 << 18, stream),
                out: Vec::new(),
                calls: vec![Call::default(); pace.depth],
                active: 0,
            }
        };
        Self {
            lanes: (0..pace.connections).map(lane).collect(),
        }
    }

    /// Runs the operation once for each of the ids.
    pub fn sweep(&mut self, operation: &Operation, mut ids: Range<u64>) {
        while self.wave(operation, &mut ids) > 0 {}
    }

    /// Fills every connection's pipeline once, as far as the ids go, and counts the operations.
    pub fn wave(&mut self, operation: &Operation, ids: &mut dyn Iterator<Item = u64>) -> usize {
        for lane in &mut self.lanes {
            lane.active = 0;
            for call in &mut lane.calls {
                call.ids.clear();
                call.ids.extend(ids.take(operation.ids));
                lane.active += usize::from(call.ids.len() == operation.ids);
            }
        }
        for (request, reply) in &operation.steps {
            self.lanes.iter_mut().for_each(|lane| lane.send(request));
            self.lanes.iter_mut().for_each(|lane| lane.receive(reply));
        }
        self.lanes.iter().map(|lane| lane.active).sum()
    }
}

impl Lane {
    fn send(&mut self, request: &[Piece]) {
        self.out.clear();
        for call in &self.calls[..self.active] {
            let mut ids = call.ids.iter();
            for piece in request {
                match piece {
                    Piece::Bytes(bytes) => self.out.extend(bytes),
                    Piece::Id => self.out.extend(digits(*ids.next().expect("an id"))),
                    Piece::Capture(which) => self.out.extend(&call.captures[*which]),
                }
            }
        }
        self.stream.get_mut().write_all(&self.out).expect("send");
    }

    fn receive(&mut self, reply: &[Piece]) {
        for call in &mut self.calls[..self.active] {
            let mut capturing: Option<usize> = None;
            for piece in reply {
                match (piece, capturing.take()) {
                    (Piece::Bytes(bytes), None) => expect(&mut self.stream, bytes),
                    (Piece::Bytes(bytes), Some(which)) => {
                        let capture = &mut call.captures[which];
                        capture.clear();
                        self.stream.read_until(bytes[0], capture).expect("receive");
                        capture.pop();
                        expect(&mut self.stream, &bytes[1..]);
                    }
                    (Piece::Capture(which), _) => capturing = Some(*which),
                    (Piece::Id, _) => panic!("a reply cannot name an id"),
                }
            }
        }
    }
}

fn expect(stream: &mut impl BufRead, mut wanted: &[u8]) {
    while !wanted.is_empty() {
        let got = stream.fill_buf().expect("receive");
        let length = got.len().min(wanted.len());
        let start = |bytes: &[u8]| bytes[..bytes.len().min(120)].escape_ascii().to_string();
        let agrees = length > 0 && got[..length] == wanted[..length];
        assert!(agrees, "expected {}, got {}", start(wanted), start(got));
        stream.consume(length);
        wanted = &wanted[length..];
    }
}

fn digits(mut id: u64) -> [u8; ID.len()] {
    let mut digits = [0; ID.len()];
    for digit in digits.iter_mut().rev() {
        *digit = b'0' + (id % 10) as u8;
        id /= 10;
    }
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "expected $1")]
    fn a_miss_is_never_counted_as_a_hit() {
        expect(&mut &b"$-1\r\n"[..], bulk("v").as_bytes());
    }
}
