use crate::Mistake;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] Mistake),
    /// In words for the operator.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Bpf(#[from] shunt_loader::Error),
}
