//! The backlog, and SYN cookies beyond it (RFC 4987).

use shunt_tcp::Config;

use crate::SECOND;
use crate::script::{EAGAIN, Peer, errno};

/// A listener whose backlog is full of half-open connections.
fn crowded(is_ipv6: bool) -> Peer {
    let mut peer = Peer::with(Config::default(), is_ipv6, 2);
    for port in 1..=2 {
        peer.remote.set_port(port);
        peer.send("S 0").is(&["S. 0 ack 1"]);
    }
    assert_eq!(peer.stack.stats().cookies_sent, 0);
    peer.remote.set_port(3);
    peer
}

#[test]
fn a_cookie_keeps_no_state_and_opens_a_working_connection() {
    for is_ipv6 in [false, true] {
        let mut peer = crowded(is_ipv6);
        peer.send("S 0 mss 1400").is(&["S. 0 ack 1"]);
        assert_eq!((peer.connections(), peer.stack.stats().cookies_sent), (2, 1));
        peer.send_and_wait(". 1:101 ack 1").is(&[". 1 ack 101"]);
        peer.accept();
        assert_eq!((peer.read(), peer.stack.stats().cookies_accepted), (Ok(100), 1));
        assert!((1000..=1400).contains(&peer.write(3000)[0].payload.len()));
    }
}

#[test]
fn a_cookie_honours_the_options_that_it_agreed_to() {
    for timestamp in ["", "ts 100"] {
        let mut peer = crowded(false);
        let reply = peer.send(&format!("S 0 mss 1460 sackOK wscale 3 {timestamp}"))[0].clone();
        peer.send(&format!(". 1 ack 1 win 400 {timestamp}"));
        peer.accept();
        let answer = peer.send(&format!(". 11:21 ack 1 win 400 {timestamp}"));
        assert_eq!(!answer[0].sacks.is_empty(), reply.sack_permitted);
        assert_eq!(answer[0].timestamp.is_some(), reply.timestamp.is_some());
        if let (Some((first, _)), Some((next, _))) = (reply.timestamp, answer[0].timestamp) {
            assert!(next.wrapping_sub(first) as i32 >= 0, "the peer's PAWS would drop this");
        }
        let window = if reply.scale.is_some() { 3200 } else { 400 };
        assert!((window / 2..=window).contains(&peer.write(9000).bytes()));
    }
}

#[test]
fn a_wrong_or_old_cookie_opens_nothing() {
    let mut peer = crowded(false);
    peer.send("S 0 mss 1460");
    for guess in (100..2000).chain((11..32).map(|bit| 1_u32 << bit)) {
        peer.send(&format!(". 1 ack {guess}")).is_reset(guess);
    }
    peer.remote.set_port(4);
    peer.send(". 1 ack 1").is_reset(1);
    peer.remote.set_port(3);
    let start = peer.local_start;
    peer.wait(600 * SECOND);
    peer.local_start = start;
    peer.send(". 1 ack 1").is_reset(1);
    assert_eq!(errno(peer.stack.accept(peer.listener)), Err(EAGAIN));
}

#[test]
fn a_cookie_does_not_lose_the_start_of_the_stream() {
    for lost in 1..=16 {
        let mut peer = crowded(false);
        peer.send("S 0 mss 1460");
        peer.send(&format!(". {}:100 ack 1", 1 + lost));
        if let Ok(socket) = peer.stack.accept(peer.listener) {
            peer.socket = socket;
            assert_eq!(peer.read(), Err(EAGAIN), "{lost} bytes are missing");
        }
    }
}

#[test]
fn the_backlog_bounds_connections_that_are_not_accepted() {
    let mut peer = Peer::with(Config::default(), false, 4);
    for port in 1..=50 {
        peer.remote.set_port(port);
        if !peer.send("S 0").is_empty() {
            peer.send(". 1 ack 1");
        }
    }
    assert!(peer.connections() <= 8);
    let accepted: Vec<_> = std::iter::from_fn(|| peer.stack.accept(peer.listener).ok()).collect();
    let port = |socket| peer.stack.peer_address(socket).unwrap().port();
    assert_eq!(accepted.into_iter().map(port).collect::<Vec<_>>(), [1, 2, 3, 4]);
}

#[test]
fn closing_a_listener_resets_what_waits_on_it() {
    let mut peer = Peer::listening();
    peer.send("S 0");
    peer.send(". 1 ack 1");
    peer.close().is_reset(1);
    assert_eq!((peer.connections(), peer.events()), (0, vec![]));
    assert!(peer.stack.listen(peer.local, 1).is_ok());
}
