//! Puts the stack's packets into Ethernet frames, for the next hop that Linux names.

use std::collections::{HashSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use shunt_host::Result;
use shunt_host::steering::Paths;
use shunt_tcp::{Micros, Wire};

use crate::device::Shared;
use crate::hops::{Hop, Hops, Mac, RETRY};
use crate::xsk::Transmitter;

pub const ETHERNET_HEADER: usize = 14;
/// Packets wait for their neighbour as in Linux, but one bound serves all neighbours.
const MOST_HELD: usize = 256;
const HOLD_TIME: Micros = 3_000_000;
const LONGEST_RETRY: Micros = 20_000;

struct Held {
    ends: (IpAddr, IpAddr),
    since: Micros,
    packet: Vec<u8>,
}

pub struct Ethernet {
    pub transmitter: Transmitter,
    pub hops: Hops,
    /// What the queue has claimed, for outgoing connections and for listeners.
    pub claims: HashSet<SocketAddr>,
    shared: Arc<Shared>,
    now: Micros,
    epochs: [u32; 2],
    mac: Mac,
    mtu: u32,
    held: VecDeque<Held>,
    next_retry: Micros,
}

impl Ethernet {
    pub fn new(shared: Arc<Shared>, transmitter: Transmitter) -> Result<Self> {
        let hops = Hops::new(Paths::open(shared.steering.link().ifindex)?);
        let (claims, held) = (HashSet::new(), VecDeque::new());
        let mut this = Self {
            transmitter,
            hops,
            claims,
            shared,
            now: 0,
            epochs: [0; 2],
            mac: [0; 6],
            mtu: 0,
            held,
            next_retry: 0,
        };
        this.read_link();
        Ok(this)
    }

    fn read_link(&mut self) {
        let link = self.shared.steering.link();
        self.mac = link.mac.unwrap_or_default();
        self.mtu = link.mtu.min((self.transmitter.longest_frame() - ETHERNET_HEADER) as u32);
    }

    pub fn advance(&mut self, now: Micros) {
        self.now = now;
        let epochs = [&self.shared.route_epoch, &self.shared.neighbour_epoch]
            .map(|epoch| epoch.load(Ordering::Acquire));
        if epochs[0] != self.epochs[0] {
            self.hops.forget_routes();
            self.read_link();
        } else if epochs[1] != self.epochs[1] {
            self.hops.forget_neighbours();
        }
        self.epochs = epochs;
        if self.next_deadline().is_some_and(|deadline| deadline <= now) {
            self.retry();
        }
    }

    pub fn next_deadline(&self) -> Option<Micros> {
        (!self.held.is_empty()).then_some(self.next_retry)
    }

    fn retry(&mut self) {
        for held in std::mem::take(&mut self.held) {
            let Held { ends, since, packet } = &held;
            let waits = match self.hops.find(*ends, self.now) {
                Hop::At(mac) => {
                    !self.put(mac, ends.1, packet.len(), |room| room.copy_from_slice(packet))
                }
                Hop::Unresolved => true,
                Hop::Unreachable => false,
            };
            if waits && self.now < since + HOLD_TIME {
                self.held.push_back(held);
            }
        }
        let youngest = self.held.back().map_or(0, |held| self.now - held.since);
        self.next_retry = self.now + youngest.clamp(RETRY, LONGEST_RETRY);
    }

    #[inline]
    fn put(
        &mut self,
        to: Mac,
        remote: IpAddr,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        let Some(frame) = self.transmitter.frame(ETHERNET_HEADER + length) else { return false };
        let (header, packet) = frame.split_at_mut(ETHERNET_HEADER);
        let ether_type = if remote.is_ipv4() { libc::ETH_P_IP } else { libc::ETH_P_IPV6 };
        header[..6].copy_from_slice(&to);
        header[6..12].copy_from_slice(&self.mac);
        header[12..].copy_from_slice(&(ether_type as u16).to_be_bytes());
        fill(packet);
        true
    }
}

impl Wire for Ethernet {
    fn mtu(&mut self, local: IpAddr, remote: IpAddr) -> Option<u16> {
        let route = self.hops.route((local, remote), self.now)?;
        Some(route.mtu.unwrap_or(self.mtu).min(self.mtu) as u16)
    }

    #[inline]
    fn send(
        &mut self,
        local: IpAddr,
        remote: IpAddr,
        length: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> bool {
        // One that the link no longer takes is lost, until the stack tries a smaller size.
        let hop = if length > self.mtu as usize {
            Hop::Unreachable
        } else {
            self.hops.find((local, remote), self.now)
        };
        if let Hop::At(mac) = hop {
            return self.put(mac, remote, length, fill);
        }
        let mut packet = vec![0; length];
        fill(&mut packet);
        if matches!(hop, Hop::Unresolved) {
            if self.held.len() == MOST_HELD {
                self.held.pop_front();
            }
            self.next_retry = if self.held.is_empty() {
                self.now + RETRY
            } else {
                self.next_retry.min(self.now + RETRY)
            };
            self.held.push_back(Held { ends: (local, remote), since: self.now, packet });
        }
        true
    }

    fn release(&mut self, local: SocketAddr) {
        if self.claims.remove(&local) {
            self.shared.steering.release(local);
        }
    }
}

impl Drop for Ethernet {
    fn drop(&mut self) {
        self.claims.drain().for_each(|address| self.shared.steering.release(address));
    }
}
