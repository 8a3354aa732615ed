//! One connection on Linux's TCP, which checks every answer.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddrV4, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::net::{self, AddressFamily, SocketType, sockopt};

use super::link::SERVICE;

pub const PATIENCE: Duration = Duration::from_secs(5);

/// A request, and the body that answers it.
#[derive(Debug, Clone)]
pub struct Page {
    pub target: String,
    pub body: String,
    pub closes: bool,
}

impl Page {
    pub fn connection_header(&self) -> Option<&'static str> {
        self.closes.then_some("Connection: close")
    }
}

pub struct Connection {
    pub stream: TcpStream,
    received: Vec<u8>,
}

impl Connection {
    pub fn open(from: Option<SocketAddrV4>) -> Result<Self> {
        let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
        from.map(|from| net::bind(&socket, &from)).transpose()?;
        for timeout in [sockopt::Timeout::Send, sockopt::Timeout::Recv] {
            sockopt::set_socket_timeout(&socket, timeout, Some(PATIENCE))?;
        }
        // With a timeout even an ignored SIGCHLD can interrupt it.
        rustix::io::retry_on_intr(|| net::connect(&socket, &SERVICE)).context("cannot connect")?;
        Ok(Self { stream: socket.into(), received: Vec::new() })
    }

    pub fn ask(&mut self, page: &Page) -> Result<()> {
        let header = page.connection_header().map(|line| format!("{line}\r\n")).unwrap_or_default();
        let request =
            format!("GET {} HTTP/1.1\r\nHost: {}\r\n{header}\r\n", page.target, SERVICE.ip());
        Ok(self.stream.write_all(request.as_bytes())?)
    }

    /// The answer's length with its header, or `None` if reading would block or has timed out.
    pub fn answer(&mut self, page: &Page) -> Result<Option<usize>> {
        loop {
            let mut buffer = [0; 1024];
            match self.stream.read(&mut buffer) {
                Ok(0) => bail!("the server has closed a connection"),
                Ok(length) => self.received.extend(&buffer[..length]),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Err(error) => return Err(error).context("cannot read an answer"),
            }
            let text = String::from_utf8_lossy(&self.received);
            let Some((head, body)) = text.split_once("\r\n\r\n") else { continue };
            let is_right = head.starts_with("HTTP/1.1 200 ") && page.body.starts_with(body);
            ensure!(is_right, "a wrong answer for {}: {text:?}", page.target);
            if body == page.body {
                return Ok(Some(std::mem::take(&mut self.received).len()));
            }
        }
    }

    pub fn fetch(&mut self, page: &Page) -> Result<usize> {
        self.ask(page)?;
        self.answer(page)?.context("the server does not answer")
    }
}
