//! Keeps mirror ports promiscuous, since their frames are for other stations.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use crate::error::Doing;
use crate::placement::Stage;
use crate::{Graph, Result, sockopt};

/// By ifindex. The kernel undoes a socket's membership when it closes, however shunt ends.
#[derive(Default)]
pub struct Mirrors(BTreeMap<u32, OwnedFd>);

impl Mirrors {
    pub fn follow(&mut self, graph: &Graph) -> Result<()> {
        let mirrors = graph.ports.iter().filter(|port| port.stages.contains(&Stage::Consume));
        let mirrors: Vec<_> = mirrors.map(|port| &port.link).collect();
        self.0.retain(|ifindex, _| mirrors.iter().any(|link| link.ifindex == *ifindex));
        for link in mirrors {
            let Entry::Vacant(place) = self.0.entry(link.ifindex) else { continue };
            match promiscuous(link.ifindex) {
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => {}
                socket => _ = place.insert(socket.doing("make a mirror port promiscuous")?),
            }
        }
        Ok(())
    }
}

fn promiscuous(ifindex: u32) -> io::Result<OwnedFd> {
    // With no protocol it receives nothing.
    let socket = socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    let request = libc::packet_mreq {
        mr_ifindex: ifindex as i32,
        mr_type: libc::PACKET_MR_PROMISC as u16,
        mr_alen: 0,
        mr_address: [0; 8],
    };
    sockopt::set(socket.as_fd(), libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, request)?;
    Ok(socket)
}
