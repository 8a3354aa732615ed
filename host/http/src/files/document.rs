//! A file, and the answers that it can give.

use std::fs::{File, Metadata};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use httpdate::HttpDate;

use super::conditions::{Selection, select};
use crate::date::wall_clock;
use crate::response::Body;
use crate::{Request, Response, Status};

/// Larger files are read as the client takes them.
const MOST_IN_MEMORY: u64 = 64 << 10;

pub(super) struct Document {
    modified: SystemTime,
    /// Those that a 200 and a 206 share.
    fields: String,
    whole: Response,
    unchanged: Response,
}

impl Document {
    pub fn new(name: &Path, file: File, metadata: &Metadata) -> Result<Self, Status> {
        let length = metadata.len();
        let body = if length > MOST_IN_MEMORY {
            Body::File(file, 0..length)
        } else {
            let mut bytes = Vec::with_capacity(length as usize);
            file.take(length).read_to_end(&mut bytes).map_err(|_| Status::InternalServerError)?;
            Body::Bytes(bytes)
        };

        // Last-Modified may not lie in the future (RFC 9110, 8.8.2.1).
        let seconds = u64::try_from(metadata.mtime()).unwrap_or(0).min(wall_clock().as_secs());
        let modified = UNIX_EPOCH + Duration::from_secs(seconds);
        let validator = format!("Last-Modified: {}\r\n", HttpDate::from(modified));
        let kind = mime_guess::from_path(name).first_raw().unwrap_or("application/octet-stream");
        let charset = if kind.starts_with("text/") { "; charset=utf-8" } else { "" };
        let fields =
            format!("Content-Type: {kind}{charset}\r\n{validator}Accept-Ranges: bytes\r\n");
        let whole = Response::new(Status::Ok, format_args!("{fields}"), body);
        let unchanged =
            Response::new(Status::NotModified, format_args!("{validator}"), Body::Bytes(vec![]));
        Ok(Self { modified, fields, whole, unchanged })
    }

    pub fn answer(&self, request: &Request<'_>) -> Response {
        let length = self.whole.body().length();
        match select(request, self.modified, length) {
            Selection::Whole => self.whole.clone(),
            Selection::Part(span) => self.part(span, length),
            Selection::Unchanged => self.unchanged.clone(),
            Selection::Changed => Response::status(Status::PreconditionFailed),
            Selection::BeyondEnd => Response::status_with(
                Status::RangeNotSatisfiable,
                &format!("Content-Range: bytes */{length}\r\n"),
            ),
        }
    }

    /// None if it holds an open file, and so is not for keeping.
    pub fn memory(&self) -> Option<usize> {
        matches!(self.whole.body(), Body::Bytes(_))
            .then(|| self.fields.capacity() + self.whole.memory() + self.unchanged.memory())
    }

    fn part(&self, span: Range<u64>, length: u64) -> Response {
        let (first, last) = (span.start, span.end - 1);
        let body = match self.whole.body() {
            Body::Bytes(bytes) => Body::Bytes(bytes[first as usize..=last as usize].to_vec()),
            Body::File(file, _) => match file.try_clone() {
                Ok(file) => Body::File(file, span),
                Err(_) => return Response::status(Status::ServiceUnavailable),
            },
        };
        Response::new(
            Status::PartialContent,
            format_args!("{}Content-Range: bytes {first}-{last}/{length}\r\n", self.fields),
            body,
        )
    }
}
