//! Reads a request's header, and decides whether another can follow it (RFC 9112).

use std::mem::MaybeUninit;

use crate::Status;

const MOST_FIELDS: usize = 100;

#[derive(Debug)]
pub struct Request<'a> {
    /// As sent, in origin form: it starts with a slash, is not decoded, and includes the query.
    pub target: &'a str,
    pub is_head: bool,
    pub(crate) conditions: Conditions<'a>,
}

/// The values of the fields that can turn a 200 into something else.
#[derive(Debug, Default)]
pub(crate) struct Conditions<'a> {
    pub if_match: Option<&'a [u8]>,
    pub if_none_match: Option<&'a [u8]>,
    pub if_modified_since: Option<&'a [u8]>,
    pub if_unmodified_since: Option<&'a [u8]>,
    pub if_range: Option<&'a [u8]>,
    pub range: Option<&'a [u8]>,
}

/// What becomes of the connection after the answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sequel {
    KeepAlive,
    /// An HTTP/1.0 client has to be told.
    AnnouncedKeepAlive,
    /// The client asked for it, and so will send no more.
    Close,
    /// The client may still be sending, and a close would answer that with a reset.
    Drain,
}

pub(crate) struct Parsed<'a> {
    pub request: Request<'a>,
    pub length: usize,
    pub sequel: Sequel,
}

/// None if the header is not whole yet. After an error, nothing more can be read from the stream.
pub(crate) fn parse(bytes: &[u8], limit: usize) -> Result<Option<Parsed<'_>>, Status> {
    let mut fields = [const { MaybeUninit::uninit() }; MOST_FIELDS];
    let mut header = httparse::Request::new(&mut []);
    match header.parse_with_uninit_headers(bytes, &mut fields) {
        Ok(httparse::Status::Complete(length)) => return interpret(&header, length).map(Some),
        Ok(httparse::Status::Partial) => {}
        Err(httparse::Error::TooManyHeaders) => return Err(Status::FieldsTooLarge),
        Err(httparse::Error::Version) => match request_line(bytes).map(<[u8]>::trim_ascii_end) {
            Some([.., b' ', b'H', b'T', b'T', b'P', b'/', b'0' | b'2'..=b'9', b'.', _]) => {
                return Err(Status::VersionNotSupported);
            }
            Some(_) => return Err(Status::BadRequest),
            None => {}
        },
        Err(_) => return Err(Status::BadRequest),
    }
    if bytes.len() < limit {
        Ok(None)
    } else if request_line(bytes).is_some() {
        Err(Status::FieldsTooLarge)
    } else {
        Err(Status::UriTooLong)
    }
}

/// For a header that cannot be parsed: even a refusal of HEAD has no body.
pub(crate) fn starts_as_head(mut bytes: &[u8]) -> bool {
    while let [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] = bytes {
        bytes = rest;
    }
    bytes.starts_with(b"HEAD ")
}

fn request_line(bytes: &[u8]) -> Option<&[u8]> {
    let bytes = bytes.trim_ascii_start();
    bytes.iter().position(|&byte| byte == b'\n').map(|end| &bytes[..end])
}

fn interpret<'a>(header: &httparse::Request<'_, 'a>, length: usize) -> Result<Parsed<'a>, Status> {
    let mut fields = Fields::default();
    for field in header.headers.iter() {
        fields.add(field.name, field.value).ok_or(Status::BadRequest)?;
    }
    let sequel = fields.sequel(header.version == Some(0)).ok_or(Status::BadRequest)?;
    let is_head = match header.method {
        Some("GET") => false,
        Some("HEAD") => true,
        Some("POST" | "PUT" | "DELETE" | "CONNECT" | "OPTIONS" | "TRACE" | "PATCH") => {
            return Err(Status::MethodNotAllowed);
        }
        _ => return Err(Status::NotImplemented),
    };
    let target = header.path.and_then(origin_form).ok_or(Status::BadRequest)?;
    let request = Request { target, is_head, conditions: fields.conditions };
    Ok(Parsed { request, length, sequel })
}

fn origin_form(target: &str) -> Option<&str> {
    if target.starts_with('/') {
        return Some(target);
    }
    let (scheme, rest) = target.split_once("://")?;
    let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let is_valid =
        scheme.eq_ignore_ascii_case("http") && !host.is_empty() && is_host(host.as_bytes());
    is_valid.then_some(if path.starts_with('/') { path } else { "/" })
}

/// Whether it has only the characters of a host and port (RFC 3986, 3.2.2).
fn is_host(text: &[u8]) -> bool {
    text.iter().all(|byte| {
        byte.is_ascii_alphanumeric()
            || matches!(byte, b'!' | b'$'..=b'.' | b':' | b';' | b'=' | b'[' | b']' | b'_' | b'~')
    })
}

#[derive(Default)]
struct Fields<'a> {
    has_host: bool,
    asks_to_close: bool,
    asks_to_keep: bool,
    content_length: Option<&'a [u8]>,
    last_coding: Option<&'a [u8]>,
    conditions: Conditions<'a>,
}

impl<'a> Fields<'a> {
    /// None if the field makes the request invalid.
    fn add(&mut self, name: &str, value: &'a [u8]) -> Option<()> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let items = || value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        // A repeated condition becomes the empty value, which is no date, range or tag.
        let note = |slot: &mut Option<&'a [u8]>| *slot = Some(slot.map_or(value, |_| b""));
        if is("host") {
            (!self.has_host && is_host(value)).then(|| self.has_host = true)?;
        } else if is("connection") {
            for option in items() {
                self.asks_to_close |= option.eq_ignore_ascii_case(b"close");
                self.asks_to_keep |= option.eq_ignore_ascii_case(b"keep-alive");
            }
        } else if is("content-length") {
            let is_number = !value.is_empty() && value.iter().all(u8::is_ascii_digit);
            (is_number && *self.content_length.get_or_insert(value) == value).then_some(())?;
        } else if is("transfer-encoding") {
            self.last_coding = items().next_back();
        } else if is("range") {
            note(&mut self.conditions.range);
        } else if is("if-range") {
            note(&mut self.conditions.if_range);
        } else if is("if-match") {
            note(&mut self.conditions.if_match);
        } else if is("if-none-match") {
            note(&mut self.conditions.if_none_match);
        } else if is("if-modified-since") {
            note(&mut self.conditions.if_modified_since);
        } else if is("if-unmodified-since") {
            note(&mut self.conditions.if_unmodified_since);
        }
        Some(())
    }

    /// None if Host is missing or the framing is in doubt. Bodies are never read, so one ends the
    /// connection.
    fn sequel(&self, is_http_1_0: bool) -> Option<Sequel> {
        if !self.has_host && !is_http_1_0 {
            return None;
        }
        if let Some(coding) = self.last_coding {
            let is_clear = !is_http_1_0 && self.content_length.is_none();
            return (is_clear && coding.eq_ignore_ascii_case(b"chunked")).then_some(Sequel::Drain);
        }
        Some(if self.content_length.is_some_and(|digits| digits.iter().any(|&d| d != b'0')) {
            Sequel::Drain
        } else if self.asks_to_close || (is_http_1_0 && !self.asks_to_keep) {
            Sequel::Close
        } else if is_http_1_0 {
            Sequel::AnnouncedKeepAlive
        } else {
            Sequel::KeepAlive
        })
    }
}
