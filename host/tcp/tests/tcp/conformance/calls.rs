//! What the API promises to users and drivers.

use shunt_tcp::{Config, Socket};

use crate::SECOND;
use crate::script::{EADDRINUSE, EAGAIN, EBADF, PLAIN, Peer, errno};

#[test]
fn a_stale_or_invented_handle_reaches_nothing() {
    let mut peer = Peer::established();
    let stale = peer.socket;
    peer.send(". 1:11 ack 1");
    peer.stack.abort(stale).unwrap();
    peer.flush();
    assert_eq!(peer.events(), []);
    let Peer { stack, socket, .. } = &mut peer.accepted(PLAIN);
    assert_eq!(Socket::from_bits(socket.to_bits()), *socket);
    for handle in [stale, Socket::from_bits(0), Socket::from_bits(u64::MAX)] {
        let results = [
            stack.read(handle, &mut [0]).map(drop),
            stack.write(handle, &[0]).map(drop),
            stack.room(handle).map(drop),
            stack.unacknowledged(handle).map(drop),
            stack.accept(handle).map(drop),
            stack.local_address(handle).map(drop),
            stack.peer_address(handle).map(drop),
            stack.set_token(handle, 1),
            stack.set_keep_alive(handle, None),
            stack.shutdown(handle),
            stack.close(handle),
            stack.abort(handle),
        ];
        assert_eq!(results.map(errno), [Err(EBADF); 12]);
    }
    assert_eq!(errno(stack.write(*socket, &[0])), Ok(1));
}

#[test]
fn addresses_in_use_are_refused() {
    let (mut peer, _) = Peer::connecting();
    assert!(peer.stack.connect(peer.local, peer.remote).is_err());
    let listening = peer.stack.local_address(peer.listener).unwrap();
    assert_eq!(errno(peer.stack.listen(listening, 1)), Err(EADDRINUSE));
}

#[test]
fn events_are_edges_and_carry_the_token() {
    let mut peer = Peer::established();
    peer.stack.set_token(peer.socket, 7).unwrap();
    peer.send(". 1:11 ack 1");
    peer.send(". 11:21 ack 1");
    assert!(peer.stack.has_events());
    assert!(
        matches!(peer.events()[..], [event] if event.token == 7 && event.readable && !event.writable)
    );
    peer.write(10);
    peer.send(". 21 ack 11");
    assert!(!peer.stack.has_events());
}

#[test]
fn writable_follows_a_short_write_or_no_room() {
    for length in [2000, 3000] {
        let config = Config { send_buffer: 2000, ..Config::default() };
        let mut peer = Peer::with(config, false, 1).accepted(PLAIN);
        assert_eq!(errno(peer.stack.write(peer.socket, &vec![0; length])), Ok(2000));
        if length == 2000 {
            assert_eq!(errno(peer.stack.room(peer.socket)), Ok(0));
        }
        peer.flush();
        peer.send(". 1 ack 2001");
        assert!(matches!(peer.events()[..], [event] if event.writable));
    }
}

#[test]
fn writable_follows_when_another_connection_frees_the_memory() {
    let config = Config { memory: 100_000, ..Config::default() };
    let (mut peer, mut sockets) = (Peer::with(config, false, 1), Vec::new());
    for port in 1..100 {
        peer.remote.set_port(port);
        peer = peer.accepted(PLAIN);
        sockets.push(peer.socket);
    }
    let (hoarders, starved): (Vec<_>, Vec<_>) =
        sockets.into_iter().partition(|&socket| peer.stack.write(socket, &[0; 10_000]).is_ok());
    assert!(!starved.is_empty());
    for socket in hoarders {
        peer.stack.abort(socket).unwrap();
    }
    peer.wait(SECOND);
    let woken = peer.events().into_iter().filter(|event| event.writable).map(|event| event.socket);
    assert_eq!(woken.collect::<Vec<_>>(), starved);
}

#[test]
fn a_stranger_is_left_to_the_next_queue() {
    let mut peer = Peer::listening();
    for (line, is_taken) in
        [(". 1 ack 1", false), ("R 1", false), ("S. 0 ack 1", false), ("S 0", true), ("R 1", true)]
    {
        let packet = peer.segment(line).bytes();
        assert_eq!(peer.stack.receive(&mut peer.tap, &packet, false), is_taken, "{line}");
        assert!(is_taken || (peer.flush().is_empty() && peer.stack.stats().segments_in == 0));
    }
    assert!(peer.stack.receive(&mut peer.tap, &[0x45; 30], false));
}

#[test]
fn a_full_wire_loses_nothing_and_is_shared_fairly() {
    let mut peer = Peer::established();
    let first = peer.socket;
    peer.remote.set_port(1);
    let mut peer = peer.accepted(PLAIN);
    peer.tap.room = 0;
    peer.stack.write(first, &[0; 10_000]).unwrap();
    peer.write(10_000).is(&[]);
    let mut ports = Vec::new();
    while peer.stack.next_deadline().is_some_and(|due| due <= peer.stack.now()) {
        peer.tap.room = 2;
        ports.extend(peer.flush().iter().map(|segment| segment.to.port()));
    }
    assert_eq!((ports.len(), peer.stack.stats().retransmitted), (20, 0));
    assert!(ports[..10].contains(&1) && ports[..10].contains(&40_000), "{ports:?}");
}

#[test]
fn abort_all_resets_everybody_over_a_narrow_wire() {
    let mut peer = Peer::listening();
    for port in 1..=10 {
        peer.remote.set_port(port);
        peer = peer.accepted(PLAIN);
    }
    peer.stack.abort_all();
    let mut resets = 0;
    while peer.stack.next_deadline().is_some_and(|due| due <= peer.stack.now()) {
        peer.tap.room = 3;
        resets += peer.flush().lines().iter().filter(|line| line.starts_with('R')).count();
    }
    assert_eq!(resets, 10);
    assert!(peer.read().is_err_and(|error| error != EAGAIN));
}
