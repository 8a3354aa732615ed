//! The send window, probes, keep-alive and the path's MTU (RFC 9293 3.8, RFC 1191, RFC 8201).

use shunt_tcp::{Config, KeepAlive};

use super::assert_near;
use crate::packet::too_big;
use crate::script::{ETIMEDOUT, Peer};
use crate::{MS, SECOND};

#[test]
fn writes_of_one_turn_are_joined_and_later_ones_do_not_wait() {
    let mut peer = Peer::established();
    peer.stack.write(peer.socket, b"one").unwrap();
    peer.write(7).is(&[". 1:11 ack 1"]);
    peer.write(5).is(&[". 11:16 ack 1"]);
}

#[test]
fn the_peers_window_is_scaled_by_at_most_14() {
    for (offer, window, sent) in
        [("", 2000, 2000), ("wscale 3", 500, 4000), ("wscale 200", 1, 9000)]
    {
        let mut peer = Peer::listening().accepted(&format!("mss 1000 {offer}"));
        peer.send(&format!(". 1 ack 1 win {window}"));
        assert_eq!(peer.write(9000).bytes(), sent, "{offer}");
    }
}

#[test]
fn the_window_of_a_syn_is_not_scaled() {
    let (mut peer, _) = Peer::connecting();
    peer.send("S. 0 ack 1 win 2000 mss 1000 wscale 7");
    assert_eq!(peer.write(9000).bytes(), 2000);
}

#[test]
fn an_older_segment_does_not_set_the_window() {
    let mut peer = Peer::listening().accepted("mss 1000");
    peer.send(". 11:21 ack 1 win 1000");
    peer.send(". 1:11 ack 1 win 9000");
    assert_eq!(peer.write(9000).bytes(), 1000);
}

#[test]
fn a_sliver_of_window_is_used_only_after_a_while() {
    let mut peer = Peer::listening().accepted("mss 1000");
    peer.send(". 1 ack 1 win 1010");
    peer.write(5000).is(&[". 1:1001 ack 1"]);
    peer.send(". 1 ack 1001 win 10");
    assert!(
        peer.wait(2 * SECOND).iter().any(|segment| segment.seq == 1001 && segment.end() == 1011)
    );
}

#[test]
fn a_zero_window_is_probed_with_back_off_for_as_long_as_the_peer_answers() {
    let mut peer = Peer::established();
    peer.send(". 1 ack 1 win 0");
    peer.write(100).is(&[]);
    let mut probes = Vec::new();
    for second in 0..3600 {
        for probe in peer.wait(SECOND).iter() {
            assert!(probe.payload.len() <= 1);
            probes.push(second);
            peer.send(". 1 ack 1 win 0").is(&[]);
        }
    }
    assert!(probes[0] <= 1 && (25..100).contains(&probes.len()), "{probes:?}");
    assert_eq!(peer.send(". 1 ack 1").last().unwrap().end(), 101);
}

#[test]
fn unanswered_probes_end_the_connection() {
    let mut peer = Peer::established();
    peer.send(". 1 ack 1 win 0");
    peer.write(100);
    peer.wait(3600 * SECOND);
    assert_eq!(peer.read(), Err(ETIMEDOUT));
}

#[test]
fn a_window_that_shrinks_to_zero_does_not_end_the_connection() {
    let mut peer = Peer::established();
    peer.write(3000);
    for _ in 0..60 {
        peer.send(". 1 ack 1001 win 0");
        peer.wait(30 * SECOND);
    }
    peer.send(". 1 ack 1001");
    peer.wait(130 * SECOND);
    peer.send(". 1 ack 3001");
    assert_eq!((peer.stack.unacknowledged(peer.socket).unwrap(), peer.events()), (0, vec![]));
}

#[test]
fn keep_alive_probes_an_idle_peer_and_gives_up() {
    let mut peer = Peer::established();
    peer.wait(86_400 * SECOND).is(&[]);
    peer.send(". 1 ack 1");
    let keep_alive = KeepAlive { idle: 100 * SECOND, interval: 20 * SECOND, probes: 3 };
    peer.stack.set_keep_alive(peer.socket, Some(keep_alive)).unwrap();
    assert_near(&peer.wait(115 * SECOND).is(&[". 0 ack 1"]).times, &[100 * SECOND]);
    peer.send(". 1 ack 1").is(&[]);
    let answer = peer.wait(300 * SECOND);
    assert_eq!(answer.lines()[..3], [". 0 ack 1"; 3]);
    assert!(answer.len() == 3 || answer.lines()[3].starts_with('R'));
    assert_near(&answer.gaps()[..3], &[100 * SECOND, 20 * SECOND, 20 * SECOND]);
    assert_eq!(peer.read(), Err(ETIMEDOUT));
}

#[test]
fn too_big_makes_smaller_segments_at_once() {
    for (is_ipv6, size) in [(false, 1260), (true, 1240)] {
        let mut peer = Peer::with(Config::default(), is_ipv6, 1).accepted("mss 1440");
        peer.write(1440);
        let answer = peer.send_bytes(&too_big(&peer.last.clone(), 1300));
        assert_eq!((answer[0].seq, answer[0].payload.len()), (1, size));
    }
}

#[test]
fn a_black_hole_is_found_also_when_only_the_options_are_too_much() {
    for length in [1209, 1220, 1428] {
        let mut peer = Peer::with(Config::default(), true, 1).accepted("mss 1440 ts 100");
        peer.write(length);
        peer.wait(20 * SECOND);
        assert_eq!(peer.last.len(), 1280);
    }
}

#[test]
fn our_sequence_numbers_wrap() {
    let start_after = |delay| {
        let mut peer = Peer::listening();
        peer.wait(delay);
        peer.accepted("mss 1000 sackOK")
    };
    // The initial number grows with the clock, so the right moment gives one just before the wrap.
    let first = start_after(0).local_start;
    let rate = u64::from(start_after(SECOND).local_start.wrapping_sub(first));
    let delay = u64::from(0_u32.wrapping_sub(first).wrapping_sub(50_000)) * SECOND / rate;
    let mut peer = start_after(delay);
    assert!(peer.local_start > u32::MAX - 100_000, "{}", peer.local_start);
    for round in 0..60 {
        let [a, b, c] = [1, 1001, 2001].map(|offset| round * 2000 + offset);
        assert_eq!(peer.write(2000).bytes(), 2000);
        peer.wait(10 * MS);
        peer.send(&format!(". 1 ack {a} sack {b}:{c}"));
        peer.send(&format!(". 1 ack {c}"));
        assert_eq!(peer.stack.unacknowledged(peer.socket).unwrap(), 0);
    }
}
