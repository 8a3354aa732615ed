//! From the path of a URL to a name below the folder, and back.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

use crate::Status;

const ESCAPED_IN_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(super) struct Name {
    /// Each segment with a slash before it. None is empty, `.` or `..`.
    segments: Vec<u8>,
    /// The path ended in a slash.
    pub is_folder: bool,
}

impl Name {
    pub fn decode(path: &str) -> Result<Self, Status> {
        let starts_with_hex = |text: &str| {
            text.as_bytes()
                .first_chunk::<2>()
                .is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit))
        };
        if !path.split('%').skip(1).all(starts_with_hex) {
            return Err(Status::BadRequest);
        }
        let mut segments = Vec::with_capacity(path.len());
        for segment in path.split('/') {
            match &*std::borrow::Cow::from(percent_decode_str(segment)) {
                b"" | b"." => {}
                b".." => return Err(Status::BadRequest),
                name if name.contains(&0) || name.contains(&b'/') => {
                    return Err(Status::BadRequest);
                }
                name => {
                    segments.push(b'/');
                    segments.extend_from_slice(name);
                }
            }
        }
        Ok(Self { segments, is_folder: path.ends_with('/') })
    }

    /// The file to serve, relative to the folder.
    pub fn file(&self) -> PathBuf {
        let index: &[u8] = if self.is_folder { b"/index.html" } else { b"" };
        OsString::from_vec([b".", &self.segments[..], index].concat()).into()
    }

    /// The URL with a trailing slash. It is encoded anew, so that it cannot start with `//` or `/\`,
    /// which a browser takes for another host, nor hold a line break.
    pub fn as_folder(&self, query: &str) -> String {
        let path = percent_encode(&self.segments, ESCAPED_IN_PATH);
        format!("{path}/{}", percent_encode(query.as_bytes(), CONTROLS))
    }
}
