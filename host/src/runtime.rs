//! Where the run-time state of this network namespace lives.

use std::fs::{self, DirBuilder, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::Options;
use crate::{Result, probe};

pub const DIRECTORY: &str = "/run/shunt";

/// The daemon's.
pub const SOCKET: &str = "sock";
/// The middlebox's.
pub const JOURNAL: &str = "rules";
/// The custom stages'.
pub const STAGES: &str = "stages";
/// Either of those two, while it is being written.
pub const DRAFT: &str = "draft";
pub(crate) const SERVERS: &str = "servers";

/// Named by the namespace's cookie, which unlike its inode number is never reused.
pub fn path(extension: &str) -> Result<PathBuf> {
    Ok(Path::new(DIRECTORY).join(format!("{}.{extension}", probe::namespace_cookie()?)))
}

/// For root alone, also if someone has made it before.
pub fn make_folder(path: impl AsRef<Path>) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    let found = fs::metadata(DIRECTORY)?;
    if found.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::other(format!("it belongs to the user {}", found.uid())));
    }
    if found.mode() & 0o077 != 0 {
        fs::set_permissions(DIRECTORY, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

impl Options {
    /// With the namespace's own files for rules and stages, where it names none.
    pub fn with_kept_state(mut self) -> Result<Self> {
        self.rule_journal.get_or_insert(path(JOURNAL)?);
        self.stage_file.get_or_insert(path(STAGES)?);
        Ok(self)
    }
}
