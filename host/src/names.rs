//! The kernel's names are any bytes. These keep them apart, and keep them text.

use std::borrow::Cow;

/// A byte that is not UTF-8 becomes an escape such as `\xfe`.
pub(crate) fn decoded(name: &[u8]) -> String {
    let chunks = name.utf8_chunks();
    chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// As one word of a command that the operator may paste.
pub fn in_shell(name: &str) -> Cow<'_, str> {
    // It refuses only NUL, which no name has.
    shlex::try_quote(name).unwrap_or_default()
}
