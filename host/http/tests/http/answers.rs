//! Reads what the server sent, and panics unless it is well-formed.
#![allow(dead_code, reason = "the fuzz target uses only a part")]

use std::collections::BTreeMap;

#[derive(Debug, PartialEq)]
pub struct Answer {
    pub status: u16,
    /// Without Date, which is checked here.
    fields: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str)
    }
}

/// An answer that is followed at once by another, or by nothing, is taken for one to HEAD.
pub fn answers(mut bytes: &[u8]) -> Vec<Answer> {
    let mut all = Vec::new();
    while !bytes.is_empty() {
        let end = bytes.windows(4).position(|four| four == b"\r\n\r\n").expect("a whole header");
        let mut answer = header(str::from_utf8(&bytes[..end]).expect("a header is text"));
        bytes = &bytes[end + 4..];
        let length = answer.field("Content-Length").map(|text| text.parse().expect("a number"));
        assert_eq!(length.is_none(), answer.status == 304, "{answer:?}");
        if !bytes.is_empty() && !bytes.starts_with(b"HTTP/1.1 ") {
            answer.body = bytes.split_off(..length.unwrap_or(0)).expect("a whole body").to_vec();
        }
        assert!(
            answer.field("Connection") != Some("close") || bytes.is_empty(),
            "more after close"
        );
        all.push(answer);
    }
    all
}

pub fn only(bytes: &[u8]) -> Answer {
    let [answer] = answers(bytes).try_into().expect("one answer");
    answer
}

pub fn statuses(bytes: &[u8]) -> Vec<u16> {
    answers(bytes).iter().map(|answer| answer.status).collect()
}

fn header(text: &str) -> Answer {
    let mut lines = text.split("\r\n");
    assert!(lines.clone().flat_map(str::bytes).all(|byte| matches!(byte, b' '..=b'~')), "{text:?}");
    let status = lines.next().and_then(|line| line.strip_prefix("HTTP/1.1 ")?.split_once(' '));
    let status = status.and_then(|(code, _)| code.parse().ok()).expect("a status line");
    let mut fields = BTreeMap::new();
    for line in lines {
        let (name, value) = line.split_once(": ").expect("a field");
        assert_eq!(fields.insert(name.to_owned(), value.to_owned()), None, "{name} is repeated");
    }
    httpdate::parse_http_date(&fields.remove("Date").expect("a Date")).expect("a valid Date");
    Answer { status, fields, body: Vec::new() }
}
