//! Pipelining, fairness, and the ways in which a connection ends.

use shunt_http::Limits;

use crate::answers::{answers, only, statuses};
use crate::net::{Net, SECOND, State, get};
use crate::site::{BIG, Site};

#[test]
fn pipelined_answers_keep_their_order_after_a_half_close() {
    let site = Site::new();
    let requests = ["/a.txt", "/big", "/"].map(|target| get(target, "")).concat().repeat(40);
    for mut net in [Net::new(site.files()), Net::narrow(site.files(), Limits::default())] {
        let socket = net.connect();
        assert_eq!(net.client.write(socket, requests.as_bytes()).unwrap(), requests.len());
        net.client.shutdown(socket).unwrap();
        let (bytes, state) = net.receive(socket);
        let lengths: Vec<_> = answers(&bytes).iter().map(|answer| answer.body.len()).collect();
        assert_eq!((lengths, state), ([10, BIG, 4].repeat(40), State::Closed));
    }
}

#[test]
fn a_half_close_within_a_header_is_refused() {
    let site = Site::new();
    for (rest, expected) in [("GET /", &[200, 400][..]), ("\r\n", &[200])] {
        let mut net = Net::new(site.files());
        let socket = net.connect();
        net.send(socket, (get("/", "") + rest).as_bytes());
        net.client.shutdown(socket).unwrap();
        let (bytes, state) = net.receive(socket);
        assert_eq!((&*statuses(&bytes), state), (expected, State::Closed));
    }
}

#[test]
fn a_client_that_does_not_read_is_not_read() {
    let site = Site::new();
    let mut net = Net::narrow(site.files(), Limits::default());
    let socket = net.connect();
    let request = get("/a.txt", "");
    let sent = net.send(socket, request.repeat(10_000).as_bytes());
    assert!(sent < 64 << 10 && net.server.requests() < 200, "{sent} bytes were taken");
    assert_eq!(statuses(&net.receive(socket).0), vec![200; sent / request.len()]);
}

#[test]
fn one_connection_cannot_hog_a_turn() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let (greedy, modest) = (net.connect(), net.connect());
    net.client.write(greedy, get("/", "").repeat(300).as_bytes()).unwrap();
    net.client.write(modest, get("/", "").as_bytes()).unwrap();
    net.step();
    assert!(net.server.requests() < 100);
    assert_eq!(net.until, Some(net.now));
    net.deliver();
    assert!(net.client.read(modest, &mut [0; 1]).is_ok());
    assert_eq!(statuses(&net.receive(greedy).0), [200; 300]);
}

#[test]
fn the_fin_rides_on_the_answer() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let socket = net.connect();
    net.client.write(socket, get("/", "Connection: close\r\n").as_bytes()).unwrap();
    net.step();
    let [packet] = &net.to_client.0[..] else { panic!("{} packets", net.to_client.0.len()) };
    let tcp_flags = packet[20 + 13];
    assert!(packet.ends_with(b"home") && tcp_flags & 1 == 1);
    assert_eq!(net.until, None, "the server has forgotten the connection");
}

#[test]
fn a_refusal_reaches_a_client_that_is_still_sending() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let socket = net.connect();
    let mut request = b"PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 2000000\r\n\r\n".to_vec();
    request.resize(request.len() + 2_000_000, b'x');
    assert_eq!(net.send(socket, &request), request.len());
    let (bytes, state) = net.receive(socket);
    assert_eq!((only(&bytes).status, state), (405, State::Closed));

    for _ in 0..12 {
        net.send(socket, b"more");
        net.pass(SECOND);
    }
    assert!(net.client.write(socket, b"more").is_err(), "the server does not drain for ever");
}

#[test]
fn a_reset_frees_what_the_connection_held() {
    let site = Site::new();
    for request in ["GET /", &get("/big", "")] {
        let mut net = Net::narrow(site.files(), Limits::default());
        let socket = net.connect();
        net.send(socket, request.as_bytes());
        net.pass(SECOND);
        assert!(net.server.held_bytes() > 0);
        net.client.abort(socket).unwrap();
        net.settle();
        assert_eq!((net.server.held_bytes(), net.until), (0, None));
        assert_eq!(net.stack.stats().connections, 0);
    }
}
