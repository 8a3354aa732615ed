use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;

use crate::Family;
use crate::netlink::headers::Ifaddrmsg;
use crate::netlink::{Request, Socket};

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
