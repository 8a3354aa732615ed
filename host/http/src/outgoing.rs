//! An answer on its way into the stack.

use std::io;
use std::os::unix::fs::FileExt;

use crate::Response;
use crate::date::DateField;
use crate::request::Sequel;
use crate::response::Body;

pub(crate) struct Outgoing {
    pub response: Response,
    date: DateField,
    /// The Connection field, if any, and the empty line.
    ending: &'static [u8],
    length: u64,
    sent: u64,
}

impl Outgoing {
    pub fn new(response: Response, date: DateField, sequel: Sequel, is_head: bool) -> Self {
        let ending: &[u8] = match sequel {
            Sequel::KeepAlive => b"\r\n",
            Sequel::AnnouncedKeepAlive => b"Connection: keep-alive\r\n\r\n",
            Sequel::Close | Sequel::Drain => b"Connection: close\r\n\r\n",
        };
        let header = (response.head().len() + date.len() + ending.len()) as u64;
        let length = header + if is_head { 0 } else { response.body().length() };
        Self { response, date, ending, length, sent: 0 }
    }

    /// Copies as many of the next bytes as fit. Fails if the file no longer has them.
    pub fn peek<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        let count = (self.length - self.sent).min(buffer.len() as u64) as usize;
        let mut rest = &mut buffer[..count];
        let mut skip = self.sent;
        let response = &self.response;
        for part in [response.head(), &self.date, self.ending, response.body_in_memory()] {
            let skipped = skip.min(part.len() as u64);
            skip -= skipped;
            let part = &part[skipped as usize..];
            let (into, behind) = rest.split_at_mut(part.len().min(rest.len()));
            into.copy_from_slice(&part[..into.len()]);
            rest = behind;
        }
        if let Body::File(file, span) = response.body() {
            file.read_exact_at(rest, span.start + skip)?;
        }
        Ok(&buffer[..count])
    }

    pub fn advance(&mut self, count: usize) {
        self.sent += count as u64;
    }

    pub fn is_sent(&self) -> bool {
        self.sent == self.length
    }
}
