use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;
use shunt_host::{Claim, runtime};

use super::{Envelope, MAX_REQUEST, Reply, Request, VERSION};

const CLIENT_PATIENCE: Duration = Duration::from_secs(5);

/// Talks to clients on threads of their own, so that a slow one cannot hold up the lease.
pub struct Server {
    calls: mpsc::Receiver<(Request, Call)>,
    doorbell: UnixStream,
}

/// A client that waits for its reply.
pub struct Call(UnixStream);

impl Server {
    pub fn start(_: &Claim) -> Result<Self> {
        let path = runtime::path(runtime::SOCKET)?;
        // One that a killed daemon left; if it cannot go, binding says so.
        let _ = fs::remove_file(&path);
        let listener = UnixListener::bind(&path)
            .with_context(|| format!("cannot listen on {}", path.display()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        let (doorbell, button) = UnixStream::pair()?;
        doorbell.set_nonblocking(true)?;
        let button = Arc::new(button);
        let (queue, calls) = mpsc::channel();
        let accept = move || {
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
        };
        thread::Builder::new().spawn(accept).context("cannot start a thread")?;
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
    /// Keeps the connection open after the reply.
    pub fn line(&self) -> Option<UnixStream> {
        self.0.try_clone().ok()
    }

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
    let mut line = Vec::new();
    BufReader::new((&stream).take(MAX_REQUEST)).read_until(b'\n', &mut line).ok()?;
    match understand(&line) {
        Ok(request) => Some((request, Call(stream))),
        Err(problem) => {
            Call(stream).reply::<()>(Err(problem));
            None
        }
    }
}

fn understand(line: &[u8]) -> Result<Request, String> {
    if line.len() as u64 == MAX_REQUEST {
        return Err(format!("the daemon takes at most {} MiB in one request", MAX_REQUEST >> 20));
    }
    match serde_json::from_slice(line) {
        Ok(Envelope { version: VERSION, request }) => Ok(request),
        _ => {
            let version = env!("CARGO_PKG_VERSION");
            Err(format!("the daemon ({version}) does not understand this command; restart it"))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::{Index, select};

    use super::*;

    const REQUESTS: [&str; 5] = [
        r#""sync""#,
        r#"{"capture":{"filter":"tcp host 10.0.0.1/8 port 80","takes_slow":true}}"#,
        r#"{"monitor":{"add":[{"name":"a","apps":["dns"],"when":"flows > 2k * usual(syns)"},null]}}"#,
        r#"{"monitor":{"load":{"interval":1,"apps":{"a":{"by":"source/24/48 dport"}}}}}"#,
        r#"{"stage":{"tables":{"stage":"acl","table":null}}}"#,
    ];

    fn line(version: u32, request: &str) -> Vec<u8> {
        format!("{{\"version\":{version},\"request\":{request}}}\n").into()
    }

    #[test]
    fn only_this_version_is_understood() {
        for request in REQUESTS {
            assert!(understand(&line(1, request)).is_ok(), "{request}");
            assert!(understand(&line(2, request)).is_err_and(|why| why.contains("restart")));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(20_000))]

        /// It reaches the parsers of selections, conditions and keys too.
        #[test]
        fn a_damaged_request_is_refused_or_survives_being_sent_again(
            request in select(&REQUESTS),
            edits in prop::collection::vec((any::<Index>(), 0..3usize, "[ -~é]{0,2}"), 1..3),
        ) {
            let mut bytes = line(VERSION, request);
            for (at, removed, added) in edits {
                let at = at.index(bytes.len() - removed);
                bytes.splice(at..at + removed, added.bytes());
            }
            if let Ok(request) = understand(&bytes) {
                let again = understand(&line(VERSION, &serde_json::to_string(&request)?));
                prop_assert_eq!(format!("{:?}", again), format!("{:?}", Ok::<_, String>(request)));
            }
        }
    }
}
