//! The VLANs of bridges and their ports.

use std::io;

use super::layer_message::BR_STATE_FORWARDING;
use crate::netlink::{Request, Socket};
use crate::snapshot::{Link, VlanRange};

pub const RTNLGRP_BRVLAN: u32 = 33;
pub const RTM_NEWVLAN: u16 = 112;
pub const RTM_DELVLAN: u16 = 113;
const RTM_GETVLAN: u16 = 114;
const ENTRY: u16 = 1;
const ENTRY_INFO: u16 = 1;
const ENTRY_RANGE: u16 = 2;
const ENTRY_STATE: u16 = 3;
const PVID: u16 = 2;
const UNTAGGED: u16 = 4;

/// `br_vlan_msg`
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Header {
    family: u8,
    reserved: [u8; 3],
    ifindex: u32,
}

/// Fills in the `vlans` of the bridges that filter them, and of their ports.
pub fn read(socket: &mut Socket, links: &mut [Link]) -> io::Result<()> {
    let filters = |link: &&Link| link.bridge().is_some_and(|bridge| bridge.filters_vlans);
    let bridges: Vec<u32> = links.iter().filter(filters).map(|link| link.ifindex).collect();
    if bridges.is_empty() {
        return Ok(());
    }
    let request =
        Request::new(RTM_GETVLAN, Header { family: libc::AF_BRIDGE as u8, ..Default::default() });
    let listed = socket.dump(&request, |message| {
        let (header, entries) = message.payload.split::<Header>()?;
        let mut ranges = Vec::new();
        for (_, entry) in entries.iter().filter(|&(kind, _)| kind == ENTRY) {
            let entry = entry.nested()?;
            ranges.extend(entry.number::<[u16; 2]>(ENTRY_INFO).map(|[flags, first]| VlanRange {
                first,
                last: entry.number(ENTRY_RANGE).unwrap_or(first),
                is_pvid: flags & PVID != 0,
                untagged: flags & UNTAGGED != 0,
                forwards: entry.number(ENTRY_STATE) == Some(BR_STATE_FORWARDING),
            }));
        }
        Ok(Some((header.ifindex, ranges)))
    })?;
    for (ifindex, ranges) in listed {
        let link = links.iter_mut().find(|link| link.ifindex == ifindex);
        if let Some(link) = link.filter(|link| bridges.contains(&link.master.unwrap_or(ifindex))) {
            link.vlans.extend(ranges);
        }
    }
    Ok(())
}
