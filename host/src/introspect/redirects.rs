//! ICMP redirects, which change routes unannounced and unseen by `bpf_fib_lookup`.
//!
//! A dump shows IPv6's exceptions. It shows an IPv4 exception only once Linux has used it, so
//! there every link that could have taken the redirect is suspect until it has run out.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant};

use super::procfs;
use crate::{Family, PerFamily, Snapshot};

/// `net.ipv4.route.gc_timeout`, which only the initial namespace shows.
const DEFAULT_LIFE_SECONDS: u64 = 300;

#[derive(Default)]
pub struct Redirects {
    suspect_until: BTreeMap<u32, Instant>,
}

impl Redirects {
    /// Returns whether the routes must be scanned for exceptions.
    pub fn poll(&mut self, snapshot: &Snapshot, arrived: PerFamily<bool>) -> io::Result<bool> {
        let takers = |family: Family| {
            let arrived = arrived[family];
            snapshot
                .links
                .iter()
                .filter(move |link| arrived && snapshot.accepts_redirects(link, family))
        };
        let now = Instant::now();
        for link in takers(Family::Ipv4) {
            let life = procfs::read_optional("/proc/sys/net/ipv4/route/gc_timeout")?;
            let life = Duration::from_secs(life.trim().parse().unwrap_or(DEFAULT_LIFE_SECONDS));
            self.suspect_until.insert(link.ifindex, now + life);
        }
        // A path MTU can prolong an exception, but then Linux has used it.
        let suspects = self.suspect_until.len();
        self.suspect_until.retain(|_, until| now < *until);
        Ok(self.suspect_until.len() < suspects || takers(Family::Ipv6).next().is_some())
    }

    pub fn suspect_links(&self) -> BTreeSet<u32> {
        self.suspect_until.keys().copied().collect()
    }
}
