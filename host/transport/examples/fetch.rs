//! Makes an HTTP/1.0 request, and writes the response to stdout, with its header.
//!
//!     sudo target/release/examples/fetch eth0 192.0.2.2:80 /index.html

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Sender};
use std::{env, thread};

use anyhow::{Result, bail};
use shunt_transport::{Device, Options};

static IS_DONE: AtomicBool = AtomicBool::new(false);

fn main() -> Result<()> {
    let [_, interface, server, path] = &Vec::from_iter(env::args())[..] else {
        bail!("usage: fetch INTERFACE ADDRESS:PORT PATH");
    };
    let server = server.parse()?;
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let device = &Device::open(interface, Options::default())?;
    thread::scope(|scope| {
        let (report, reports) = mpsc::channel();
        for index in 1..device.queues() {
            let report = report.clone();
            scope.spawn(move || relay(device, index, report));
        }
        drop(report);
        // The channel closes, empty, once every other queue is open.
        let outcome = match reports.recv() {
            Ok(error) => Err(error.into()),
            Err(_) => fetch(device, server, path),
        };
        IS_DONE.store(true, Ordering::SeqCst);
        device.wake();
        outcome
    })
}

/// The answer can arrive on any queue. One that waits hands it to the queue that has connected.
fn relay(device: &Device, index: u32, report: Sender<shunt_transport::Error>) {
    match device.queue(index) {
        Ok(mut queue) => {
            drop(report);
            while queue.wait(None).is_ok() && !IS_DONE.load(Ordering::SeqCst) {}
        }
        Err(error) => drop(report.send(error)),
    }
}

fn fetch(device: &Device, server: SocketAddr, path: &str) -> Result<()> {
    let mut queue = device.queue(0)?;
    let socket = queue.connect(server)?;
    let request = format!("GET {path} HTTP/1.0\r\nHost: {server}\r\n\r\n");
    let (mut unsent, mut chunk) = (request.as_bytes(), [0; 64 << 10]);
    loop {
        queue.wait(None)?;
        while queue.next_event().is_some() {
            if !unsent.is_empty() {
                unsent = &unsent[if_ready(queue.write(socket, unsent))?.unwrap_or(0)..];
            }
            while let Some(count) = if_ready(queue.read(socket, &mut chunk))? {
                if count == 0 {
                    queue.close(socket)?;
                    return Ok(io::stdout().flush()?);
                }
                io::stdout().write_all(&chunk[..count])?;
            }
        }
    }
}

fn if_ready(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
