use std::io;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a usable BPF object: {0}")]
    Object(String),
    /// `log` has what libbpf and the verifier said.
    #[error("the kernel refused {what}: {cause}\n{}", tail(log))]
    Refused { what: String, cause: libbpf_rs::Error, log: String },
    #[error("BPF map {map}: {cause}")]
    Map { map: String, cause: libbpf_rs::Error },
    #[error("cannot {action}: {cause}")]
    System { action: &'static str, cause: io::Error },
}

impl Error {
    pub fn is_permission_denied(&self) -> bool {
        match self {
            // The verifier also refuses with EACCES, but then it says why.
            Self::Refused { cause, log, .. } => {
                cause.kind() == libbpf_rs::ErrorKind::PermissionDenied
                    && !log.contains("PROG LOAD LOG")
            }
            Self::System { cause, .. } => cause.kind() == io::ErrorKind::PermissionDenied,
            Self::Object(_) | Self::Map { .. } => false,
        }
    }

    pub(crate) fn last_os_error(action: &'static str) -> Self {
        Self::System { action, cause: io::Error::last_os_error() }
    }
}

/// The verifier's reason is in the last lines of a long log.
fn tail(log: &str) -> String {
    let lines: Vec<&str> = log.lines().collect();
    lines[lines.len().saturating_sub(10)..].join("\n")
}
