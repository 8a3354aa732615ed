//! Keeps [`Routes`] up to date without holding or rereading the routing table.
//!
//! Additions take effect at once. Where a removal is unannounced or cannot be matched, the entry
//! stays, which only keeps traffic with Linux, until a scan in the background finds it gone.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use netlink_packet_core::NLM_F_REPLACE;
use shunt_helpers::RouteTables;

use super::pacer::{self, Pacer};
use super::route_message::{self, RouteMessage};
use crate::Family;
use crate::netlink::headers::Rtmsg;
use crate::netlink::{Message, Request, Socket};
use crate::snapshot::{Quirk, Routes};

/// Beyond this many, a quirk is taken to hold for its whole family.
const MAX_QUIRKS: usize = 16_384;
/// How often to look whether the exceptions that redirects made have expired.
const EXCEPTION_CHECK: Duration = Duration::from_secs(60);

struct Scan {
    thread: JoinHandle<(io::Result<Routes>, Duration)>,
    /// What was added while it ran.
    added: Routes,
    /// The kernel's dump can skip routes when others are deleted under it.
    disturbed: bool,
}

#[derive(Default)]
pub struct RouteWatcher {
    scan: Option<Scan>,
    pacer: Pacer,
    /// Additions may have been missed since the last scan began.
    lost: bool,
    quirks_outdated: bool,
    hops_outdated: bool,
    recheck_at: Option<Instant>,
    pub scans: u64,
}

impl RouteWatcher {
    /// Returns whether `routes` changed.
    pub fn apply(&mut self, routes: &mut Routes, message: Message<'_>) -> io::Result<bool> {
        let Some(route) = route_message::decode(message)? else { return Ok(false) };
        let key = route.quirk.map(|(digest, _)| (route.destination, digest));
        if message.kind == libc::RTM_DELROUTE {
            let removed = key.is_some_and(|key| routes.quirks.remove(&key).is_some());
            self.quirks_outdated |= key.is_some() && !removed;
            self.hops_outdated |= !route.hops.is_empty() || route.family == Family::Ipv6;
            if let Some(scan) = &mut self.scan {
                scan.disturbed = true;
            }
            return Ok(removed);
        }
        if message.flags & NLM_F_REPLACE != 0 {
            let others = (route.destination, 0)..=(route.destination, u64::MAX);
            self.quirks_outdated |=
                routes.quirks.range(others).any(|(other, _)| Some(*other) != key);
            self.hops_outdated = true;
        }
        if let Some(scan) = &mut self.scan {
            note(&mut scan.added, &route);
        }
        Ok(note(routes, &route))
    }

    /// A link, address or nexthop went or changed, and took routes along without a word.
    pub fn note_silent_removals(&mut self, routes: &Routes) {
        // A leftover local or broadcast route costs one lookup, and is worth no scan by itself.
        self.quirks_outdated |= routes.quirks.len() > MAX_QUIRKS / 2
            || routes.quirks.values().any(|&quirk| quirk != Quirk::NotUnicast);
        self.hops_outdated = true;
    }

    /// Additions may have been missed. Unless `urgent`, the scan waits its turn, so that no sender
    /// can keep the daemon scanning.
    pub fn lose_track(&mut self, routes: &mut Routes, urgent: bool) {
        routes.incomplete = true;
        self.lost = true;
        if urgent {
            self.pacer = Pacer::default();
        }
    }

    pub fn is_scanning(&self) -> bool {
        self.scan.is_some()
    }

    pub fn wait_for_scan(&self) {
        while self.scan.as_ref().is_some_and(|scan| !scan.thread.is_finished()) {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Starts a scan if one is wanted and either due or `forced`. Multipath hops count only where
    /// `hops_matter`.
    pub fn start_scan(
        &mut self,
        routes: &Routes,
        hops_matter: bool,
        forced: bool,
    ) -> io::Result<()> {
        let has_hops = Family::ALL.iter().any(|&family| !routes.multipath_hops[family].is_empty());
        let wanted = self.lost
            || self.quirks_outdated
            || (self.hops_outdated && hops_matter && has_hops)
            || self.recheck_at.is_some_and(|then| Instant::now() >= then);
        if wanted && self.scan.is_none() && (forced || self.pacer.is_due()) {
            let thread = thread::Builder::new().spawn(|| pacer::measure(scan))?;
            self.scan = Some(Scan { thread, added: Routes::default(), disturbed: false });
            (self.lost, self.quirks_outdated, self.hops_outdated) = (false, false, false);
            self.scans += 1;
        }
        Ok(())
    }

    /// Takes in a scan that has ended, and returns whether there was one.
    pub fn finish_scan(&mut self, routes: &mut Routes) -> io::Result<bool> {
        let Some(scan) = self.scan.take_if(|scan| scan.thread.is_finished()) else {
            return Ok(false);
        };
        let (found, cost) = scan.thread.join().map_err(|_| io::Error::other("the scan failed"))?;
        self.pacer.charge(cost);
        let mut found = found?;
        if scan.disturbed {
            self.quirks_outdated = true;
            merge(&mut found, routes);
        }
        merge(&mut found, &scan.added);
        let has_exceptions = found.quirks.values().any(|&quirk| quirk == Quirk::Redirected);
        self.recheck_at = has_exceptions.then(|| Instant::now() + EXCEPTION_CHECK);
        *routes = Routes { incomplete: self.lost, ..found };
        Ok(true)
    }
}

/// Reads every table, and the exceptions, one message at a time.
fn scan() -> io::Result<Routes> {
    let mut socket = Socket::route()?;
    let mut found = Routes::default();
    for family in Family::ALL {
        let header = Rtmsg { family: family.code(), ..Default::default() };
        socket.stream(&Request::new(libc::RTM_GETROUTE, header), |message| {
            route_message::decode(message)?.inspect(|route| _ = note(&mut found, route));
            Ok(())
        })?;
    }
    Ok(found)
}

/// Returns whether the route brought anything new.
fn note(routes: &mut Routes, route: &RouteMessage) -> bool {
    let mut changed = false;
    if let Some((digest, quirk)) = route.quirk {
        changed |= note_quirk(routes, (route.destination, digest), quirk);
    }
    let hops = &mut routes.multipath_hops[route.family];
    for &hop in &route.hops {
        // One too many tells the graph that the set overflowed.
        changed |= hops.len() <= RouteTables::MAX_HOPS && hops.insert(hop);
    }
    changed
}

fn note_quirk(routes: &mut Routes, mut key: (ipnet::IpNet, u64), quirk: Quirk) -> bool {
    if routes.quirks.len() >= MAX_QUIRKS && !routes.quirks.contains_key(&key) {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(quirk);
        key = (Family::of(key.0.addr()).everything(), digest);
    }
    routes.quirks.insert(key, quirk).is_none()
}

fn merge(routes: &mut Routes, more: &Routes) {
    for (&key, &quirk) in &more.quirks {
        note_quirk(routes, key, quirk);
    }
    for family in Family::ALL {
        routes.multipath_hops[family].extend(&more.multipath_hops[family]);
    }
}
