//! The addresses and ports that a server takes from Linux.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use shunt_loader::{Maps, SharedArray};

use super::{CLAIM_MAP, PORT_MAP, Paths};
use crate::introspect::procfs;
use crate::snapshot::Link;
use crate::{Result, abi};

const PLACES: usize = abi::CLAIMED_ADDRESSES as usize;

/// The dummy address of RFC 7600.
const NOBODY: [u8; 4] = [192, 0, 0, 8];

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

/// Linux's own, which may outlive their listener.
fn has_connections(address: SocketAddr) -> io::Result<bool> {
    /// ESTABLISHED, FIN-WAIT-1 and CLOSE-WAIT, in which data can still be on its way.
    const STATES: [&str; 3] = ["01", "04", "08"];
    let hex = |bytes: &[u8]| {
        String::from_iter(
            bytes.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word))),
        )
    };
    let forms = match address.ip() {
        IpAddr::V4(four) => vec![hex(&four.octets()), hex(&four.to_ipv6_mapped().octets())],
        IpAddr::V6(six) => vec![hex(&six.octets())],
    };
    let forms = Vec::from_iter(forms.iter().map(|ip| format!("{ip}:{:04X}", address.port())));
    let read = |name| procfs::read_optional(&format!("/proc/thread-self/net/{name}"));
    let is_open = |line: &str| matches!(Vec::from_iter(line.split_whitespace().take(4))[..], [_, local, _, state] if STATES.contains(&state) && forms.iter().any(|form| form == local));
    Ok((read("tcp")? + &read("tcp6")?).lines().any(is_open))
}

/// Keeps Linux from giving the port to anyone else. The socket never listens, so Linux turns away
/// whatever reaches it.
fn reserve(mut address: SocketAddr, ifindex: u32) -> io::Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let open = |family| net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None);
    let socket = open(family)?;
    if let SocketAddr::V6(six) = &mut address {
        six.set_scope_id(ifindex);
    }
    match net::bind(&socket, &address) {
        Err(Errno::ADDRINUSE) if address.port() != 0 && !has_connections(address)? => {}
        other => return Ok(other.map(|()| socket)?),
    }
    // What a former server has left in TIME-WAIT is no obstacle, but this socket is to be one.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, &address)?;
    sockopt::set_socket_reuseaddr(&socket, false)?;
    // inet_csk_get_port() looks for no conflict until a socket without that option has had the port.
    let other = open(AddressFamily::INET)?;
    sockopt::set_ip_freebind(&other, true)?;
    let _ = net::bind(&other, &SocketAddr::from((NOBODY, address.port())));
    Ok(socket)
}
