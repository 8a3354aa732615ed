//! Plays any bytes to the server. Needs the modules `answers`, `net` and `site` beside it.

use shunt_http::Limits;

use super::answers::{Answer, answers};
use super::net::{Net, SECOND, State};
use super::site::{SECRET, Site};

thread_local! {
    static SITE: Site = Site::new();
}

/// The answers must be well-formed, reveal nothing outside the folder, and not depend on how the
/// bytes were cut into segments.
pub fn play(bytes: &[u8]) {
    // No more than one window: what comes late behind `Connection: close` rightly gets a reset.
    let bytes = &bytes[..bytes.len().min(4096)];
    let whole = converse(bytes, |_| usize::MAX);
    let pieces = converse(bytes, |rest| usize::from(rest[0]) % 23 + 1 + bytes.len() / 64);
    assert_eq!(whole, pieces);
    assert!(whole.len() <= bytes.iter().filter(|&&byte| byte == b'\n').count() / 2 + 1);
    for answer in whole {
        assert_ne!(answer.status, 500);
        assert!(!matches!(answer.status, 200 | 206) || answer.field("Last-Modified").is_some());
        assert_ne!(answer.body, SECRET);
        if let Some(location) = answer.field("Location") {
            assert!(!matches!(location.as_bytes(), [b'/', b'/' | b'\\', ..]), "{location}");
            assert!(location.starts_with('/'), "{location}");
        }
    }
}

fn converse(mut rest: &[u8], piece: impl Fn(&[u8]) -> usize) -> Vec<Answer> {
    // The slow-client limits would make the answers depend on the pieces.
    let time = 100_000 * SECOND;
    let limits =
        Limits { header_bytes: 512, header_time: time, idle_time: time, ..Limits::default() };
    let mut net = Net::narrow(SITE.with(Site::files), limits);
    let socket = net.connect();
    let mut received = Vec::new();
    while !rest.is_empty() {
        let count = piece(rest).min(rest.len());
        let sent = net.send(socket, &rest[..count]);
        rest = &rest[sent..];
        let (bytes, state) = net.receive(socket);
        assert_ne!(state, State::Reset);
        assert!(sent > 0 || !bytes.is_empty(), "the server neither reads nor writes");
        received.extend(bytes);
        if state == State::Closed {
            break;
        }
    }
    net.client.shutdown(socket).expect("the connection was not reset");
    let (bytes, state) = net.receive(socket);
    assert_eq!(state, State::Closed);
    assert_eq!(net.server.held_bytes(), 0);
    received.extend(bytes);
    answers(&received)
}
