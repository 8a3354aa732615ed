//! Packets from somebody who cannot see the connection (RFC 5961, RFC 5927), and damaged ones.

use shunt_tcp::Config;

use crate::SECOND;
use crate::packet::{Segment, header_length, icmp_error, mend, pseudo_sum, too_big};
use crate::script::{EAGAIN, PLAIN, Peer};

#[test]
fn a_near_guess_gets_a_challenge_and_changes_nothing() {
    for (line, is_challenged) in [
        ("R 2", true),
        ("R. 5000 ack 1", true),
        ("R 0", false),
        ("R 9000000", false),
        ("S 1", true),
        ("S 5000", true),
        ("S 9000000", true),
        ("S. 1 ack 1", true),
        (". 1:11 ack 2", true),
        ("F. 1:11 ack -2000000", true),
    ] {
        let mut peer = Peer::established();
        let expected = if is_challenged { &[". 1 ack 1"][..] } else { &[] };
        assert_eq!(peer.send(line).lines(), expected, "{line}");
        assert_eq!((peer.read(), peer.events()), (Err(EAGAIN), vec![]), "{line}");
        peer.write(10).is(&[". 1:11 ack 1"]);
    }
}

/// A limit shared among connections would tell a stranger about the others (CVE-2016-5696).
#[test]
fn challenges_are_limited_for_each_connection_alone() {
    let mut peer = Peer::established();
    let answered: usize = (0..5000).map(|_| peer.send("R 2").len()).sum();
    assert!((1..=100).contains(&answered), "{answered}");
    assert_eq!(peer.stack.stats().challenge_acks, answered as u64);
    peer.remote.set_port(1);
    peer.accepted(PLAIN).send("R 2").is(&[". 1 ack 1"]);
}

#[test]
fn a_rejected_segment_does_not_poison_paws() {
    for forged in [". 1 ack 5000 ts 2000000000", "S 1 ts 2000000000", "R 2 ts 2000000000"] {
        let mut peer = Peer::listening().accepted("ts 100");
        peer.send(forged);
        peer.send(". 1:11 ack 1 ts 101");
        assert_eq!(peer.read(), Ok(10), "{forged}");
    }
}

#[test]
fn too_big_counts_only_for_data_in_flight_and_within_limits() {
    for (is_ipv6, shift, mtu, least) in [
        (false, -1, 1300, 1440),
        (false, 50_000, 1300, 1440),
        (true, 50_000, 1300, 1440),
        (false, 0, 9000, 1440),
        (false, 0, 68, 256),
        (false, 0, 0, 256),
        (true, 0, 600, 1220),
    ] {
        let mut peer = Peer::with(Config::default(), is_ipv6, 1).accepted("mss 1440");
        peer.write(1440);
        let mut quoted = Segment::parse(&peer.last);
        quoted.seq = quoted.seq.wrapping_add_signed(shift);
        peer.send_bytes(&too_big(&quoted.bytes(), mtu));
        peer.send(". 1 ack 1441");
        let size = peer.write(5000)[0].payload.len();
        assert!((least..=1440).contains(&size), "{size} after an MTU of {mtu} at {shift}");
    }
}

#[test]
fn unreachable_does_not_end_an_established_connection() {
    for (is_ipv6, code) in [(false, 1), (false, 2), (false, 3), (true, 1), (true, 4)] {
        let mut peer = Peer::with(Config::default(), is_ipv6, 1).accepted(PLAIN);
        peer.write(100);
        peer.send_bytes(&icmp_error(&peer.last, [[3, code], [1, code]], 0)).is(&[]);
        assert_eq!((peer.read(), peer.events()), (Err(EAGAIN), vec![]));
    }
}

#[test]
fn damaged_packets_and_fragments_are_counted_and_ignored() {
    type Damage = fn(&mut Vec<u8>);
    let cases: [(&str, bool, Damage); 9] = [
        ("IP checksum", false, |packet| packet[8] ^= 1),
        ("TCP checksum", false, |packet| packet[45] ^= 1),
        ("cut short", false, |packet| packet.truncate(45)),
        ("version", true, |packet| packet[0] = 0x55),
        ("first fragment", true, |packet| packet[6] = 0x20),
        ("later fragment", true, |packet| packet[7] = 1),
        ("UDP", true, |packet| packet[9] = 17),
        ("short header", true, |packet| packet[32] = 0x40),
        ("long header", true, |packet| packet[32] = 0xf0),
    ];
    for (name, is_mended, damage) in cases {
        let mut peer = Peer::established();
        let mut packet = peer.segment(". 1:11 ack 1").bytes();
        damage(&mut packet);
        if is_mended {
            mend(&mut packet);
        }
        peer.send_bytes(&packet);
        peer.wait(SECOND).is(&[]);
        assert_eq!((peer.read(), peer.stack.stats().bad_segments), (Err(EAGAIN), 1), "{name}");
    }
}

#[test]
fn a_syn_from_no_single_host_gets_no_answer() {
    for source in ["224.0.0.1:9", "255.255.255.255:9", "0.0.0.0:9", "[ff02::1]:9", "[::]:9"] {
        let mut peer = Peer::with(Config::default(), source.starts_with('['), 1);
        peer.remote = source.parse().unwrap();
        assert!(peer.send("S 0").is_empty() && peer.connections() == 0, "{source}");
    }
}

#[test]
fn padding_ip_options_and_unknown_tcp_options_are_skipped() {
    let mut peer = Peer::established();
    let mut packet = peer.segment(". 1:11 ack 1 mss 1").bytes();
    packet[40] = 99;
    packet.splice(20..20, [1; 4]);
    packet[0] += 1;
    packet[3] += 4;
    mend(&mut packet);
    packet.extend([0xee; 7]);
    peer.send_bytes(&packet);
    assert_eq!(peer.read(), Ok(10));
}

#[test]
fn an_unfinished_checksum_passes_only_if_allowed_and_exact() {
    for (is_allowed, error, expected) in
        [(true, 0, Ok(10)), (true, 1, Err(EAGAIN)), (false, 0, Err(EAGAIN))]
    {
        for is_ipv6 in [false, true] {
            let config = Config { takes_unfinished_checksums: is_allowed, ..Config::default() };
            let mut peer = Peer::with(config, is_ipv6, 1).accepted(PLAIN);
            let mut packet = peer.segment(". 1:11 ack 1").bytes();
            let (field, unfinished) = (header_length(&packet) + 16, pseudo_sum(&packet) ^ error);
            packet[field..field + 2].copy_from_slice(&unfinished.to_be_bytes());
            peer.send_bytes(&packet);
            assert_eq!(peer.read(), expected);
        }
    }
}
