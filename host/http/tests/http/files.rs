//! Names, links, conditions, ranges, and files that change.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{CWD, FileType, Mode, inotify, mknodat};
use rustix::io::Errno;
use shunt_http::{Files, Limits};

use crate::answers::{Answer, only};
use crate::net::{Net, SECOND, State, get};
use crate::site::{BIG, MODIFIED, Site, pattern};

fn fetch(net: &mut Net<Files>, target: &str, fields: &str) -> Answer {
    only(&net.ask(get(target, fields)).0)
}

#[test]
fn names_that_are_served() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let (html, unknown) = ("text/html; charset=utf-8", "application/octet-stream");
    for (target, body, kind) in [
        ("/", "home", html),
        ("/?a=/../%", "home", html),
        ("/docs/", "docs", html),
        ("//docs/.//index.html", "docs", html),
        ("/manual/", "docs", html),
        ("/b.PNG", "image", "image/png"),
        ("/empty", "", unknown),
        ("/a%20b+c", "spaced", unknown),
        ("/caf%E9", "latin", unknown),
        ("/caf%c3%a9", "unicode", unknown),
        ("/café", "unicode", unknown),
        ("/inside", "0123456789", unknown),
        ("/docs/up", "0123456789", unknown),
    ] {
        let answer = fetch(&mut net, target, "");
        let got = (answer.status, &*answer.body, answer.field("Content-Type"));
        assert_eq!(got, (200, body.as_bytes(), Some(kind)), "{target}");
    }
}

#[test]
fn names_that_are_refused() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let long = format!("/{}", "n".repeat(5000));
    let rows: [(u16, &[&str]); _] = [
        (400, &["/../secret", "/docs/../../secret", "/%2e%2E/secret", "/..%2fsecret"]),
        (400, &["/a.txt%00", "/%", "/%4", "/%zz", "/%é"]),
        (404, &["/out", "/absolute", "/parent", "/parent/secret", "/parent/root/a.txt", "/leaky/"]),
        (404, &["/%252e%252e/secret", "/..\\secret", "/loop", "/bare/", "/odd/", "/a.txt/", &long]),
    ];
    for (status, targets) in rows {
        for target in targets {
            assert_eq!(fetch(&mut net, target, "").status, status, "{target:.40}");
        }
    }
}

#[test]
fn a_folder_redirects_within_the_site() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    for (target, location) in [
        ("/docs", "/docs/"),
        ("/docs?a=%20é", "/docs/?a=%20%C3%A9"),
        ("///docs", "/docs/"),
        ("/.", "/"),
        ("http://elsewhere//docs", "/docs/"),
        ("/\\host", "/%5Chost/"),
        ("/a%0d%0ab", "/a%0D%0Ab/"),
    ] {
        let answer = fetch(&mut net, target, "");
        assert_eq!((answer.status, answer.field("Location")), (301, Some(location)), "{target}");
    }
}

#[test]
fn a_fifo_is_not_even_opened() {
    let site = Site::new();
    let fifo = site.root.join("fifo");
    mknodat(CWD, &fifo, FileType::Fifo, Mode::RUSR, 0).unwrap();
    let watch = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
    inotify::add_watch(&watch, &fifo, inotify::WatchFlags::OPEN).unwrap();
    assert_eq!(fetch(&mut Net::new(site.files()), "/fifo", "").status, 404);
    assert_eq!(rustix::io::read(&watch, &mut [0; 256]), Err(Errno::AGAIN));
}

#[test]
fn conditions() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let earlier = "Sun, 09 Sep 2001 01:46:39 GMT";
    for (fields, status) in [
        (format!("If-Modified-Since: {MODIFIED}"), 304),
        ("If-Modified-Since: Mon Sep 10 00:00:00 2001".into(), 304),
        (format!("If-Modified-Since: {earlier}"), 200),
        ("If-Modified-Since: yesterday".into(), 200),
        (format!("If-Modified-Since: {MODIFIED}\r\nIf-Modified-Since: {MODIFIED}"), 200),
        (format!("If-Modified-Since: {MODIFIED}\r\nIf-None-Match: \"a\""), 200),
        (format!("If-Modified-Since: {MODIFIED}\r\nRange: bytes=0-1"), 304),
        ("If-None-Match: *".into(), 304),
        ("If-Match: *".into(), 200),
        ("If-Match: \"a\"".into(), 412),
        (format!("If-Unmodified-Since: {MODIFIED}"), 200),
        (format!("If-Unmodified-Since: {earlier}"), 412),
        (format!("Range: bytes=0-1\r\nIf-Range: {MODIFIED}"), 206),
        (format!("Range: bytes=0-1\r\nIf-Range: {earlier}"), 200),
        ("Range: bytes=0-1\r\nIf-Range: \"a\"".into(), 200),
    ] {
        assert_eq!(fetch(&mut net, "/a.txt", &format!("{fields}\r\n")).status, status, "{fields}");
    }
}

#[test]
fn ranges() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let (digits, refusal) = (b"0123456789", b"416 Range Not Satisfiable\n");
    let big = pattern(BIG);
    let rows: [(_, _, _, _, &[u8]); _] = [
        ("/a.txt", "bytes=2-4", 206, Some("bytes 2-4/10"), b"234"),
        ("/a.txt", "Bytes=7-", 206, Some("bytes 7-9/10"), b"789"),
        ("/a.txt", "bytes=-1", 206, Some("bytes 9-9/10"), b"9"),
        ("/a.txt", "bytes=-11", 206, Some("bytes 0-9/10"), digits),
        ("/a.txt", "bytes=8-99999999999999999999", 206, Some("bytes 8-9/10"), b"89"),
        ("/a.txt", "bytes=10-", 416, Some("bytes */10"), refusal),
        ("/a.txt", "bytes=-0", 416, Some("bytes */10"), refusal),
        ("/a.txt", "bytes=4-2", 200, None, digits),
        ("/a.txt", "bytes=+1-2", 200, None, digits),
        ("/a.txt", "bytes=0-1,3-4", 200, None, digits),
        ("/a.txt", "lines=0-1", 200, None, digits),
        ("/empty", "bytes=0-", 416, Some("bytes */0"), refusal),
        ("/empty", "bytes=-1", 200, None, b""),
        ("/big", "bytes=3-69998", 206, Some("bytes 3-69998/70000"), &big[3..BIG - 1]),
    ];
    for (target, range, status, span, body) in rows {
        let answer = fetch(&mut net, target, &format!("Range: {range}\r\n"));
        let got = (answer.status, answer.field("Content-Range"), &*answer.body);
        assert_eq!(got, (status, span, body), "{target} {range}");
    }
}

#[test]
fn files_of_any_size_arrive_whole() {
    let site = Site::new();
    for length in [1, 65_536, 65_537, 3_000_000] {
        let content = pattern(length);
        fs::write(site.root.join("f"), &content).unwrap();
        for mut net in [Net::new(site.files()), Net::narrow(site.files(), Limits::default())] {
            let (bytes, state) = net.ask(get("/f", "Connection: close\r\n"));
            assert!(only(&bytes).body == content && state == State::Closed, "{length}");
        }
    }
}

#[test]
fn offsets_beyond_4_gib() {
    let site = Site::new();
    File::create(site.root.join("f")).unwrap().write_all_at(b"tail", 5 << 30).unwrap();
    let mut net = Net::new(site.files());
    assert_eq!(fetch(&mut net, "/f", "Range: bytes=5368709119-\r\n").body, b"\0tail");
    let answer = only(&net.ask("HEAD /f HTTP/1.0\r\nRange: bytes=0-1\r\n\r\n").0);
    assert_eq!(answer.field("Content-Length"), Some("5368709124"));
}

#[test]
fn a_file_that_shrinks_resets_and_one_that_grows_keeps_its_length() {
    for (length, expected) in [(BIG - 1, State::Reset), (BIG + 1, State::Closed)] {
        let site = Site::new();
        let mut net = Net::narrow(site.files(), Limits::default());
        let socket = net.connect();
        net.send(socket, b"GET /big HTTP/1.0\r\n\r\n");
        let file = File::options().write(true).open(site.root.join("big")).unwrap();
        file.set_len(length as u64).unwrap();
        let (bytes, state) = net.receive(socket);
        assert_eq!(state, expected);
        assert!(state == State::Reset || only(&bytes).body == pattern(BIG));
    }
}

#[test]
fn a_change_shows_within_a_second() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let close = "Connection: close\r\n";
    fetch(&mut net, "/a.txt", close);
    fs::write(site.root.join("a.txt"), "new").unwrap();
    assert_eq!(fetch(&mut net, "/a.txt?again", close).body, b"0123456789");
    net.pass(SECOND);
    assert_eq!(fetch(&mut net, "/a.txt", close).body, b"new");
    fs::remove_file(site.root.join("a.txt")).unwrap();
    net.pass(SECOND);
    assert_eq!(fetch(&mut net, "/a.txt", close).status, 404);
}

#[test]
fn last_modified_is_between_1970_and_now() {
    let site = Site::new();
    let ages = Duration::from_secs(1 << 40);
    for time in [UNIX_EPOCH - ages, UNIX_EPOCH + ages] {
        File::create(site.root.join("f")).unwrap().set_modified(time).unwrap();
        let answer = fetch(&mut Net::new(site.files()), "/f", "");
        let modified = httpdate::parse_http_date(answer.field("Last-Modified").unwrap()).unwrap();
        assert!(modified.elapsed().is_ok());
    }
}

/// The limit is for a whole process, so the test runs itself again in one of its own.
#[test]
fn no_descriptors_left() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    if std::env::var_os("SHUNT_TEST_ALONE").is_none() {
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", "files::no_descriptors_left"]).env("SHUNT_TEST_ALONE", "1");
        let report = String::from_utf8(again.output().unwrap().stdout).unwrap();
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let site = Site::new();
    let mut net = Net::new(site.files());
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..limit }).unwrap();
    let refused = fetch(&mut net, "/a.txt", "");
    setrlimit(Resource::Nofile, limit).unwrap();
    assert_eq!((refused.status, fetch(&mut net, "/a.txt", "").status), (503, 200));
}
