//! A plain connection: no retries, no redirects, and sending apart from reading.

use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::time::Duration;

use redis::{Cmd, Parser, RedisResult, Value};

use crate::{PATIENCE, Reply, protocol};

/// Something to send: a line of words, an array or `Vec` of arguments, or a [`redis::Cmd`].
///
/// A line is split at white space and has no quoting, except that `""` is an empty argument.
pub trait Command {
    fn pack(&self) -> Vec<u8>;
}

impl Command for str {
    fn pack(&self) -> Vec<u8> {
        let words = self
            .split_whitespace()
            .map(|word| if word == r#""""# { "" } else { word });
        words.collect::<Vec<_>>().pack()
    }
}

impl Command for String {
    fn pack(&self) -> Vec<u8> {
        self.as_str().pack()
    }
}

impl<T: AsRef<[u8]>> Command for [T] {
    fn pack(&self) -> Vec<u8> {
        let mut command = Cmd::new();
        for argument in self {
            command.arg(argument.as_ref());
        }
        command.pack()
    }
}

impl<T: AsRef<[u8]>, const N: usize> Command for [T; N] {
    fn pack(&self) -> Vec<u8> {
        self.as_slice().pack()
    }
}

impl<T: AsRef<[u8]>> Command for Vec<T> {
    fn pack(&self) -> Vec<u8> {
        self.as_slice().pack()
    }
}

impl Command for Cmd {
    fn pack(&self) -> Vec<u8> {
        self.get_packed_command()
    }
}

impl<T: Command + ?Sized> Command for &T {
    fn pack(&self) -> Vec<u8> {
        (**self).pack()
    }
}

/// A connection to one server. An error reply is a [`Reply`]; a broken connection is a panic,
/// except in the `try_` methods. Dropping it closes it.
pub struct Connection {
    stream: TcpStream,
    parser: Parser,
}

impl Connection {
    /// Connects to a loopback port in the protocol under test.
    pub fn open(port: u16) -> RedisResult<Self> {
        let mut connection = Self::open_resp2(port)?;
        if protocol() == 3 {
            let hello = connection.try_run("HELLO 3")?;
            assert!(!hello.is_error(), "HELLO 3: {hello}");
        }
        Ok(connection)
    }

    /// Connects and sends nothing, not even `HELLO`.
    pub fn open_resp2(port: u16) -> RedisResult<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self {
            stream,
            parser: Parser::new(),
        })
    }

    /// Sends a command and reads its reply.
    #[track_caller]
    pub fn run(&mut self, command: impl Command) -> Reply {
        self.send(command);
        self.read()
    }

    /// Runs a command that must reply `OK`.
    #[track_caller]
    pub fn ok(&mut self, command: impl Command) {
        assert_eq!(self.run(command), "OK");
    }

    /// Sends a command, and leaves its reply to [`read`](Self::read).
    #[track_caller]
    pub fn send(&mut self, command: impl Command) {
        self.stream
            .write_all(&command.pack())
            .expect("send a command");
    }

    /// Reads the next reply or push.
    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.read_value().expect("read a reply").into()
    }

    /// Sends the commands together, and reads all their replies.
    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item = impl Command>) -> Vec<Reply> {
        self.try_pipeline(commands).expect("run a pipeline")
    }

    pub fn try_pipeline(
        &mut self,
        commands: impl IntoIterator<Item = impl Command>,
    ) -> RedisResult<Vec<Reply>> {
        let packed: Vec<_> = commands.into_iter().map(|command| command.pack()).collect();
        self.stream.write_all(&packed.concat())?;
        packed.iter().map(|_| self.try_read()).collect()
    }

    pub fn try_run(&mut self, command: impl Command) -> RedisResult<Reply> {
        self.stream.write_all(&command.pack())?;
        self.try_read()
    }

    pub fn try_read(&mut self) -> RedisResult<Reply> {
        self.read_value().map(Reply::from)
    }

    /// Reads the next reply with its exact RESP types.
    pub fn read_value(&mut self) -> RedisResult<Value> {
        self.parser.parse_value(&self.stream)
    }

    /// How long a read may take; [`PATIENCE`] at first.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.stream
            .set_read_timeout(Some(timeout))
            .expect("set a timeout");
    }

    /// A field of `INFO`, from any section.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> Option<String> {
        self.run("INFO everything").info(field)
    }
}

impl Drop for Connection {
    /// A process that another test is starting shares the socket for a moment, and would keep it open.
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
