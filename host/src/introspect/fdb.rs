//! The forwarding databases of bridges and VXLAN devices. Only their changes are kept here.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;

use shunt_helpers::{Station, Whereabouts};

use crate::netlink::headers::Ndmsg;
use crate::netlink::{Attributes, Message, Request, Socket};
use crate::probe;

const NDA_MASTER: u16 = 9;
const NDA_FDB_EXT_ATTRS: u16 = 14;
const NDA_FLAGS_EXT: u16 = 15;
const NTF_EXT_LEARNED: u8 = 0x10;
/// Clock ticks in a second, as user space gets them.
const USER_HZ: u64 = 100;

#[derive(Default)]
pub struct StationChanges {
    pub changed: BTreeMap<Station, Option<Whereabouts>>,
    /// `changed` has every station that there is.
    pub is_whole: bool,
}

impl StationChanges {
    pub fn is_empty(&self) -> bool {
        self.changed.is_empty() && !self.is_whole
    }

    /// `now` is a recent jiffy.
    pub fn reread(&mut self, socket: &mut Socket, now: u64) -> io::Result<()> {
        let header = Ndmsg { family: libc::AF_BRIDGE as u8, ..Default::default() };
        let entries = socket
            .dump(&Request::new(libc::RTM_GETNEIGH, header), |message| decode(message, now))?;
        *self = Self { changed: entries.into_iter().collect(), is_whole: true };
        Ok(())
    }

    pub fn apply(&mut self, message: Message<'_>, now: u64) -> io::Result<()> {
        self.changed.extend(decode(message, now)?);
        Ok(())
    }
}

fn decode(message: Message<'_>, now: u64) -> io::Result<Option<(Station, Option<Whereabouts>)>> {
    let (header, attributes) = message.payload.split::<Ndmsg>()?;
    let mac = attributes.number::<[u8; 6]>(libc::NDA_LLADDR);
    let is_unicast = |mac: &[u8; 6]| mac[0] & 1 == 0 && *mac != [0; 6];
    let Some(mac) = mac.filter(is_unicast).filter(|_| header.family == libc::AF_BRIDGE as u8)
    else {
        return Ok(None);
    };
    let vid = attributes.number(libc::NDA_VLAN).unwrap_or(0);
    let (device, whereabouts) = match attributes.number(NDA_MASTER) {
        Some(bridge) => (bridge, of_bridge(header, attributes, now)),
        // A driver lists its own address filter too; a bridge's must not hide its FDB.
        None if attributes.get(libc::NDA_CACHEINFO).is_none() => return Ok(None),
        None => (header.ifindex, of_tunnel(header, attributes)),
    };
    let exists = message.kind == libc::RTM_NEWNEIGH;
    Ok(Some((Station { device, mac, vid }, whereabouts.filter(|_| exists))))
}

fn of_bridge(header: Ndmsg, attributes: Attributes<'_>, now: u64) -> Option<Whereabouts> {
    // A locked entry, or something newer.
    if attributes.number::<u32>(NDA_FLAGS_EXT).unwrap_or(0) != 0
        || !attributes.ends_by(NDA_FLAGS_EXT)
    {
        return None;
    }
    if header.state == libc::NUD_PERMANENT {
        return Some(Whereabouts::Local);
    }
    let is_fixed = header.state == libc::NUD_NOARP || header.flags & NTF_EXT_LEARNED != 0;
    let is_watched = attributes.get(NDA_FDB_EXT_ATTRS).is_some();
    let [_, _, silence] = attributes.number::<[u32; 3]>(libc::NDA_CACHEINFO)?;
    let seen_at = now.saturating_sub(u64::from(silence) * probe::hz() / USER_HZ);
    Some(Whereabouts::Port {
        ifindex: header.ifindex,
        seen_at: (!is_fixed || is_watched).then_some(seen_at),
    })
}

/// Only an entry that never ages, and that overrides nothing of its device's.
fn of_tunnel(header: Ndmsg, attributes: Attributes<'_>) -> Option<Whereabouts> {
    let plain = [libc::NDA_DST, libc::NDA_LLADDR, libc::NDA_CACHEINFO];
    let remote = attributes.get(libc::NDA_DST).filter(|address| address.0.len() == 4)?;
    (header.state & (libc::NUD_PERMANENT | libc::NUD_NOARP) != 0
        && attributes.iter().all(|(kind, _)| plain.contains(&kind)))
    .then_some(Whereabouts::Remote(Ipv4Addr::from(remote.read::<[u8; 4]>()?)))
}
