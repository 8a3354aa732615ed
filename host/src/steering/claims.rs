//! The addresses and ports that a server takes from Linux.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net;
use shunt_loader::{Maps, SharedArray};

use super::reservation::reserve;
use super::{CLAIM_MAP, PORT_MAP, Paths};
use crate::snapshot::Link;
use crate::{Result, abi};

const PLACES: usize = abi::CLAIMED_ADDRESSES as usize;

pub struct Claims {
    shared: SharedArray<abi::claims>,
    ports: SharedArray<[u8; 8]>,
    ifindex: u32,
    paths: Paths,
    /// With the number of ports that each has.
    addresses: [Option<(IpAddr, usize)>; PLACES],
    /// With the number of times that each is claimed.
    reserved: HashMap<(IpAddr, u16), (OwnedFd, usize)>,
}

impl Claims {
    pub fn open(maps: &Maps, ifindex: u32) -> Result<Self> {
        let ports = maps.shared::<abi::claimed_ports>(PORT_MAP)?.flatten();
        Ok(Self {
            shared: maps.shared(CLAIM_MAP)?,
            ports,
            ifindex,
            paths: Paths::open(ifindex)?,
            addresses: [None; PLACES],
            reserved: HashMap::new(),
        })
    }

    fn change(&self, change: impl FnOnce(&mut abi::claims)) {
        let mut claims = self.shared.load(0);
        change(&mut claims);
        self.shared.store(0, &claims);
    }

    pub fn follow(&self, link: &Link) {
        self.change(|claims| {
            (claims.port.ifindex, claims.port.name) = (link.ifindex, link.raw_name);
            claims.port.mac = link.mac.unwrap_or_default();
        });
    }

    pub fn follow_firewall(&self, generation: u64, translates: bool) {
        self.change(|claims| {
            (claims.generation, claims.translates) = (generation, translates.into())
        });
    }

    /// What comes for an address that has left the host is Linux's to forward, until it is back.
    pub fn follow_addresses(&mut self) {
        // An IPv6 address loses its route while its link is down, and Linux resets at once after.
        let (mut used, kept) = (0, self.paths.addresses().unwrap_or_default());
        for (place, known) in self.addresses.iter().enumerate() {
            used |= u64::from(
                known.is_some_and(|(ip, _)| kept.contains(&ip) || self.paths.is_local(ip)),
            ) << place;
        }
        self.change(|claims| claims.used = used);
    }

    /// Returns it with the port that Linux has picked, if it had none.
    pub fn add(&mut self, mut address: SocketAddr, is_filtered: bool) -> io::Result<SocketAddr> {
        let ip = address.ip();
        let place = self.place_of(ip).or_else(|| self.addresses.iter().position(Option::is_none));
        let place = place
            .ok_or_else(|| io::Error::other(format!("a server has at most {PLACES} addresses")))?;
        if let Some((_, count)) = self.reserved.get_mut(&(ip, address.port())) {
            *count += 1;
            return Ok(address);
        }
        // With ip_nonlocal_bind, Linux would let it pass.
        if address.port() != 0 && !self.paths.is_local(ip) {
            return Err(Errno::ADDRNOTAVAIL.into());
        }
        let socket = reserve(address, self.ifindex)?;
        address.set_port(SocketAddr::try_from(net::getsockname(&socket)?)?.port());
        self.reserved.insert((ip, address.port()), (socket, 1));
        self.addresses[place].get_or_insert((ip, 0)).1 += 1;
        let mapped = match ip {
            IpAddr::V4(four) => four.to_ipv6_mapped(),
            IpAddr::V6(six) => six,
        };
        self.mark(address.port(), place, true);
        self.change(|claims| {
            claims.addresses[place] = bytemuck::cast(mapped.octets());
            claims.used |= 1 << place;
            claims.filtered |= u64::from(is_filtered) << place;
        });
        Ok(address)
    }

    pub fn has(&self, address: SocketAddr) -> bool {
        self.reserved.contains_key(&(address.ip(), address.port()))
    }

    pub fn remove(&mut self, address: SocketAddr) {
        let key = (address.ip(), address.port());
        let (Some(place), Some((_, count))) = (self.place_of(key.0), self.reserved.get_mut(&key))
        else {
            return;
        };
        *count -= 1;
        if *count > 0 {
            return;
        }
        self.mark(address.port(), place, false);
        self.reserved.remove(&key);
        self.addresses[place] =
            self.addresses[place].map(|(ip, ports)| (ip, ports - 1)).filter(|left| left.1 > 0);
        if self.addresses[place].is_none() {
            self.change(|claims| {
                claims.used &= !(1 << place);
                claims.filtered &= !(1 << place);
            });
        }
    }

    fn place_of(&self, ip: IpAddr) -> Option<usize> {
        self.addresses.iter().position(|known| known.is_some_and(|known| known.0 == ip))
    }

    fn mark(&self, port: u16, place: usize, is_claimed: bool) {
        let (index, byte) = (usize::from(port / 8), usize::from(port % 8));
        let mut word = self.ports.load(index);
        word[byte] = word[byte] & !(1 << place) | u8::from(is_claimed) << place;
        self.ports.store(index, &word);
    }
}

pub fn filtered(maps: &Maps) -> Result<Vec<IpAddr>> {
    let claims: abi::claims = maps.shared(CLAIM_MAP)?.load(0);
    let address = |place: usize| {
        Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(claims.addresses[place])).to_canonical()
    };
    Ok((0..PLACES).filter(|place| claims.filtered >> place & 1 != 0).map(address).collect())
}
