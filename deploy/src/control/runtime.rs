//! The lock, the socket, the middlebox's rules and the custom stages of one network namespace.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, flock};
use shunt_host::runtime::{self, DIRECTORY, DRAFT, JOURNAL, SOCKET, STAGES};

/// Whoever has this may change shunt's programs in the namespace.
pub struct Runtime {
    _lock: File,
    socket: PathBuf,
}

impl Runtime {
    /// `None` if another process has it.
    pub fn claim() -> Result<Option<Self>> {
        let socket = socket_path()?;
        let lock = lock(&socket.with_extension("lock"));
        let lock = lock.with_context(|| format!("cannot keep state in {DIRECTORY}"))?;
        Ok(lock.map(|lock| Self { _lock: lock, socket }))
    }

    /// Removes the middlebox's rules and the custom stages, which the next daemon would take over.
    pub fn forget_additions(&self) -> Result<()> {
        [JOURNAL, STAGES, DRAFT].into_iter().try_for_each(|extension| {
            let file = self.socket.with_extension(extension);
            match fs::remove_file(&file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                other => other.with_context(|| format!("cannot remove {}", file.display())),
            }
        })
    }

    pub fn listen(&self) -> Result<UnixListener> {
        // One that a killed daemon left; if it cannot go, binding says so.
        let _ = fs::remove_file(&self.socket);
        UnixListener::bind(&self.socket)
            .with_context(|| format!("cannot listen on {}", self.socket.display()))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        // What cannot be removed does no harm: the next holder replaces it.
        let _ = fs::remove_file(&self.socket);
        let _ = fs::remove_file(self.socket.with_extension("lock"));
    }
}

pub fn socket_path() -> Result<PathBuf> {
    Ok(runtime::path(SOCKET)?)
}

pub fn journal_path() -> Result<PathBuf> {
    Ok(runtime::path(JOURNAL)?)
}

fn lock(path: &Path) -> io::Result<Option<File>> {
    runtime::make_folder(DIRECTORY)?;
    loop {
        let file = File::options().create(true).append(true).mode(0o600).open(path)?;
        match flock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(rustix::io::Errno::WOULDBLOCK) => return Ok(None),
            other => other?,
        }
        // The last holder may have removed the file between our opening and locking it.
        if file.metadata()?.nlink() > 0 {
            return Ok(Some(file));
        }
    }
}
