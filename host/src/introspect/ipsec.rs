//! The destinations that IPsec policies select.

use std::io;
use std::mem::offset_of;

use ipnet::IpNet;
use rustix::net::netlink::XFRM;

use crate::netlink::{Request, Socket, Value};
use crate::snapshot::Ipsec;
use crate::{Family, abi};

pub const XFRMNLGRP_EXPIRE: u32 = 2;
pub const XFRMNLGRP_POLICY: u32 = 4;
const XFRM_MSG_GETPOLICY: u16 = 0x15;
const XFRM_POLICY_OUT: u8 = 1;
const XFRM_POLICY_FWD: u8 = 2;

/// `xfrm_userpolicy_info`, up to the direction.
#[repr(C)]
struct Policy {
    destination: [u8; 16],
    source: [u8; 16],
    ports: [u16; 4],
    family: u16,
    destination_length: u8,
    source_length: u8,
    protocol_ifindex_user: [u32; 3],
    lifetimes: [u64; 12],
    priority_and_index: [u32; 2],
    direction: u8,
}

pub fn read(survey: &abi::survey) -> io::Result<Ipsec> {
    let mut ipsec = Ipsec {
        blocks_by_default: survey.ipsec_blocks_by_default != 0,
        guards_input: survey.ipsec_inbound != 0,
        ..Ipsec::default()
    };
    if survey.ipsec_policies == 0 {
        return Ok(ipsec);
    }
    let everything = Family::ALL.map(Family::everything);
    // Without xfrm_user, the policies came through PF_KEY.
    let Some(mut socket) = Socket::optional(XFRM)? else {
        return Ok(Ipsec { destinations: everything.into(), ..ipsec });
    };
    let selected = socket.dump(&Request::new(XFRM_MSG_GETPOLICY, ()), |message| {
        // The other directions are local delivery and single sockets.
        let direction = message.payload.at(offset_of!(Policy, direction));
        let applies = matches!(direction, Some(XFRM_POLICY_OUT | XFRM_POLICY_FWD));
        Ok(applies.then(|| destination(message.payload)))
    })?;
    for destination in selected {
        match destination {
            Some(prefix) => ipsec.destinations.extend([prefix]),
            None => ipsec.destinations.extend(everything),
        }
    }
    Ok(ipsec)
}

fn destination(policy: Value<'_>) -> Option<IpNet> {
    let family = policy.at::<u16>(offset_of!(Policy, family))?;
    let address = match Family::from_code(family.try_into().ok()?)? {
        Family::Ipv4 => policy.at::<[u8; 4]>(offset_of!(Policy, destination))?.into(),
        Family::Ipv6 => policy.at::<[u8; 16]>(offset_of!(Policy, destination))?.into(),
    };
    IpNet::new(address, policy.at(offset_of!(Policy, destination_length))?).ok().map(|p| p.trunc())
}
