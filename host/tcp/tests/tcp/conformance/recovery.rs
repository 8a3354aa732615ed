//! Timeouts, congestion control and loss recovery (RFC 6298, 5681, 6582, 6675, 6928).

use super::assert_near;
use crate::answer::Answer;
use crate::script::{ETIMEDOUT, PLAIN, Peer};
use crate::{MS, SECOND};

/// A connection whose one sample of the round trip is 800 ms, far above any least RTO.
fn distant() -> Peer {
    let mut peer = Peer::listening();
    peer.send("S 0 mss 1000");
    peer.wait(800 * MS);
    peer.send(". 1 ack 1");
    peer.accept();
    peer
}

/// Ten segments are under way, and `more` bytes wait behind them.
fn in_flight(options: &str, more: usize) -> Peer {
    let mut peer = Peer::listening().accepted(options);
    assert_eq!(peer.write(10_000 + more).bytes(), 10_000);
    peer.wait(10 * MS).is(&[]);
    peer
}

/// Acknowledges each segment of a flight, and returns the next flight.
fn round_trip(peer: &mut Peer, flight: &Answer) -> Answer {
    peer.wait(10 * MS).is(&[]);
    let mut next = Answer::default();
    for segment in flight.iter() {
        next.segments.extend(peer.send(&format!(". 1 ack {}", segment.end())).segments);
    }
    next
}

#[test]
fn the_first_rto_is_three_round_trips_and_doubles() {
    let mut peer = distant();
    peer.write(100);
    let answer = peer.wait(25 * SECOND);
    assert_near(&answer.is(&[". 1:101 ack 1"; 3]).gaps(), &[2400 * MS, 4800 * MS, 9600 * MS]);
}

#[test]
fn a_second_sample_is_smoothed() {
    let mut peer = distant();
    peer.write(100);
    peer.wait(1600 * MS);
    peer.send(". 1 ack 101");
    peer.write(100);
    // SRTT is 7/8 * 800 + 1/8 * 1600, and RTTVAR 3/4 * 400 + 1/4 * 800.
    assert_near(&peer.wait(4 * SECOND).times, &[(900 + 4 * 500) * MS]);
}

#[test]
fn a_retransmitted_segment_gives_no_sample() {
    let mut peer = distant();
    peer.write(100);
    assert_eq!(peer.wait(3 * SECOND).len(), 1);
    peer.send(". 1 ack 101");
    peer.write(100);
    assert_near(&peer.wait(6 * SECOND).times, &[4800 * MS]);
}

/// The peer's first ACK is lost, and it answers each repeat with the echo of the original.
#[test]
fn a_lost_ack_does_not_inflate_the_rto() {
    let mut peer = Peer::listening().accepted("mss 1000 ts 100");
    peer.write(100);
    let ack = peer.segment(". 1 ack 101 ts 100").bytes();
    peer.wait(10 * SECOND);
    peer.send_bytes(&ack);
    peer.write(100);
    peer.wait(10 * MS);
    peer.send(". 1 ack 201 ts 100");
    peer.write(100);
    assert!(!peer.wait(1200 * MS).is_empty());
}

#[test]
fn a_late_end_of_the_handshake_does_not_inflate_the_rto() {
    let mut peer = Peer::listening();
    peer.send("S 0 ts 100");
    let ack = peer.segment(". 1 ack 1 ts 100").bytes();
    peer.wait(8 * SECOND);
    peer.send_bytes(&ack);
    peer.accept();
    peer.write(100);
    // At least the 3 s of RFC 6298 5.7.
    peer.wait(2900 * MS).is(&[]);
    peer.wait(2 * SECOND).is(&[". 1:101 ack 1"]);
}

#[test]
fn the_timer_restarts_with_an_ack_and_not_with_a_write() {
    let mut peer = distant();
    peer.write(100);
    peer.wait(800 * MS);
    peer.write(100);
    peer.send(". 1 ack 101");
    peer.wait(SECOND).is(&[]);
    peer.write(100);
    assert_near(&peer.wait(2 * SECOND).times, &[SECOND]);
}

#[test]
fn a_silent_peer_is_given_up_after_at_least_100_seconds() {
    let mut peer = Peer::established();
    peer.write(100);
    assert!(peer.wait(99 * SECOND).len() < 12);
    assert_eq!(peer.events(), []);
    peer.wait(3600 * SECOND);
    assert_eq!((peer.read(), peer.stack.stats().buffered_bytes), (Err(ETIMEDOUT), 0));
}

#[test]
fn slow_start_doubles_from_ten_segments_and_from_one_after_a_timeout() {
    let mut peer = Peer::listening().accepted("mss 1000 wscale 4");
    let mut flight = peer.write(500_000);
    for expected in [10, 20, 40] {
        assert_eq!(flight.len(), expected);
        flight = round_trip(&mut peer, &flight);
    }
    flight = (0..2000).map(|_| peer.wait(MS)).find(|answer| !answer.is_empty()).unwrap();
    assert_eq!(flight[0].seq, 70_001);
    for expected in [1, 2, 4, 8] {
        assert_eq!(flight.len(), expected);
        flight = round_trip(&mut peer, &flight);
    }
}

#[test]
fn acks_for_parts_of_a_segment_do_not_inflate_the_window() {
    let mut peer = in_flight(PLAIN, 100_000);
    let sent: usize =
        (1..=100).map(|part| peer.send(&format!(". 1 ack {}", 1 + 10 * part)).bytes()).sum();
    assert!(sent <= 2000, "{sent}");
}

#[test]
fn the_window_restarts_after_idleness() {
    let mut peer = Peer::established();
    let mut flight = peer.write(70_000);
    while !flight.is_empty() {
        flight = round_trip(&mut peer, &flight);
    }
    peer.wait(60 * SECOND);
    assert_eq!(peer.write(70_000).len(), 10);
}

#[test]
fn newreno_resends_on_the_third_duplicate_and_on_each_partial_ack() {
    let mut peer = in_flight("mss 1000", 0);
    peer.send(". 1 ack 1001").is(&[]);
    peer.send(". 1 ack 1001").is(&[]);
    peer.send(". 1 ack 1001").is(&[]);
    peer.send(". 1 ack 1001").is(&[". 1001:2001 ack 1"]);
    for _ in 0..4 {
        peer.send(". 1 ack 1001").is(&[]);
    }
    peer.send(". 1 ack 5001").is(&[". 5001:6001 ack 1"]);
    peer.send(". 1 ack 10001").is(&[]);
    peer.wait(10 * SECOND).is(&[]);
}

#[test]
fn window_updates_and_data_are_no_duplicates() {
    let mut peer = in_flight("mss 1000", 0);
    for step in 1..=5 {
        assert_eq!(peer.send(&format!(". 1 ack 1 win {}", 20_000 + step)).bytes(), 0);
    }
    for step in 1..=5 {
        assert_eq!(peer.send(&format!(". {step}:{} ack 1 win 20005", step + 1)).bytes(), 0);
    }
}

#[test]
fn only_the_holes_are_resent() {
    let mut peer = in_flight(PLAIN, 0);
    let mut resent = peer.send(". 1 ack 1 sack 1001:2001").lines();
    for end in (4001..=10_001).step_by(1000) {
        resent.extend(peer.send(&format!(". 1 ack 1 sack 3001:{end} sack 1001:2001")).lines());
    }
    assert_eq!(resent, [". 1:1001 ack 1", ". 2001:3001 ack 1"]);
    peer.send(". 1 ack 2001 sack 3001:10001").is(&[]);
    peer.send(". 1 ack 10001").is(&[]);
    assert_eq!(peer.stack.stats().timeouts, 0);
}

#[test]
fn a_loss_cuts_the_window_which_then_grows_slowly() {
    let mut peer = in_flight(PLAIN, 0);
    for end in (2001..=10_001).step_by(1000) {
        peer.send(&format!(". 1 ack 1 sack 1001:{end}"));
    }
    peer.send(". 1 ack 10001");
    let mut flight = peer.write(500_000);
    assert!((2..=7).contains(&flight.len()), "{:?}", flight.lines());
    for _ in 0..5 {
        flight = round_trip(&mut peer, &flight);
    }
    assert!((7..=13).contains(&flight.len()), "{:?}", flight.lines());
}

#[test]
fn a_peer_that_takes_back_its_sacks_gets_the_data_again() {
    let mut peer = in_flight(PLAIN, 0);
    peer.send(". 1 ack 1 sack 1001:10001");
    peer.send(". 1 ack 1001");
    assert!(peer.wait(5 * SECOND).iter().any(|segment| segment.seq == 1001));
}

#[test]
fn sacks_of_what_was_never_sent_are_ignored() {
    let mut peer = in_flight(PLAIN, 0);
    for block in ["20001:90001", "9001:2001", "-9000:-1", "5001:5001"] {
        peer.send(&format!(". 1 ack 1 sack {block}"));
        peer.send(". 1 ack 1 win 60000");
    }
    assert_eq!(peer.stack.stats().retransmitted, 0);
}
