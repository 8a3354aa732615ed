use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use crate::Family;
use crate::netlink::headers::Ifaddrmsg;
use crate::netlink::{Request, Socket, Value};

pub fn read(socket: &mut Socket) -> io::Result<BTreeSet<(Ipv4Addr, u32)>> {
    let header = Ifaddrmsg { family: Family::Ipv4.code(), ..Default::default() };
    let addresses = socket.dump(&Request::new(libc::RTM_GETADDR, header), |message| {
        let (header, attributes) = message.payload.split::<Ifaddrmsg>()?;
        Ok(attributes
            .number::<[u8; 4]>(libc::IFA_LOCAL)
            .map(|local| (local.into(), header.ifindex)))
    })?;
    Ok(addresses.into_iter().collect())
}

/// Those of both families that anyone can reach it by.
pub fn of_link(socket: &mut Socket, ifindex: u32) -> io::Result<Vec<IpAddr>> {
    socket.dump(&Request::new(libc::RTM_GETADDR, Ifaddrmsg::default()), |message| {
        let (header, attributes) = message.payload.split::<Ifaddrmsg>()?;
        let address = attributes.get(libc::IFA_LOCAL).or(attributes.get(libc::IFA_ADDRESS));
        let is_wanted = header.ifindex == ifindex && header.scope < libc::RT_SCOPE_LINK;
        Ok(address.and_then(Value::address).filter(|_| is_wanted))
    })
}
