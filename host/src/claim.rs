//! The right to change shunt's programs in one network namespace.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};

use crate::deploy::remove_leftovers;
use crate::runtime::{self, DIRECTORY, DRAFT, JOURNAL, SOCKET, STAGES};
use crate::{Error, Result, probe};

/// One process has it at a time: the daemon, or a program that uses this library.
pub struct Claim {
    _lock: File,
    lock_path: PathBuf,
}

impl Claim {
    /// For the caller's network namespace. `None` if another process has it.
    pub fn take() -> Result<Option<Self>> {
        probe::require_privileges()?;
        let lock_path = runtime::path("lock")?;
        let lock = lock(&lock_path).map_err(|cause| {
            let problem = format!("cannot keep state in {DIRECTORY}: {cause}");
            Error::remediable(problem, "make it a writable folder of root's")
        })?;
        Ok(lock.map(|lock| Self { _lock: lock, lock_path }))
    }

    /// Whether middlebox rules or custom stages are kept for the next daemon.
    pub fn has_additions(&self) -> bool {
        [JOURNAL, STAGES].into_iter().any(|kind| self.lock_path.with_extension(kind).exists())
    }

    /// Detaches shunt's programs, and forgets the middlebox's rules and the custom stages. Drop the
    /// engine first. Returns the interfaces that had a program.
    pub fn remove_everything(&self) -> Result<Vec<String>> {
        let names = remove_leftovers()?;
        for file in [JOURNAL, STAGES, DRAFT].map(|kind| self.lock_path.with_extension(kind)) {
            if let Some(cause) = fs::remove_file(&file).err().filter(|_| file.exists()) {
                let problem = format!("cannot remove {}: {cause}", file.display());
                return Err(Error::remediable(problem, "remove it by hand"));
            }
        }
        Ok(names)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // What cannot be removed does no harm: the next holder replaces it.
        let _ = fs::remove_file(self.lock_path.with_extension(SOCKET));
        let _ = fs::remove_file(&self.lock_path);
    }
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
