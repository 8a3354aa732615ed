//! Holds a server's port in Linux.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::introspect::procfs;

/// The dummy address of RFC 7600.
const NOBODY: [u8; 4] = [192, 0, 0, 8];

/// Linux's own, which may outlive their listener.
fn has_connections(address: SocketAddr) -> io::Result<bool> {
    /// ESTABLISHED, FIN-WAIT-1 and CLOSE-WAIT, in which data can still be on its way.
    const STATES: [&str; 3] = ["01", "04", "08"];
    let hex = |bytes: &[u8]| {
        String::from_iter(
            bytes.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word))),
        )
    };
    let forms = match address.ip() {
        IpAddr::V4(four) => vec![hex(&four.octets()), hex(&four.to_ipv6_mapped().octets())],
        IpAddr::V6(six) => vec![hex(&six.octets())],
    };
    let forms = Vec::from_iter(forms.iter().map(|ip| format!("{ip}:{:04X}", address.port())));
    let read = |name| procfs::read_optional(&format!("/proc/thread-self/net/{name}"));
    let is_open = |line: &str| match Vec::from_iter(line.split_whitespace().take(4))[..] {
        [_, local, _, state] => STATES.contains(&state) && forms.iter().any(|form| form == local),
        _ => false,
    };
    Ok((read("tcp")? + &read("tcp6")?).lines().any(is_open))
}

/// Keeps Linux from giving the port to anyone else. The socket never listens, so Linux turns away
/// whatever reaches it.
pub fn reserve(mut address: SocketAddr, ifindex: u32) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let open = |family| net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    let socket = open(family)?;
    if let SocketAddr::V6(six) = &mut address {
        six.set_scope_id(ifindex);
    }
    match net::bind(&socket, &address) {
        Err(Errno::ADDRINUSE) if address.port() != 0 && !has_connections(address)? => {}
        other => return Ok(other.map(|()| socket)?),
    }
    // What a former server has left in TIME-WAIT is no obstacle, but this socket is to be one.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &address)?;
    sockopt::set_socket_reuseaddr(&socket, false)?;
    // inet_csk_get_port() looks for no conflict until a socket without that option has had the port.
    let other = open(AddressFamily::INET)?;
    sockopt::set_ip_freebind(&other, true)?;
    let _ = net::bind(&other, &SocketAddr::from((NOBODY, address.port())));
    Ok(socket)
}
