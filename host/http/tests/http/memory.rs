//! What the server allocates and keeps.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;

use shunt_http::{Files, Handler, Limits, Micros, Request, Response};

use crate::answers::{only, statuses};
use crate::net::{Net, State, get};
use crate::site::{MODIFIED, Site};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static FREED_BYTES: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: it passes each call on to the system's allocator, and the counters do not allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        FREED_BYTES.set(FREED_BYTES.get() + layout.size());
        // SAFETY: the pointer came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

fn weigh<T>(value: T) -> usize {
    let before = FREED_BYTES.get();
    drop(value);
    FREED_BYTES.get() - before
}

#[test]
fn a_hot_file_needs_neither_the_disk_nor_the_allocator() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let socket = net.connect();
    net.send(socket, get("/a.txt", "").as_bytes());
    fs::remove_dir_all(&site.root).unwrap();
    let unchanged = format!("If-Modified-Since: {MODIFIED}\r\n");
    // The Date is made anew when the wall clock's second ends, so the simulated one stands still.
    for fields in ["", &unchanged, "Connection: close\r\n"] {
        net.client.write(socket, get("/a.txt?query", fields).as_bytes()).unwrap();
        net.deliver();
        let before = ALLOCATIONS.get();
        net.server.turn(&mut net.stack);
        assert_eq!(ALLOCATIONS.get(), before, "{fields:?}");
        net.stack.flush(&mut net.to_client);
    }
    assert_eq!(statuses(&net.receive(socket).0), [200, 200, 304, 200]);
}

#[test]
fn an_idle_connection_costs_a_few_words() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let request = get("/a.txt", "");
    let sockets: Vec<_> = (0..4000).map(|_| net.start_connecting()).collect();
    for piece in [&request[..9], &request[9..]] {
        net.settle();
        for &socket in &sockets {
            net.client.write(socket, piece.as_bytes()).unwrap();
        }
    }
    net.settle();
    assert_eq!((net.server.requests(), net.server.held_bytes()), (4000, 0));
    let each = (weigh(net.server) - weigh(Net::<Files>::new(site.files()).server)) / 4000;
    assert!(each <= 100, "{each} bytes");
}

#[test]
fn the_oldest_partial_headers_make_way() {
    let site = Site::new();
    let limits = Limits { held_bytes: 50_000, ..Limits::default() };
    let mut net = Net::with(site.files(), limits, Default::default());
    let start = format!("GET / HTTP/1.0\r\nA: {}", "b".repeat(10_000));
    let sockets = [(); 10].map(|()| {
        let socket = net.connect();
        net.send(socket, start.as_bytes());
        assert!(net.server.held_bytes() <= 50_000);
        socket
    });
    assert_eq!(net.receive(sockets[0]).1, State::Reset);
    net.send(sockets[9], b"\r\n\r\n");
    assert_eq!(only(&net.receive(sockets[9]).0).status, 200);
}

#[test]
fn unsent_answers_are_bounded_but_one_may_be_of_any_size() {
    struct Large;
    impl Handler for Large {
        fn respond(&mut self, _: &Request<'_>, _: Micros) -> Response {
            Response::text("x".repeat(60_000))
        }
    }
    let mut net = Net::narrow(Large, Limits { held_bytes: 50_000, ..Limits::default() });
    let first = net.connect();
    net.send(first, get("/", "").as_bytes());
    assert_eq!(net.ask(get("/", "")).1, State::Reset);
    assert_eq!(only(&net.receive(first).0).body.len(), 60_000);
}

#[test]
fn an_answer_that_many_wait_for_counts_once() {
    let site = Site::new();
    fs::write(site.root.join("f"), vec![0; 60_000]).unwrap();
    let mut net = Net::narrow(site.files(), Limits { held_bytes: 100_000, ..Limits::default() });
    let sockets = [(); 20].map(|()| net.connect());
    for socket in sockets {
        net.client.write(socket, get("/f", "").as_bytes()).unwrap();
    }
    for socket in sockets {
        assert_eq!(only(&net.receive(socket).0).body.len(), 60_000);
    }
    assert_eq!(net.server.held_bytes(), 0);
}

#[test]
fn many_names_for_a_file_do_not_outgrow_the_cache() {
    for (length, names, most) in [(60_000, 600, 17 << 20), (1, 12_000, 4 << 20)] {
        let site = Site::new();
        fs::write(site.root.join("f"), vec![0; length]).unwrap();
        let mut net = Net::new(site.files());
        let socket = net.connect();
        let mut requests = String::new();
        for name in 0..names {
            let path: String = (0..14).map(|bit| ["/", "/."][name >> bit & 1]).collect();
            requests += &format!("HEAD {path}/f HTTP/1.1\r\nHost: a\r\n\r\n");
        }
        net.client.write(socket, requests.as_bytes()).unwrap();
        assert_eq!(statuses(&net.receive(socket).0), vec![200; names]);
        let bytes = weigh(net.server);
        assert!(bytes < most, "{bytes}");
    }
}
