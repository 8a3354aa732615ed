//! Clients that take too long.

use std::fs::File;

use shunt_http::Limits;

use crate::answers::statuses;
use crate::net::{Net, SECOND, State, get};
use crate::site::Site;

#[test]
fn silent_and_dripping_clients() {
    let site = Site::new();
    let request = get("/", "");
    let rows: [(&str, &str, u64, &[u16]); _] = [
        ("", "", 10, &[]),
        ("GET /", "", 10, &[408]),
        ("GET /", "a", 10, &[408]),
        ("\r\n", "\r\n", 10, &[]),
        (&request, "", 60, &[200]),
        (&(request.clone() + "GET / HTTP/1.1\r\n"), "A: b\r\n", 10, &[200, 408]),
    ];
    for (start, drip, seconds, expected) in rows {
        let mut net = Net::new(site.files());
        let socket = net.connect();
        net.send(socket, start.as_bytes());
        for _ in 1..seconds {
            net.pass(SECOND);
            net.send(socket, drip.as_bytes());
        }
        let (early, state) = net.receive(socket);
        assert_eq!(state, State::Open, "{start:?}");
        net.pass(2 * SECOND);
        let (late, state) = net.receive(socket);
        assert_eq!((&*statuses(&[early, late].concat()), state), (expected, State::Closed));
    }
}

#[test]
fn a_connection_in_use_stays_while_its_neighbours_go() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    let sockets = [(); 3].map(|()| net.connect());
    for socket in sockets {
        net.send(socket, get("/", "").as_bytes());
    }
    for _ in 0..3 {
        net.pass(59 * SECOND);
        net.send(sockets[1], get("/", "").as_bytes());
    }
    let states = sockets.map(|socket| net.receive(socket).1);
    assert_eq!(states, [State::Closed, State::Open, State::Closed]);
}

/// The shorter file fits into the send buffer, so that the server has nothing left to write.
#[test]
fn readers_must_keep_a_least_pace() {
    let site = Site::new();
    let limits = Limits { send_bytes: 200_000, ..Limits::default() };
    for length in [900_000, 3_000_000] {
        File::create(site.root.join("f")).unwrap().set_len(length).unwrap();
        for fields in ["", "Connection: close\r\n"] {
            for (pace, is_cut_off) in [(0, true), (3_000, true), (20_000, false)] {
                let mut net = Net::with(site.files(), limits.clone(), Default::default());
                let socket = net.connect();
                net.send(socket, get("/f", fields).as_bytes());
                for _ in 0..63 {
                    net.pass(SECOND);
                    let _ = net.client.read(socket, &mut vec![0; pace]);
                }
                let state = net.receive(socket).1;
                assert_eq!(state == State::Reset, is_cut_off, "{length} {fields:?} {pace}");
            }
        }
    }
}

#[test]
fn idle_connections_share_their_wake_ups() {
    let site = Site::new();
    let mut net = Net::new(site.files());
    for _ in 0..300 {
        net.connect();
        net.pass(SECOND / 100);
    }
    let mut wake_ups = 0;
    while let Some(until) = net.until {
        net.pass(until - net.now);
        wake_ups += 1;
    }
    assert!((1..=4).contains(&wake_ups), "{wake_ups}");
}
