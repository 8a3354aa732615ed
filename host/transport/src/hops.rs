//! Remembers what Linux has said of routes and neighbours.

use std::collections::HashMap;
use std::net::IpAddr;

use shunt_host::steering::{Paths, Route};
use shunt_tcp::Micros;

/// Either table is emptied when it has so many.
const MOST: usize = 1 << 17;
const RECENT: usize = 256;
/// Linux announces neither a path MTU that it learns, nor that a neighbour wants confirming.
const ROUTE_LIFE: Micros = 60_000_000;
const NEIGHBOUR_LIFE: Micros = 2_000_000;
/// How soon to ask again for a neighbour that has not answered, at first.
pub const RETRY: Micros = 200;

pub type Mac = [u8; 6];
type Ends = (IpAddr, IpAddr);

pub enum Hop {
    Unreachable,
    Unresolved,
    At(Mac),
}

struct Neighbour {
    mac: Option<Mac>,
    until: Micros,
    /// Doubles while it does not answer.
    retry: Micros,
}

pub struct Hops {
    paths: Paths,
    routes: HashMap<Ends, (Option<Route>, Micros)>,
    neighbours: HashMap<IpAddr, Neighbour>,
    /// Spares most packets both tables. Each is good until its time.
    recent: Vec<Option<(Ends, Mac, Micros)>>,
}

fn place(remote: IpAddr) -> usize {
    let low = match remote {
        IpAddr::V4(four) => four.to_bits(),
        IpAddr::V6(six) => six.to_bits() as u32,
    };
    (low ^ low >> 8) as usize % RECENT
}

impl Hops {
    pub fn new(paths: Paths) -> Self {
        Self {
            paths,
            routes: HashMap::new(),
            neighbours: HashMap::new(),
            recent: vec![None; RECENT],
        }
    }

    pub fn forget_routes(&mut self) {
        self.routes = HashMap::new();
        self.forget_neighbours();
    }

    pub fn forget_neighbours(&mut self) {
        self.neighbours = HashMap::new();
        self.recent.fill(None);
    }

    pub fn source_for(&mut self, remote: IpAddr) -> Option<IpAddr> {
        self.paths.route(None, remote)?.source
    }

    pub fn route(&mut self, (local, remote): Ends, now: Micros) -> Option<Route> {
        if let Some(&(route, _)) = self.routes.get(&(local, remote)).filter(|known| now < known.1) {
            return route;
        }
        if self.routes.len() >= MOST {
            self.routes.clear();
        }
        let route = self.paths.route(Some(local), remote);
        self.routes.insert((local, remote), (route, now + ROUTE_LIFE));
        route
    }

    #[inline]
    pub fn find(&mut self, ends: Ends, now: Micros) -> Hop {
        match self.recent[place(ends.1)] {
            Some((known, mac, until)) if known == ends && now < until => Hop::At(mac),
            _ => self.find_anew(ends, now),
        }
    }

    fn find_anew(&mut self, ends: Ends, now: Micros) -> Hop {
        let Some(Route { hop, .. }) = self.route(ends, now) else { return Hop::Unreachable };
        if self.neighbours.len() >= MOST {
            self.neighbours.clear();
        }
        let neighbour =
            self.neighbours.entry(hop).or_insert(Neighbour { mac: None, until: 0, retry: RETRY });
        if now >= neighbour.until {
            neighbour.mac = self.paths.neighbour(hop);
            neighbour.until =
                now + if neighbour.mac.is_some() { NEIGHBOUR_LIFE } else { neighbour.retry };
            neighbour.retry = if neighbour.mac.is_some() {
                RETRY
            } else {
                (2 * neighbour.retry).min(NEIGHBOUR_LIFE)
            };
        }
        let Some(mac) = neighbour.mac else { return Hop::Unresolved };
        self.recent[place(ends.1)] = Some((ends, mac, neighbour.until));
        Hop::At(mac)
    }
}
