//! How the daemon and the servers of a namespace know of each other: a file for each served port,
//! which its server keeps locked.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use shunt_loader::Maps;

use super::{CLAIM_MAP, ENTRY_MAP, PORT_MAP, claims};
use crate::{Doing, Result, runtime};

/// Raised when the maps change their meaning.
const FORMAT: &str = "shunt-server 1";
const SHARED_MAPS: [&str; 3] = [ENTRY_MAP, CLAIM_MAP, PORT_MAP];
/// A daemon that looks whether the lock is held takes it for an instant.
const LOCK_TRIES: usize = 10;

/// The ids of a server's program and maps.
pub struct Registration {
    pub program: u32,
    maps: [u32; 3],
}

impl Registration {
    pub fn new(program: u32, maps: &Maps) -> Self {
        let id = |wanted| maps.ids().find(|&(name, _)| name == wanted).map_or(0, |(_, id)| id);
        Self { program, maps: SHARED_MAPS.map(id) }
    }

    fn parse(text: &str) -> Option<Self> {
        let words = text.strip_prefix(FORMAT)?.strip_prefix(' ')?.strip_suffix('\n')?.split(' ');
        let [program, maps @ ..]: [u32; 4] =
            words.map(|word| word.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self { program, maps })
    }

    pub fn entry(&self) -> u32 {
        self.maps[0]
    }

    pub fn maps(&self) -> Result<Maps> {
        Ok(Maps::from_ids(&Vec::from_iter(
            SHARED_MAPS.map(String::from).into_iter().zip(self.maps),
        ))?)
    }

    pub fn filtered(&self) -> Vec<IpAddr> {
        self.maps().and_then(|maps| claims::filtered(&maps)).unwrap_or_default()
    }
}

pub struct Registry(PathBuf);

/// A port's file, for as long as its server runs.
pub struct Seat {
    file: File,
    path: PathBuf,
}

impl Registry {
    pub fn open() -> Result<Self> {
        runtime::path(runtime::SERVERS).map(Self)
    }

    /// The servers that run, by ifindex.
    pub fn read(&self) -> BTreeMap<u32, Registration> {
        let read = |entry: io::Result<fs::DirEntry>| {
            let (path, mut text) = (entry.ok()?.path(), String::new());
            let ifindex = path.file_name()?.to_str()?.parse().ok()?;
            let mut file = File::open(&path).ok()?;
            flock(&file, FlockOperation::NonBlockingLockShared).err()?;
            file.read_to_string(&mut text).ok()?;
            Some((ifindex, Registration::parse(&text)?))
        };
        fs::read_dir(&self.0).into_iter().flatten().filter_map(read).collect()
    }

    /// Removes what killed servers have left.
    pub fn tidy(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let ifindex = entry.file_name().to_str().and_then(|name| name.parse().ok());
            drop(ifindex.map(|ifindex| self.take_seat(ifindex)));
        }
    }

    /// A server that cannot be told gives up after a while.
    pub fn refuse(&self, ifindex: u32, why: &str, remedy: &str) {
        let _ = fs::write(self.0.join(format!("{ifindex}.refusal")), format!("{why}\0{remedy}\0"));
    }

    /// `None` if another server has it.
    pub fn take_seat(&self, ifindex: u32) -> Result<Option<Seat>> {
        let path = self.0.join(ifindex.to_string());
        let take = || {
            for _ in 0..LOCK_TRIES {
                runtime::make_folder(&self.0)?;
                let file = File::options().create(true).append(true).open(&path)?;
                // The last holder may have removed the file between our opening and locking it.
                if flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok()
                    && file.metadata()?.nlink() > 0
                {
                    file.set_len(0)?;
                    let seat = Seat { file, path };
                    seat.take_refusal();
                    return io::Result::Ok(Some(seat));
                }
                thread::sleep(Duration::from_millis(5));
            }
            Ok(None)
        };
        take().doing("keep state in /run/shunt")
    }
}

impl Seat {
    pub fn announce(
        &self,
        Registration { program, maps: [entry, claims, ports] }: &Registration,
    ) -> Result<()> {
        (&self.file)
            .write_all(format!("{FORMAT} {program} {entry} {claims} {ports}\n").as_bytes())
            .doing("keep state in /run/shunt")
    }

    /// The daemon's reason, and its remedy.
    pub fn take_refusal(&self) -> Option<(String, String)> {
        let path = self.path.with_extension("refusal");
        let text = fs::read_to_string(&path).ok()?;
        let (why, remedy) = text.strip_suffix('\0')?.split_once('\0')?;
        fs::remove_file(path).ok()?;
        Some((why.into(), remedy.into()))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        // What is left is not locked, and so does not count.
        self.take_refusal();
        let _ = fs::remove_file(&self.path);
        let _ = self.path.parent().map(fs::remove_dir);
    }
}
