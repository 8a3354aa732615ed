use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use serde::Serialize;

use super::{Envelope, Reply, Request, VERSION};

const CLIENT_PATIENCE: Duration = Duration::from_secs(5);
/// Room for compiled applications.
const MAX_REQUEST: u64 = 64 << 20;

/// Talks to clients on threads of their own, so that a slow one cannot hold up the lease.
pub struct Server {
    calls: mpsc::Receiver<(Request, Call)>,
    doorbell: UnixStream,
}

/// A client that waits for its reply.
pub struct Call(UnixStream);

impl Server {
    pub fn start(listener: UnixListener) -> io::Result<Self> {
        let (doorbell, button) = UnixStream::pair()?;
        doorbell.set_nonblocking(true)?;
        let button = Arc::new(button);
        let (queue, calls) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            for stream in listener.incoming() {
                let (queue, button) = (queue.clone(), button.clone());
                let serve = move |stream| {
                    if receive(stream).is_some_and(|call| queue.send(call).is_ok()) {
                        // This fails only once the daemon is ending.
                        let _ = (&*button).write(&[0]);
                    }
                };
                if stream.and_then(|s| thread::Builder::new().spawn(move || serve(s))).is_err() {
                    thread::sleep(Duration::from_millis(100));
                }
            }
        })?;
        Ok(Self { calls, doorbell })
    }

    pub fn next_call(&mut self) -> Option<(Request, Call)> {
        self.doorbell.read_exact(&mut [0]).ok()?;
        self.calls.try_recv().ok()
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }
}

impl Call {
    /// A client that has gone loses its reply.
    pub fn reply<T: Serialize>(
        self,
        outcome: Result<T, impl ToString>,
    ) -> Option<thread::JoinHandle<()>> {
        let reply: Reply<T> = outcome.map_err(|error| error.to_string());
        let line = serde_json::to_string(&reply).ok()?;
        thread::Builder::new().spawn(move || _ = writeln!(&self.0, "{line}")).ok()
    }
}

fn receive(stream: UnixStream) -> Option<(Request, Call)> {
    stream.set_read_timeout(Some(CLIENT_PATIENCE)).ok()?;
    stream.set_write_timeout(Some(CLIENT_PATIENCE)).ok()?;
    let mut line = String::new();
    BufReader::new((&stream).take(MAX_REQUEST)).read_line(&mut line).ok()?;
    match serde_json::from_str::<Envelope<Request>>(&line) {
        Ok(Envelope { version: VERSION, request }) => Some((request, Call(stream))),
        _ => {
            let version = env!("CARGO_PKG_VERSION");
            let problem =
                format!("the daemon ({version}) does not understand this command; restart it");
            Call(stream).reply::<()>(Err(problem));
            None
        }
    }
}
