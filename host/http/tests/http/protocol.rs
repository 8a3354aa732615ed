//! Requests, and whether the connection outlives them.

use shunt_http::Status;

use crate::answers::{only, statuses};
use crate::net::{Net, State, get};
use crate::site::{MODIFIED, Site};

#[test]
fn an_answer_byte_for_byte() {
    let site = Site::new();
    let (bytes, _) = Net::new(site.files()).ask(get("/a.txt", ""));
    let text = String::from_utf8(bytes).unwrap();
    let (before, date) = text.split_once("Date: ").unwrap();
    let (date, after) = date.split_once("\r\n").unwrap();
    let expected = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain; charset=utf-8\r\n\
         Last-Modified: {MODIFIED}\r\nAccept-Ranges: bytes\r\nContent-Length: 10\r\n"
    );
    assert_eq!((before, after), (&*expected, "\r\n0123456789"));
    assert!(httpdate::parse_http_date(date).unwrap().elapsed().unwrap().as_secs() < 60);
}

/// Behind each request comes another, which is answered only if the first left no doubt.
#[test]
fn statuses_and_persistence() {
    let site = Site::new();
    let long = "x".repeat(17_000);
    let rows: &[(&str, &[u16])] = &[
        (&get("/", ""), &[200, 200]),
        (&get("/missing", ""), &[404, 200]),
        (&get("/", "connection: TE, Close\r\n"), &[200]),
        ("GET / HTTP/1.0\r\n\r\n", &[200]),
        ("GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n", &[200, 200]),
        ("\r\n\r\nGET / HTTP/1.1\nHost: [::1]:80\n\n", &[200, 200]),
        (&get("HTTP://a:80/a.txt?b", ""), &[200, 200]),
        (&get("http://a", ""), &[200, 200]),
        (&get("http:///a.txt", ""), &[400]),
        (&get("http://user@a/", ""), &[400]),
        (&get("ftp://a/", ""), &[400]),
        (&get("a.txt", ""), &[400]),
        (&get("/a b", ""), &[400]),
        ("GET / HTTP/1.1\r\n\r\n", &[400]),
        ("GET / HTTP/1.1\r\nHost: a/b\r\n\r\n", &[400]),
        (&get("/", "Host: a\r\n"), &[400]),
        ("GET / HTTP/2.0\r\n\r\n", &[505]),
        ("GET /\r\n", &[400]),
        ("\x16\x03\x01", &[400]),
        ("POST / HTTP/1.1\r\nHost: a\r\n\r\n", &[405]),
        ("CONNECT a:443 HTTP/1.1\r\nHost: a\r\n\r\n", &[405]),
        ("get / HTTP/1.1\r\nHost: a\r\n\r\n", &[501]),
        (&get("/", "Content-Length: 00\r\n"), &[200, 200]),
        (&get("/", "Content-Length: 5\r\n"), &[200]),
        (&get("/", "Content-Length: 18446744073709551616\r\n"), &[200]),
        (&get("/", "Content-Length: +0\r\n"), &[400]),
        (&get("/", "Content-Length: 5\r\nContent-Length: 0\r\n"), &[400]),
        (&get("/", "Content-Length : 5\r\n"), &[400]),
        (&get("/", "A: b\r\n Content-Length: 5\r\n"), &[400]),
        (&get("/", "A: b\rContent-Length: 5\r\n"), &[400]),
        (&get("/", "Transfer-Encoding: gzip, chunked\r\n"), &[200]),
        (&get("/", "Transfer-Encoding: chunked, gzip\r\n"), &[400]),
        (&get("/", "Transfer-Encoding:\r\n"), &[400]),
        (&get("/", "Transfer-Encoding: chunked\r\nContent-Length: 0\r\n"), &[400]),
        ("GET / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n", &[400]),
        (&get("/", &format!("A: {}\r\n", &long[..16_000])), &[200, 200]),
        (&get("/", &format!("A: {long}\r\n")), &[431]),
        (&get("/", &"A: b\r\n".repeat(100)), &[431]),
        (&get(&format!("/{long}"), ""), &[414]),
    ];
    for &(request, expected) in rows {
        let (bytes, state) = Net::new(site.files()).ask(request.to_owned() + &get("/", ""));
        let expected_state = if expected.len() == 2 { State::Open } else { State::Closed };
        assert_eq!((&*statuses(&bytes), state), (expected, expected_state), "{request:.80}");
    }
}

#[test]
fn fields_that_an_answer_must_have() {
    let site = Site::new();
    for (request, name, value) in [
        ("PUT / HTTP/1.0\r\n\r\n", "Allow", "GET, HEAD"),
        ("GET / HTTP/1.0\r\n\r\n", "Connection", "close"),
        ("GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", "Connection", "keep-alive"),
        ("GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n", "Connection", "close"),
    ] {
        let answer = only(&Net::new(site.files()).ask(request).0);
        assert_eq!(answer.field(name), Some(value), "{request}");
    }
}

#[test]
fn head_is_get_without_the_body() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    for target in ["/a.txt", "/big", "/docs", "/missing", "/two words"] {
        let mut expected = only(&net.ask(get(target, "")).0);
        assert!(!std::mem::take(&mut expected.body).is_empty(), "{target}");
        assert_eq!(only(&net.ask(get(target, "").replace("GET", "HEAD")).0), expected);
    }
}

#[test]
fn a_handler_sees_the_target_in_origin_form() {
    use shunt_http::{Handler, Micros, Request, Response};
    struct Echo;
    impl Handler for Echo {
        fn respond(&mut self, request: &Request<'_>, _: Micros) -> Response {
            match request.target {
                "/no" => Response::status(Status::Forbidden),
                target => Response::text(target.to_owned()),
            }
        }
    }
    let mut net = Net::new(Echo);
    assert_eq!(only(&net.ask(get("http://a/%41?n=7", "")).0).body, b"/%41?n=7");
    assert_eq!(only(&net.ask(get("/no", "")).0).status, 403);
    assert_eq!(net.server.requests(), 2);
}
