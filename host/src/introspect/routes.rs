//! Keeps [`Routes`] up to date without holding or rereading the routing table.
//!
//! Additions take effect at once. Where a removal is unannounced or cannot be matched, the entry
//! stays, which only keeps traffic with Linux, until a scan in the background finds it gone.

use std::collections::BTreeSet;
use std::io;
use std::net::Ipv4Addr;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use netlink_packet_core::NLM_F_REPLACE;

use super::pacer::{self, Pacer};
use super::route_message;
use super::route_set::{self, Key, MAX_QUIRKS};
use crate::Family;
use crate::netlink::Message;
use crate::snapshot::{Quirk, Routes};

/// How often to look whether the exceptions that redirects made have expired.
const EXCEPTION_CHECK: Duration = Duration::from_secs(60);

type Found = io::Result<(Routes, BTreeSet<Ipv4Addr>)>;

struct Scan {
    thread: JoinHandle<(Found, Duration)>,
    /// It makes up for missed announcements.
    recovers: bool,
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
    /// Quirks that the last scan did not find, but may have skipped.
    doubted: BTreeSet<Key>,
    pub scans: u64,
}

impl RouteWatcher {
    /// Returns whether `routes` changed.
    pub fn apply(&mut self, routes: &mut Routes, message: Message<'_>) -> io::Result<bool> {
        let Some(route) = route_message::decode(message)? else { return Ok(false) };
        let key = route.quirk.map(|(digest, _)| (route.destination, digest));
        if message.kind == libc::RTM_DELROUTE {
            let removed = key.is_some_and(|key| routes.quirks.remove(&key).is_some());
            // A scan lists the MTUs of IPv6 next hops under digests of its own.
            let siblings = route.family == Family::Ipv6
                && routes.quirks_at(route.destination).next().is_some();
            self.quirks_outdated |= siblings || (key.is_some() && !removed);
            self.quirks_outdated |=
                route.ipv4_gateways().any(|gateway| routes.void_gateways.contains(&gateway));
            self.hops_outdated |= !route.hops.is_empty() || route.family == Family::Ipv6;
            if let Some(scan) = &mut self.scan {
                scan.disturbed = true;
                // The scan may have seen it already.
                self.quirks_outdated |= key.is_some();
            }
            return Ok(removed);
        }
        if message.flags & NLM_F_REPLACE != 0 {
            self.quirks_outdated |=
                routes.quirks_at(route.destination).any(|(other, _)| Some(*other) != key)
                    || !routes.void_gateways.is_empty();
            self.hops_outdated = true;
        }
        let void: Vec<_> =
            route.ipv4_gateways().filter(|&gateway| routes.is_host_scope(gateway)).collect();
        routes.void_gateways.extend(&void);
        if let Some(scan) = &mut self.scan {
            scan.added.note(&route);
            scan.added.void_gateways.extend(&void);
        }
        Ok(routes.note(&route) || !void.is_empty())
    }

    /// A link, address or nexthop went or changed, and took routes along without a word.
    pub fn note_silent_removals(&mut self, routes: &Routes) {
        // A leftover local or broadcast route costs one lookup, and is worth no scan by itself.
        self.quirks_outdated |= routes.quirks.len() > MAX_QUIRKS / 2
            || routes.quirks.values().any(|quirk| !matches!(quirk, Quirk::NotUnicast { .. }));
        self.hops_outdated = true;
    }

    /// Routes may have changed in place. Those known stay in use until a scan has its turn.
    pub fn suspect_changes(&mut self) {
        self.quirks_outdated = true;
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
            let thread = thread::Builder::new().spawn(|| pacer::measure(route_set::scan))?;
            self.scan = Some(Scan {
                thread,
                recovers: self.lost,
                added: Routes::default(),
                disturbed: false,
            });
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
        let (mut found, gateways) = found?;
        let is_void = |gateway: &Ipv4Addr| {
            routes.void_gateways.contains(gateway)
                || (scan.recovers && found.is_host_scope(*gateway))
        };
        found.void_gateways = gateways.into_iter().filter(is_void).collect();

        let doubted = std::mem::take(&mut self.doubted);
        if scan.disturbed {
            // What two scans in a row lack is gone.
            routes
                .quirks
                .retain(|key, _| !doubted.contains(key) && !found.quirks.contains_key(key));
            self.doubted = routes.quirks.keys().copied().collect();
            found.merge(routes);
            self.quirks_outdated |= scan.recovers || !self.doubted.is_empty();
            if scan.recovers {
                self.pacer = Pacer::default();
            }
        }
        found.merge(&scan.added);
        let has_exceptions = found.quirks.values().any(|&quirk| quirk == Quirk::Redirected);
        self.recheck_at = has_exceptions.then(|| Instant::now() + EXCEPTION_CHECK);
        *routes = Routes { incomplete: self.lost, ..found };
        Ok(true)
    }
}
