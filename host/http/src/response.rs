//! An answer, as a handler gives it.

use std::fmt::Arguments;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use crate::Status;

const PLAIN_TEXT: &str = "Content-Type: text/plain; charset=utf-8\r\n";

/// A clone shares the bytes, so a handler that keeps an answer can repeat it without allocating.
#[derive(Clone, Debug)]
pub struct Response(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    /// The status line and the fields, without Date, Connection and the empty line.
    head: String,
    body: Body,
}

#[derive(Debug)]
pub(crate) enum Body {
    Bytes(Vec<u8>),
    File(File, Range<u64>),
}

impl Body {
    pub fn length(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::File(_, span) => span.end - span.start,
        }
    }
}

impl Response {
    /// 200, as text/plain.
    pub fn text(body: String) -> Self {
        Self::new(Status::Ok, format_args!("{PLAIN_TEXT}"), Body::Bytes(body.into_bytes()))
    }

    /// The status, with its own name as the body.
    pub fn status(status: Status) -> Self {
        match status {
            Status::MethodNotAllowed => Self::status_with(status, "Allow: GET, HEAD\r\n"),
            Status::ServiceUnavailable => Self::status_with(status, "Retry-After: 1\r\n"),
            _ => Self::status_with(status, ""),
        }
    }

    pub(crate) fn status_with(status: Status, fields: &str) -> Self {
        let body = format!("{}\n", status.code_and_reason()).into_bytes();
        Self::new(status, format_args!("{fields}{PLAIN_TEXT}"), Body::Bytes(body))
    }

    /// Each of `fields` ends in CRLF.
    pub(crate) fn new(status: Status, fields: Arguments<'_>, body: Body) -> Self {
        let (line, length) = (status.code_and_reason(), body.length());
        let (head, body) = match status {
            Status::NotModified => (format!("HTTP/1.1 {line}\r\n{fields}"), Body::Bytes(vec![])),
            _ => (format!("HTTP/1.1 {line}\r\n{fields}Content-Length: {length}\r\n"), body),
        };
        Self(Arc::new(Parts { head, body }))
    }

    pub(crate) fn head(&self) -> &[u8] {
        self.0.head.as_bytes()
    }

    pub(crate) fn body(&self) -> &Body {
        &self.0.body
    }

    /// Empty if the body is in a file.
    pub(crate) fn body_in_memory(&self) -> &[u8] {
        match self.body() {
            Body::Bytes(bytes) => bytes,
            Body::File(..) => &[],
        }
    }

    /// The same for clones, and for no other answer that exists at the same time.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn memory(&self) -> usize {
        size_of::<Parts>() + self.0.head.capacity() + self.body_in_memory().len()
    }
}
