//! The handshake and its options (RFC 9293 3.5, RFC 7323, RFC 6528).

use std::collections::HashSet;

use shunt_tcp::Config;

use super::assert_near;
use crate::script::{EAGAIN, ECONNREFUSED, ENETUNREACH, ETIMEDOUT, PLAIN, Peer, errno};
use crate::{MS, SECOND};

#[test]
fn only_offered_options_are_answered() {
    for (offer, expected) in [
        ("", (false, false, None)),
        ("sackOK", (true, false, None)),
        ("wscale 0", (false, true, None)),
        ("ts 77", (false, false, Some(77))),
        ("mss 1400 sackOK wscale 7 ts 77", (true, true, Some(77))),
    ] {
        for (is_ipv6, mss) in [(false, 1460), (true, 1440)] {
            let answer = Peer::with(Config::default(), is_ipv6, 1).send(&format!("S 0 {offer}"));
            let reply = &answer.is(&["S. 0 ack 1"])[0];
            let echo = reply.timestamp.map(|(_, echo)| echo);
            assert_eq!((reply.sack_permitted, reply.scale.is_some(), echo), expected, "{offer}");
            assert_eq!(reply.mss, Some(mss));
        }
    }
}

#[test]
fn segments_fit_the_mss_with_their_options() {
    for (is_ipv6, offer, size) in [
        (false, "", 536),
        (true, "", 1220),
        (false, "mss 1000", 1000),
        (false, "mss 1000 ts 100", 988),
        (false, "mss 9000", 1460),
        (true, "mss 9000 ts 100", 1428),
    ] {
        let mut peer = Peer::with(Config::default(), is_ipv6, 1).accepted(offer);
        assert_eq!(peer.write(3000)[0].payload.len(), size, "{offer}");
    }
}

#[test]
fn an_absurd_mss_still_lets_data_flow() {
    for offer in ["mss 0 ts 100", "mss 1", "mss 12 ts 100"] {
        assert!(Peer::listening().accepted(offer).write(3000).bytes() > 0, "{offer}");
    }
}

#[test]
fn connect_offers_every_option_and_uses_only_the_agreed() {
    let (mut peer, answer) = Peer::connecting();
    let syn = &answer.is(&["S 0"])[0];
    assert!(
        syn.mss == Some(1460)
            && syn.sack_permitted
            && syn.scale.is_some()
            && syn.timestamp.is_some()
    );
    assert_eq!(peer.events(), []);
    let answer = peer.send("S. 0 ack 1 mss 1000");
    let ack = &answer.is(&[". 1 ack 1"])[0];
    assert!(ack.timestamp.is_none() && ack.window > 30_000, "{ack:?}");
    assert!(matches!(peer.events()[..], [event] if event.writable && !event.failed));
    peer.send(". 101:201 ack 1").is(&[". 1 ack 1"]);
}

#[test]
fn a_syn_is_repeated_with_back_off_and_then_given_up() {
    let (mut peer, _) = Peer::connecting();
    let answer = peer.wait(20 * SECOND);
    assert_near(&answer.is(&["S 0"; 4]).gaps(), &[SECOND, 2 * SECOND, 4 * SECOND, 8 * SECOND]);
    peer.wait(400 * SECOND);
    assert!(
        matches!(peer.events()[..], [event] if event.failed && event.readable && event.writable)
    );
    assert_eq!(peer.read(), Err(ETIMEDOUT));
    peer.close().is(&[]);
    assert_eq!((peer.connections(), &peer.tap.released[..]), (0, &[peer.local][..]));
}

#[test]
fn only_a_reset_that_acknowledges_the_syn_refuses() {
    let (mut peer, _) = Peer::connecting();
    for line in ["R 0", "R. 0 ack 0", "R. 0 ack 2", ". 0 ack 1"] {
        peer.send(line).is(&[]);
    }
    peer.send("S. 0 ack 2").is(&["R 2"]);
    peer.send("S. 0 ack 0").is(&["R 0"]);
    assert_eq!(peer.events(), []);
    peer.send("R. 0 ack 1").is(&[]);
    assert_eq!(peer.read(), Err(ECONNREFUSED));
}

#[test]
fn connect_without_a_route_fails() {
    let mut peer = Peer::listening();
    peer.tap.mtu = None;
    peer.local.set_port(50_000);
    peer.socket = peer.stack.connect(peer.local, peer.remote).unwrap();
    peer.flush().is(&[]);
    assert!(peer.events()[0].failed);
    assert_eq!(peer.read(), Err(ENETUNREACH));
    peer.close();
    assert_eq!(peer.tap.released, [peer.local]);
}

#[test]
fn both_ends_can_open_at_once() {
    for last in ["S. 0 ack 1 mss 1000", ". 1 ack 1"] {
        let (mut peer, _) = Peer::connecting();
        peer.send("S 0 mss 1000").is(&["S. 0 ack 1"]);
        peer.send(last);
        // The peer answers our SYN-ACK, which to it is an old segment, with an ACK.
        peer.send(". 1 ack 1");
        assert!(peer.events()[0].writable);
        peer.write(10).is(&[". 1:11 ack 1"]);
    }
}

#[test]
fn a_closed_port_resets_all_but_resets() {
    let mut peer = Peer::listening();
    peer.local.set_port(81);
    peer.send("S 0").is(&["R. 0 ack 1"]);
    peer.send("F 5:15").is(&["R. 0 ack 16"]);
    peer.send(". 5:15 ack 70").is(&["R 70"]);
    peer.send("R. 5 ack 70").is(&[]);
    assert_eq!(peer.stack.stats().resets_sent, 3);
}

#[test]
fn a_listener_takes_nothing_but_a_syn() {
    let mut peer = Peer::listening();
    peer.send(". 1 ack 70").is(&["R 70"]);
    peer.send("S. 0 ack 70").is(&["R 70"]);
    peer.send("SR 0").is(&[]);
    peer.send("F 0");
    assert_eq!(peer.connections(), 0);
}

#[test]
fn a_half_open_connection_repeats_itself_and_expires() {
    let mut peer = Peer::listening();
    peer.send("S 0");
    let start = peer.local_start;
    assert_near(&peer.wait(1500 * MS).is(&["S. 0 ack 1"]).times, &[SECOND]);
    peer.send("S 0").is(&["S. 0 ack 1"]);
    assert_eq!(peer.local_start, start);
    peer.send(". 1 ack 5").is(&["R 5"]);
    assert_eq!(errno(peer.stack.accept(peer.listener)), Err(EAGAIN));
    peer.wait(300 * SECOND);
    assert_eq!((peer.connections(), peer.events()), (0, vec![]));
}

#[test]
fn a_reset_half_open_connection_leaves_no_trace() {
    let mut peer = Peer::with(Config::default(), false, 1);
    peer.send("S 0");
    peer.send("R 1").is(&[]);
    assert_eq!((peer.connections(), peer.events()), (0, vec![]));
    assert_eq!(peer.accepted(PLAIN).stack.stats().cookies_sent, 0);
}

#[test]
fn data_and_a_fin_can_complete_the_handshake() {
    let mut peer = Peer::listening();
    peer.send("S 0");
    peer.send_and_wait("F. 1:101 ack 1").is(&[". 1 ack 102"]);
    assert!(
        matches!(peer.events()[..], [event] if event.socket == peer.listener && event.readable)
    );
    peer.socket = peer.stack.accept(peer.listener).unwrap();
    assert!(peer.events().iter().any(|event| event.socket == peer.socket && event.readable));
    assert_eq!([peer.read(), peer.read()], [Ok(100), Ok(0)]);
}

#[test]
fn initial_sequence_numbers_depend_on_secret_addresses_and_time() {
    let start = |secret, port, delay| {
        let mut peer = Peer::with(Config { secret: [secret; 16], ..Config::default() }, false, 1);
        peer.remote.set_port(port);
        peer.wait(delay);
        peer.send("S 0");
        peer.local_start
    };
    let by_port: Vec<_> = (1..=256).map(|port| start(1, port, 0)).collect();
    let by_secret: Vec<_> = (0..=255).map(|secret| start(secret, 1, 0)).collect();
    for numbers in [by_port, by_secret] {
        let steps: HashSet<_> =
            numbers.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).collect();
        assert_eq!(steps.len(), 255);
        for bit in 0..32 {
            let set = numbers.iter().filter(|&number| number >> bit & 1 == 1).count();
            assert!((80..176).contains(&set), "bit {bit} is set in {set} of 256");
        }
    }
    assert!(start(1, 1, SECOND).wrapping_sub(start(1, 1, 0)) as i32 >= 250_000);
}
