//! FIN, TIME-WAIT and orphans (RFC 9293 3.6, RFC 1337, RFC 6191).

use crate::SECOND;
use crate::script::{ECONNRESET, EPIPE, Peer, errno};

fn time_wait(options: &str) -> Peer {
    let mut peer = Peer::listening().accepted(options);
    peer.close().is(&["F. 1 ack 1"]);
    peer.send(&format!("F. 1 ack 2 {options}")).is(&[". 2 ack 2"]);
    peer
}

#[test]
fn the_passive_closer_can_still_write_and_does_not_wait() {
    let mut peer = Peer::established();
    peer.send_and_wait("F. 1 ack 1").is(&[". 1 ack 2"]);
    assert!(peer.events()[0].readable);
    assert_eq!([peer.read(), peer.read()], [Ok(0), Ok(0)]);
    peer.write(10).is(&[". 1:11 ack 2"]);
    peer.close().is(&["F. 11 ack 2"]);
    peer.send(". 2 ack 11");
    assert_eq!(peer.wait(3 * SECOND).lines()[0], "F. 11 ack 2");
    peer.send(". 2 ack 12").is(&[]);
    assert_eq!(peer.connections(), 0);
}

#[test]
fn a_half_closed_connection_reads_for_as_long_as_it_likes() {
    let mut peer = Peer::established();
    peer.shutdown().is(&["F. 1 ack 1"]);
    assert_eq!(errno(peer.stack.write(peer.socket, b"late")), Err(EPIPE));
    peer.send(". 1 ack 2");
    peer.wait(3600 * SECOND).is(&[]);
    peer.send("F. 1:101 ack 2").is(&[". 2 ack 102"]);
    peer.wait(3600 * SECOND).is(&[]);
    assert_eq!([peer.read(), peer.read()], [Ok(100), Ok(0)]);
}

#[test]
fn the_fin_rides_on_the_last_data() {
    let mut peer = Peer::established();
    peer.stack.write(peer.socket, &[0; 1500]).unwrap();
    peer.close().is(&[". 1:1001 ack 1", "F. 1001:1501 ack 1"]);
}

#[test]
fn both_ends_can_close_at_once() {
    let mut peer = Peer::established();
    peer.close();
    peer.send("F. 1 ack 1").is(&[". 2 ack 2"]);
    assert_eq!(peer.wait(3 * SECOND).lines()[0], "F. 1 ack 2");
    peer.send(". 2 ack 2").is(&[]);
    peer.wait(59 * SECOND).is(&[]);
    assert_eq!(peer.connections(), 1);
    peer.wait(10 * SECOND).is(&[]);
    assert_eq!(peer.connections(), 0);
}

#[test]
fn nothing_is_read_behind_a_fin() {
    let mut peer = Peer::established();
    peer.send(". 21:31 ack 1");
    peer.send("F. 1:21 ack 1");
    peer.send(". 22:41 ack 1");
    let mut lengths = std::iter::from_fn(|| peer.read().ok().filter(|&length| length > 0));
    assert_eq!((lengths.next(), lengths.next()), (Some(20), None));
}

#[test]
fn time_wait_starts_again_with_a_repeated_fin() {
    let mut peer = time_wait("");
    peer.wait(50 * SECOND).is(&[]);
    peer.send("F. 1 ack 2").is(&[". 2 ack 2"]);
    peer.wait(50 * SECOND).is(&[]);
    assert_eq!(peer.connections(), 1);
    peer.wait(20 * SECOND).is(&[]);
    assert_eq!(peer.connections(), 0);
}

#[test]
fn only_a_newer_syn_reopens_time_wait() {
    for (options, syn, reopens) in [
        ("", "S 1000", true),
        ("", "S 0", false),
        ("ts 100", "S -1000 ts 101", true),
        ("ts 100", "S 1000 ts 99", false),
    ] {
        let mut peer = time_wait(options);
        let old = peer.local_start;
        let answer = peer.send(syn).lines();
        assert_eq!(answer.iter().any(|line| line.starts_with("S.")), reopens, "{syn}: {answer:?}");
        assert!(!reopens || peer.local_start.wrapping_sub(old) as i32 > 1);
        assert_eq!(peer.connections(), 1);
    }
}

#[test]
fn the_port_is_released_once_and_after_time_wait() {
    let (mut peer, _) = Peer::connecting();
    peer.send("S. 0 ack 1");
    peer.close();
    peer.send("F. 1 ack 2");
    peer.wait(59 * SECOND);
    assert_eq!(peer.tap.released, []);
    peer.wait(100 * SECOND);
    assert_eq!(peer.tap.released, [peer.local]);
}

#[test]
fn data_that_nobody_will_read_gives_a_reset() {
    let mut unread = Peer::established();
    unread.send_and_wait(". 1:11 ack 1");
    unread.close().is_reset(1);
    let mut late = Peer::established();
    late.close();
    late.send(". 1:11 ack 2").is_reset(2);
    assert_eq!((unread.connections(), late.connections()), (0, 0));
}

#[test]
fn an_orphan_ends_even_if_the_peer_keeps_answering() {
    for (length, answer) in [(0, ". 1 ack 2"), (100, ". 1 ack 1 win 0")] {
        let mut peer = Peer::established();
        peer.send(&format!(". 1 ack 1 win {}", 100 - length));
        peer.write(length);
        peer.close();
        for _ in 0..180 {
            peer.send(answer);
            peer.wait(10 * SECOND);
        }
        assert_eq!((peer.connections(), peer.events()), (0, vec![]), "{answer}");
    }
}

#[test]
fn a_reset_fails_the_connection_and_frees_its_buffers() {
    let mut peer = Peer::established();
    peer.write(50_000);
    peer.send("R 1").is(&[]);
    assert!(
        matches!(peer.events()[..], [event] if event.failed && event.readable && event.writable)
    );
    assert_eq!((peer.read(), peer.stack.stats().buffered_bytes), (Err(ECONNRESET), 0));
    peer.close().is(&[]);
    assert_eq!(peer.connections(), 0);
}

#[test]
fn abort_resets_at_the_next_sequence_number() {
    let mut peer = Peer::established();
    peer.write(50_000);
    peer.stack.abort(peer.socket).unwrap();
    peer.wait(100 * SECOND).is_reset(10_001);
    assert_eq!(peer.connections(), 0);
}
