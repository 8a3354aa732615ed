//! Opens files below a folder. The kernel keeps the lookup inside, so that no race can lead it out.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::Status;

/// A rename anywhere on the machine makes openat2 give up on a link with `..`.
const ATTEMPTS: usize = 4;

pub(super) struct Folder(OwnedFd);

pub(super) enum Entry {
    File(File, Metadata),
    Folder,
}

impl Folder {
    pub fn open(root: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let folder = Self(rustix::fs::open(root, flags, Mode::empty())?);
        // Without openat2, or the right to search the folder, every request would fail.
        folder.open_beneath(Path::new("."), OFlags::PATH)?;
        Ok(folder)
    }

    pub fn find(&self, name: &Path) -> Result<Entry, Status> {
        // O_PATH does not call a driver or wake the writer of a FIFO.
        if let Entry::Folder = self.entry(name, OFlags::PATH)? {
            return Ok(Entry::Folder);
        }
        // The name may stand for something else by now, hence the flags and the second check.
        self.entry(name, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)
    }

    fn entry(&self, name: &Path, flags: OFlags) -> Result<Entry, Status> {
        let file = File::from(self.open_beneath(name, flags).map_err(status_for)?);
        match file.metadata() {
            Ok(metadata) if metadata.is_file() => Ok(Entry::File(file, metadata)),
            Ok(metadata) if metadata.is_dir() => Ok(Entry::Folder),
            Ok(_) => Err(Status::NotFound),
            Err(_) => Err(Status::InternalServerError),
        }
    }

    fn open_beneath(&self, name: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
        (0..ATTEMPTS)
            .map(|_| {
                rustix::fs::openat2(&self.0, name, flags | OFlags::CLOEXEC, Mode::empty(), resolve)
            })
            .find(|result| !matches!(result, Err(Errno::AGAIN | Errno::INTR)))
            .unwrap_or(Err(Errno::AGAIN))
    }
}

fn status_for(error: Errno) -> Status {
    match error {
        // EXDEV is a link that leads out. The client does not learn that there is one.
        Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG | Errno::LOOP | Errno::XDEV => {
            Status::NotFound
        }
        Errno::ACCESS | Errno::PERM => Status::Forbidden,
        Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::AGAIN => Status::ServiceUnavailable,
        _ => Status::InternalServerError,
    }
}
