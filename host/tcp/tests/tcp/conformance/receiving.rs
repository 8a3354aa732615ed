//! Acknowledgements, reassembly and the receive window (RFC 9293, 5681, 2018, 7323).

use shunt_tcp::Config;

use crate::script::{EAGAIN, PLAIN, Peer};
use crate::{MS, SECOND};

fn small() -> Peer {
    Peer::with(Config { receive_buffer: 4000, ..Config::default() }, false, 1).accepted("mss 1000")
}

#[test]
fn an_ack_is_delayed_but_not_past_two_full_segments() {
    let mut peer = Peer::listening().accepted("mss 1460");
    let mut next = 1;
    let mut data = |length| {
        next += length;
        format!(". {}:{next} ack 1", next - length)
    };
    // A stack may acknowledge at once while the sender is in slow start.
    for _ in 0..40 {
        peer.send_and_wait(&data(1460));
        peer.read().unwrap();
    }
    peer.send(&data(100)).is(&[]);
    peer.wait(499 * MS).is(&[". 1 ack 58501"]);
    peer.send(&data(1460)).is(&[]);
    peer.send(&data(1460)).is(&[". 1 ack 61421"]);
    peer.wait(10 * SECOND).is(&[]);
}

#[test]
fn an_ack_rides_on_the_answer() {
    let mut peer = Peer::established();
    let request = peer.segment(". 1:101 ack 1").bytes();
    peer.stack.receive(&mut peer.tap, &request, true);
    assert_eq!(peer.read(), Ok(100));
    peer.write(50).is(&[". 1:51 ack 101"]);
    peer.send_and_wait(". 101 ack 51").is(&[]);
}

#[test]
fn sack_blocks_come_newest_first_and_merge() {
    let mut peer = Peer::established();
    for (line, expected) in [
        (". 101:201 ack 1", ". 1 ack 1 sack 101:201"),
        (". 501:601 ack 1", ". 1 ack 1 sack 501:601 sack 101:201"),
        (". 301:401 ack 1", ". 1 ack 1 sack 301:401 sack 501:601 sack 101:201"),
        (". 201:301 ack 1", ". 1 ack 1 sack 101:401 sack 501:601"),
        (". 1:101 ack 1", ". 1 ack 401 sack 501:601"),
        (". 401:501 ack 1", ". 1 ack 601"),
    ] {
        peer.send(line).is(&[expected]);
    }
    assert_eq!(peer.read(), Ok(600));
}

#[test]
fn each_segment_of_a_batch_behind_a_hole_counts_for_a_peer_without_sack() {
    let mut peer = Peer::listening().accepted("mss 1000");
    for line in [". 101:201 ack 1", ". 201:301 ack 1", ". 301:401 ack 1"] {
        let packet = peer.segment(line).bytes();
        peer.stack.receive(&mut peer.tap, &packet, true);
    }
    peer.flush().is(&[". 1 ack 1"; 3]);
}

#[test]
fn overlaps_and_an_early_fin_are_put_in_order() {
    let mut peer = Peer::established();
    for line in ["F. 301:401 ack 1", ". 151:251 ack 1", ". 101:351 ack 1", ". 120:130 ack 1"] {
        peer.send(line);
        assert_eq!((peer.read(), peer.events()), (Err(EAGAIN), vec![]));
    }
    peer.send(". 1:51 ack 1");
    // The block tells what came twice (RFC 2883).
    peer.send(". 21:141 ack 1").is(&[". 1 ack 402 sack 21:51"]);
    assert_eq!([peer.read(), peer.read()], [Ok(400), Ok(0)]);
}

#[test]
fn what_lies_outside_the_window_is_answered_and_dropped() {
    for line in [". 1:101 ack 1", ". 100 ack 1", ". 9000000:9000010 ack 1"] {
        let mut peer = Peer::listening().accepted("mss 1000");
        peer.send_and_wait(". 1:101 ack 1");
        peer.send(line).is(&[". 1 ack 101"]);
        assert_eq!([peer.read(), peer.read()], [Ok(100), Err(EAGAIN)]);
    }
}

#[test]
fn data_without_the_ack_flag_is_dropped() {
    let mut peer = Peer::established();
    peer.send("P 1:101");
    assert_eq!(peer.read(), Err(EAGAIN));
}

#[test]
fn the_window_closes_and_opens_only_by_much() {
    let mut peer = small();
    peer.send(". 1:3001 ack 1");
    assert_eq!(peer.send_and_wait("F. 3001:4501 ack 1").is(&[". 1 ack 4001"])[0].window, 0);
    assert_eq!(peer.send(". 4001:4002 ack 1").is(&[". 1 ack 4001"])[0].window, 0);
    peer.stack.read(peer.socket, &mut [0; 10]).unwrap();
    peer.wait(SECOND).is(&[]);
    assert_eq!(peer.send(". 4000 ack 1")[0].window, 0);
    assert_eq!(peer.stack.read(peer.socket, &mut [0; 5000]).unwrap(), 3990);
    assert!(peer.flush().is(&[". 1 ack 4001"])[0].window >= 2000);
    assert_eq!(peer.read(), Err(EAGAIN));
}

#[test]
fn a_closed_window_still_takes_acks() {
    let mut peer = small();
    peer.send(". 1:4001 ack 1");
    peer.write(100);
    peer.send(". 4001 ack 101");
    assert_eq!(peer.stack.unacknowledged(peer.socket).unwrap(), 0);
}

#[test]
fn the_scaled_window_is_honoured_to_its_edge() {
    let mut peer = Peer::listening();
    let scale = peer.send(&format!("S 0 {PLAIN}"))[0].scale.unwrap();
    peer.send(". 1 ack 1");
    peer.accept();
    let (mut next, mut edge) = (1, 2);
    while next < edge {
        let end = edge.min(next + 999);
        let answer = peer.send_and_wait(&format!(". {next}:{end} ack 1"));
        assert_eq!(answer[0].ack, end);
        let offered = end + (u32::from(answer[0].window) << scale);
        assert!(offered + (1 << scale) > edge, "the window shrank");
        (next, edge) = (end, edge.max(offered));
    }
    assert!((200_000..=270_000).contains(&peer.read().unwrap()));
}

#[test]
fn paws_drops_old_timestamps_also_across_their_wrap() {
    let mut peer = Peer::listening().accepted("ts 100");
    for (step, time) in [2_000_000_000_u32, 4_000_000_000, 5].into_iter().enumerate() {
        let data = format!(". {}:{} ack 1", step + 1, step + 2);
        assert_eq!(peer.send_and_wait(&format!("{data} ts {time}"))[0].timestamp.unwrap().1, time);
        assert_eq!(peer.read(), Ok(1));
    }
    peer.send(". 4:10 ack 1 ts 4").is(&[". 1 ack 4"]);
    assert_eq!(peer.read(), Err(EAGAIN));
}

#[test]
fn paws_forgets_after_24_days() {
    let mut peer = Peer::listening().accepted("ts 100");
    peer.wait(25 * 86_400 * SECOND);
    peer.send(". 1:11 ack 1 ts 2160000100");
    assert_eq!(peer.read(), Ok(10));
}

#[test]
fn the_echo_is_of_the_segment_that_moved_the_left_edge() {
    let mut peer = Peer::listening().accepted("ts 100");
    for (line, echo) in [
        (". 1:11 ack 1 ts 101", 101),
        (". 21:31 ack 1 ts 103", 101),
        (". 9000000 ack 1 ts 900", 101),
        (". 11:21 ack 1 ts 102", 102),
        // Our ACK was lost. The old echo would make the sender count its timeout as a round trip.
        (". 21:31 ack 1 ts 500", 500),
    ] {
        assert_eq!(peer.send_and_wait(line)[0].timestamp.unwrap().1, echo, "{line}");
    }
}

#[test]
fn the_peers_sequence_numbers_wrap() {
    for start in [u32::MAX, u32::MAX - 150, i32::MAX as u32 - 150] {
        let mut peer = Peer::listening();
        peer.remote_start = start;
        let mut peer = peer.accepted(PLAIN);
        peer.send("F. 101:301 ack 1");
        peer.send(". 1:101 ack 1").is(&[". 1 ack 302"]);
        assert_eq!(peer.read(), Ok(300));
    }
}
