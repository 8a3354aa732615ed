use std::io;
use std::path::PathBuf;

use crate::language::Mistake;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Mistake(#[from] Mistake),
    #[error("{0}")]
    Refused(String),
    #[error("cannot keep the rules in {}: {cause}", path.display())]
    Journal { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Bpf(#[from] shunt_loader::Error),
}
