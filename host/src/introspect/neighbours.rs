//! The ARP and neighbour discovery tables, kept up to date entry by entry.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use shunt_helpers::{Freshness, Hop};

use crate::Family;
use crate::netlink::headers::Ndmsg;
use crate::netlink::{Message, Request, Socket, Value};

const FRESH: u16 =
    libc::NUD_PERMANENT | libc::NUD_NOARP | libc::NUD_REACHABLE | libc::NUD_DELAY | libc::NUD_PROBE;

#[derive(Default)]
pub struct Neighbours {
    usable: BTreeMap<Hop, Freshness>,
    /// Addresses that Linux takes for no gateway, though the helper does.
    barred: BTreeSet<Ipv4Addr>,
    changed: BTreeSet<Hop>,
}

impl Neighbours {
    pub fn reread(&mut self, socket: &mut Socket) -> io::Result<()> {
        let entries = socket.dump(&Request::new(libc::RTM_GETNEIGH, Ndmsg::default()), decode)?;
        self.changed.extend(std::mem::take(&mut self.usable).into_keys());
        entries.into_iter().for_each(|(hop, state)| self.set(hop, state));
        Ok(())
    }

    pub fn apply(&mut self, message: Message<'_>) -> io::Result<()> {
        if let Some((hop, state)) = decode(message)? {
            self.set(hop, state);
        }
        Ok(())
    }

    pub fn bar(&mut self, addresses: BTreeSet<Ipv4Addr>) {
        let toggled = &addresses ^ &self.barred;
        self.changed.extend(self.usable.keys().filter(|hop| is_among(hop, &toggled)));
        self.barred = addresses;
    }

    /// The new state of each neighbour that changed since the last call.
    pub fn take_changes(&mut self) -> Vec<(Hop, Option<Freshness>)> {
        let changed = std::mem::take(&mut self.changed).into_iter();
        let state = |hop| self.usable.get(&hop).filter(|_| !is_among(&hop, &self.barred));
        changed.map(|hop| (hop, state(hop).copied())).collect()
    }

    fn set(&mut self, hop: Hop, state: Option<Freshness>) {
        let before = match state {
            Some(state) => self.usable.insert(hop, state),
            None => self.usable.remove(&hop),
        };
        // Also when the state is the same, since the link-layer address may not be.
        if before.or(state).is_some() {
            self.changed.insert(hop);
        }
    }
}

fn is_among(hop: &Hop, addresses: &BTreeSet<Ipv4Addr>) -> bool {
    matches!(hop.address, Some(IpAddr::V4(address)) if addresses.contains(&address))
}

fn decode(message: Message<'_>) -> io::Result<Option<(Hop, Option<Freshness>)>> {
    let (header, attributes) = message.payload.split::<Ndmsg>()?;
    if Family::from_code(header.family).is_none() || header.flags & libc::NTF_PROXY != 0 {
        return Ok(None);
    }
    let state = match header.state {
        _ if message.kind != libc::RTM_NEWNEIGH => None,
        state if state & FRESH != 0 => Some(Freshness::Fresh),
        state if state & libc::NUD_STALE != 0 => Some(Freshness::Stale),
        _ => None,
    };
    let address = attributes.get(libc::NDA_DST).and_then(Value::address);
    Ok(address.map(|_| (Hop { ifindex: header.ifindex, address }, state)))
}
