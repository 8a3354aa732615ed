use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Something that the operator can put right.
    #[error("{problem}\n  try: {remedy}")]
    Remediable { problem: String, remedy: String, errno: Option<i32> },
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
    #[error(transparent)]
    Bpf(shunt_loader::Error),
    /// By the verifier: the cause in a few lines, and all that it said.
    #[error("{summary}")]
    StageRefused { summary: String, log: String },
    #[error(transparent)]
    P4(#[from] shunt_p4::Error),
    #[error(transparent)]
    Middlebox(#[from] shunt_middlebox::Error),
    #[error(transparent)]
    Monitor(#[from] shunt_monitor::Error),
}

impl Error {
    pub fn remediable(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::Remediable { problem: problem.into(), remedy: remedy.into(), errno: None }
    }

    /// For callers in C.
    #[must_use]
    pub fn with_errno(mut self, number: i32) -> Self {
        if let Self::Remediable { errno, .. } = &mut self {
            *errno = Some(number);
        }
        self
    }

    pub fn errno(&self) -> Option<i32> {
        match self {
            Self::Remediable { errno, .. } => *errno,
            Self::System { cause, .. } => crate::netlink::errno(cause),
            _ => None,
        }
    }
}

impl From<shunt_loader::Error> for Error {
    fn from(error: shunt_loader::Error) -> Self {
        if error.is_permission_denied() {
            return Self::remediable(
                "the kernel does not let this process load BPF",
                "run as the machine's root, outside any user namespace or seccomp filter",
            )
            .with_errno(libc::EPERM);
        }
        Self::Bpf(error)
    }
}

pub trait Doing<T> {
    /// `action` completes "cannot ...".
    fn doing(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> Doing<T> for std::result::Result<T, E> {
    fn doing(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| Error::System { action, cause: cause.into() })
    }
}
