use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::Pid;
use serde::de::DeserializeOwned;
use shunt_host::{Error, runtime};

use super::{Envelope, MAX_REQUEST, Reply, Request, VERSION};

pub struct Client(UnixStream);

impl Client {
    /// `None` if no daemon runs in this namespace.
    pub fn connect() -> Result<Option<Self>> {
        match UnixStream::connect(runtime::path(runtime::SOCKET)?) {
            Ok(stream) => Ok(Some(Self(stream))),
            Err(error) => match error.kind() {
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => Ok(None),
                io::ErrorKind::PermissionDenied => bail!(Error::remediable(
                    "this process lacks the privilege to talk to the daemon",
                    "run it as root, for example with sudo",
                )),
                _ => Err(error).context("cannot reach the daemon"),
            },
        }
    }

    /// `None` if the daemon is in another PID namespace.
    pub fn daemon_pid(&self) -> Option<Pid> {
        shunt_host::probe::peer_pid(self.0.as_fd())
    }

    pub fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let patience = match request {
            Request::Sync | Request::Plan | Request::Counters | Request::Monitor(_) => {
                Duration::from_secs(30)
            }
            Request::Rule(_) | Request::Stage(_) | Request::Reload | Request::Capture { .. } => {
                Duration::from_secs(60)
            }
            Request::Stop => Duration::from_secs(5),
            _ => Duration::from_secs(10),
        };
        let line = serde_json::to_string(&Envelope { version: VERSION, request })? + "\n";
        let mebibytes = MAX_REQUEST >> 20;
        ensure!(
            line.len() as u64 <= MAX_REQUEST,
            "the request takes more than the daemon's {mebibytes} MiB"
        );
        let exchange = || {
            self.0.set_read_timeout(Some(patience))?;
            (&self.0).write_all(line.as_bytes())?;
            let mut line = String::new();
            BufReader::new(&self.0).read_line(&mut line).map(|_| line)
        };
        match exchange() {
            Ok(line) if !line.is_empty() => serde_json::from_str::<Reply<T>>(&line)
                .context("cannot understand the daemon; restart it after an upgrade")?
                .map_err(|message| anyhow!(message)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => bail!(Error::remediable(
                format!("the daemon has not answered for {} s", patience.as_secs()),
                "resume it with kill -CONT, or end it with shunt stop",
            )),
            _ => bail!("the daemon ended before it answered"),
        }
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
