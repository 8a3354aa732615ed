use std::fmt::Display;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {why}", file.display())]
    Read { file: PathBuf, why: String },
    /// `why` starts on a line of its own if it quotes a compiler.
    #[error("cannot compile {}:{}{why}", file.display(), space_before(why))]
    Compile { file: PathBuf, why: String },
    #[error("not a usable stage: {0}")]
    Object(String),
    #[error("{0}")]
    Table(String),
}

fn space_before(why: &str) -> &'static str {
    if why.starts_with('\n') { "" } else { " " }
}

impl Error {
    pub(crate) fn compile(file: &Path, why: impl Display) -> Self {
        Self::Compile { file: file.into(), why: why.to_string() }
    }
}
