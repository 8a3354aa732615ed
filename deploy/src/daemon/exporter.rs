//! Serves the metrics and the health probes by HTTP. It asks the daemon as any command does, so a
//! slow client cannot hold up the lease, and a daemon that hangs fails its probes.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::net::{Shutdown, shutdown};

use crate::control::{Client, Overview, Request};
use crate::metrics;

/// Each serves one client at a time.
const THREADS: usize = 4;
const CLIENT_PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: usize = 8192;
/// However many ask, the daemon is asked once in this time.
const FRESH_FOR: Duration = Duration::from_millis(200);

type Latest = Mutex<Option<(Instant, Option<Arc<Overview>>)>>;

pub struct Exporter {
    pub address: SocketAddr,
    listener: Arc<TcpListener>,
}

impl Exporter {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let listener = TcpListener::bind(address);
        let listener =
            Arc::new(listener.with_context(|| format!("cannot serve metrics on {address}"))?);
        let latest = Arc::new(Latest::default());
        for _ in 0..THREADS {
            let (listener, latest) = (listener.clone(), latest.clone());
            thread::Builder::new().spawn(move || listen(&listener, &latest))?;
        }
        Ok(Self { address, listener })
    }
}

impl Drop for Exporter {
    /// This frees the port, and ends the threads.
    fn drop(&mut self) {
        let _ = shutdown(&*self.listener, Shutdown::Read);
    }
}

fn listen(listener: &TcpListener, latest: &Latest) {
    loop {
        match listener.accept() {
            Ok((stream, _)) => drop(serve(stream, latest)),
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(_) => thread::sleep(FRESH_FOR),
        }
    }
}

fn serve(mut stream: TcpStream, latest: &Latest) -> io::Result<()> {
    let plain = |status, text: &str| (status, "text/plain", format!("{text}\n"));
    let request = read_request(&mut stream)?;
    let (method, path) = request.as_ref().map_or(("", ""), |(method, path)| (method, path));
    let (status, kind, body) = match (method, path.split('?').next().unwrap_or(path)) {
        ("", _) => plain("400 Bad Request", "that is not HTTP, or is too long"),
        ("GET" | "HEAD", path @ ("/metrics" | "/healthz" | "/readyz")) => match overview(latest) {
            None => plain("503 Service Unavailable", "the daemon does not answer"),
            Some(overview) if path == "/metrics" => {
                ("200 OK", metrics::CONTENT_TYPE, metrics::text(&overview))
            }
            Some(overview) if path == "/readyz" && !overview.is_current => {
                plain("503 Service Unavailable", "the daemon is catching up")
            }
            Some(_) => plain("200 OK", "ok"),
        },
        ("GET" | "HEAD", _) => plain("404 Not Found", "there are /metrics, /healthz and /readyz"),
        _ => plain("501 Not Implemented", "there are GET and HEAD"),
    };
    let (length, body) = (body.len(), if method == "HEAD" { "" } else { &body });
    let fields = format!("Content-Type: {kind}\r\nContent-Length: {length}\r\nConnection: close");
    stream.set_write_timeout(Some(CLIENT_PATIENCE))?;
    stream.write_all(format!("HTTP/1.1 {status}\r\n{fields}\r\n\r\n{body}").as_bytes())
}

/// The method and the path.
fn read_request(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let (mut buffer, mut filled, began) = ([0; LONGEST_REQUEST], 0, Instant::now());
    loop {
        // With no time left this fails.
        stream.set_read_timeout(Some(CLIENT_PATIENCE.saturating_sub(began.elapsed())))?;
        let read = stream.read(&mut buffer[filled..])?;
        filled += read;
        let mut fields = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut fields);
        match request.parse(&buffer[..filled]) {
            Ok(httparse::Status::Complete(_)) => {
                return Ok(request.method.map(String::from).zip(request.path.map(String::from)));
            }
            Ok(httparse::Status::Partial) if read > 0 && filled < buffer.len() => {}
            _ => return Ok(None),
        }
    }
}

fn overview(latest: &Latest) -> Option<Arc<Overview>> {
    let mut latest = latest.lock().unwrap_or_else(PoisonError::into_inner);
    latest.take_if(|(asked, _)| asked.elapsed() > FRESH_FOR);
    let ask = || Client::connect().ok()??.call(Request::Overview { watches: false }).ok();
    let ask = || {
        let answer = ask().map(Arc::new);
        (Instant::now(), answer)
    };
    latest.get_or_insert_with(ask).1.clone()
}
