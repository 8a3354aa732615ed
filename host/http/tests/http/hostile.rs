//! Drives `fuzz::play` with requests that are nearly right.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::fuzz::play;

const METHODS: &[&str] = &["GET ", "GET ", "GET ", "HEAD ", "GET http://a", "\r\nGET ", "PUT "];
const SEGMENTS: &[&str] = &[
    "/",
    "/a.txt",
    "/a.txt",
    "/big",
    "/docs",
    "/..",
    "/%2e%2e",
    "/.",
    "/secret",
    "/out",
    "/parent",
    "/absolute",
    "/leaky",
    "/\\host",
    "/a%0d%0ab",
    "%00",
    "%2f",
    "%",
    "?é",
];
const FIELDS: &[&str] = &[
    "Connection: close",
    "Connection: keep-alive",
    "Content-Length: 0",
    "Content-Length: 7",
    "Transfer-Encoding: chunked",
    "Range: bytes=1-4",
    "Range: bytes=-99999999999999999999",
    "Range: bytes=69990-",
    "If-Modified-Since: Sun, 09 Sep 2001 01:46:40 GMT",
    "If-Range: Sunday, 09-Sep-01 01:46:40 GMT",
    "If-Unmodified-Since: Sat Sep  8 01:46:40 2001",
];

fn request() -> impl Strategy<Value = String> {
    (select(METHODS), vec(select(SEGMENTS), 1..3), 0..8u8, vec(select(FIELDS), 0..3)).prop_map(
        |(method, path, minor, fields)| {
            let fields: String = fields.iter().flat_map(|field| [field, "\r\n"]).collect();
            format!("{method}{} HTTP/1.{}\r\nHost: a\r\n{fields}\r\n", path.concat(), minor.min(1))
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(9112),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_requests(requests in vec(request(), 1..6), damage in vec(any::<(Index, u8)>(), 0..3)) {
        let mut bytes = requests.concat().into_bytes();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        play(&bytes);
    }

    #[test]
    fn noise(start in select(&["", "GET /", "GET / HTTP/1.1\r\nA: "][..]), noise in vec(32..=255u8, 0..700)) {
        play(&[start.as_bytes(), &noise].concat());
    }
}
