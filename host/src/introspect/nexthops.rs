//! Nexthop objects. With `nexthop_compat_mode` off, only they tell where a multipath route leads.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;

use shunt_helpers::Hop;

use crate::netlink::headers::Nhmsg;
use crate::netlink::{Request, Socket, Value};

pub const RTM_NEWNEXTHOP: u16 = 104;
pub const RTM_DELNEXTHOP: u16 = 105;
const RTM_GETNEXTHOP: u16 = 106;
const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;
const GROUP_ENTRY_SIZE: usize = 8;

/// The members of every group that has several, and the gateways of all.
pub fn read(socket: &mut Socket) -> io::Result<(BTreeSet<Hop>, BTreeSet<IpAddr>)> {
    let mut grouped = BTreeSet::<u32>::new();
    let hops = socket.dump(&Request::new(RTM_GETNEXTHOP, Nhmsg::default()), |message| {
        let (_, attributes) = message.payload.split::<Nhmsg>()?;
        if let Some(group) = attributes.get(NHA_GROUP).filter(|g| g.0.len() > GROUP_ENTRY_SIZE) {
            grouped.extend(group.0.chunks(GROUP_ENTRY_SIZE).filter_map(|e| Value(e).read::<u32>()));
        }
        let address = attributes.get(NHA_GATEWAY).and_then(Value::address);
        let hop = attributes.number(NHA_OIF).map(|ifindex| Hop { ifindex, address });
        Ok(attributes.number::<u32>(NHA_ID).zip(hop))
    })?;
    let hops: BTreeMap<u32, Hop> = hops.into_iter().collect();
    let gateways = hops.values().filter_map(|hop| hop.address).collect();
    Ok((grouped.iter().filter_map(|id| hops.get(id).copied()).collect(), gateways))
}
