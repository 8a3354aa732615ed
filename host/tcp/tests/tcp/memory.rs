//! The heap stays bounded, whatever peers do.

use std::net::{Ipv4Addr, SocketAddr};

use shunt_tcp::{Config, Socket};

use crate::SECOND;
use crate::heap::growth;
use crate::script::{PLAIN, Peer};

const MB: usize = 1_000_000;

fn client(number: u32) -> SocketAddr {
    (Ipv4Addr::from_bits(0xc612_0000 + number / 1000), 1024 + (number % 1000) as u16).into()
}

fn limited(memory: usize) -> Peer {
    Peer::with(Config { memory, ..Config::default() }, false, 128)
}

fn open(peer: &mut Peer, number: u32) -> Socket {
    peer.remote = client(number);
    peer.send(&format!("S 0 {PLAIN}"));
    peer.send(". 1 ack 1");
    peer.accept();
    peer.socket
}

#[test]
fn a_hundred_thousand_idle_connections_take_under_100_mb() {
    let mut peer = Peer::listening();
    let held = growth(|| {
        for number in 0..100_000 {
            open(&mut peer, number);
            peer.send(". 1:101 ack 1");
            assert_eq!(peer.read(), Ok(100));
            peer.write(2000);
            peer.send(". 101 ack 2001");
        }
        peer.wait(600 * SECOND).is(&[]);
    });
    println!("{held} bytes");
    assert_eq!((peer.connections(), peer.stack.next_deadline()), (100_000, None));
    assert!(held < 100 * MB, "{held}");
}

#[test]
fn a_syn_flood_takes_little_and_keeps_nobody_out() {
    let mut peer = limited(256 * MB);
    let held = growth(|| {
        for number in 0..100_000 {
            peer.remote = client(number);
            assert_eq!(peer.send("S 0 mss 1460 sackOK wscale 7 ts 1").len(), 1);
        }
    });
    assert!(held < MB && peer.connections() == 128, "{held}");
    open(&mut peer, 100_000);
    peer.write(10).is(&[". 1:11 ack 1"]);
}

#[test]
fn tiny_segments_out_of_order_stay_within_the_limit() {
    for (connections, segments, step) in [(1, 30_000, 2), (300, 300, 200), (3000, 1, 60_000)] {
        let mut peer = limited(2 * MB);
        let held = growth(|| {
            for number in 0..connections {
                open(&mut peer, number);
                for start in (1..=segments).map(|index| 1 + index * step) {
                    peer.send(&format!(". {start}:{} ack 1", start + 1));
                }
            }
        });
        assert!(held < 3 * MB + 1000 * connections as usize, "{held} for {connections}");
    }
}

#[test]
fn data_that_is_never_read_stays_within_the_limit() {
    let mut peer = limited(2 * MB);
    let held = growth(|| {
        for number in 0..200 {
            open(&mut peer, number);
            for start in (1..100_000).step_by(1000) {
                peer.send(&format!(". {start}:{} ack 1", start + 1000));
            }
        }
    });
    assert!(held < 3 * MB, "{held}");
}

#[test]
fn peers_that_never_acknowledge_stay_within_the_limit_and_go() {
    let (mut peer, bytes) = (limited(4 * MB), vec![0; MB]);
    let held = growth(|| {
        for number in 0..200 {
            let socket = open(&mut peer, number);
            while peer.stack.write(socket, &bytes).is_ok() {}
            peer.close();
        }
    });
    assert!(held < 5 * MB, "{held}");
    peer.wait(3600 * SECOND);
    assert_eq!((peer.connections(), peer.stack.stats().buffered_bytes), (0, 0));
}

#[test]
fn a_flood_of_tiny_sacks_takes_little() {
    let mut peer = Peer::established();
    peer.write(10_000);
    let held = growth(|| {
        for start in (2..10_000).step_by(2) {
            peer.send(&format!(". 1 ack 1 sack {start}:{}", start + 1));
        }
    });
    assert!(held < 20_000, "{held}");
}

#[test]
fn connections_that_come_and_go_leave_nothing() {
    let mut peer = Peer::with(Config { connections: 100, ..Config::default() }, false, 16);
    let held = growth(|| {
        for number in 0..50_000 {
            peer.remote = client(number);
            peer.send("S 0");
            peer.send(". 1 ack 1");
            // Events are never taken, and time never passes.
            if let Ok(socket) = peer.stack.accept(peer.listener) {
                peer.send(". 1:11 ack 1");
                peer.stack.abort(socket).unwrap();
                peer.flush();
            }
        }
    });
    assert!(held < 100_000 && peer.stack.stats().accepted == 50_000, "{held}");
}

#[test]
fn the_limit_on_connections_includes_time_wait() {
    let mut peer = Peer::with(Config { connections: 100, ..Config::default() }, false, 16);
    for number in 0..1000 {
        peer.remote = client(number);
        peer.send("S 0");
        peer.send(". 1 ack 1");
        if let Ok(socket) = peer.stack.accept(peer.listener) {
            peer.socket = socket;
            peer.close();
            peer.send("F. 1 ack 2");
        }
        assert!(peer.connections() <= 100);
    }
    assert!(peer.connections() >= 99);
}
