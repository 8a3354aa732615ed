//! Keeps a [`Snapshot`] up to date, reading again only the parts that changed.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use shunt_helpers::{Freshness, Hop};

use super::events::{self, Events};
use super::fdb::StationChanges;
use super::links::LinkReader;
use super::neighbours::Neighbours;
use super::netfilter::{FirewallReader, Occasion};
use super::nexthops::{self, RTM_DELNEXTHOP, RTM_NEWNEXTHOP};
use super::pacer::Pacer;
use super::procfs::IcmpCounters;
use super::redirects::Redirects;
use super::routes::RouteWatcher;
use super::survey::Surveyor;
use super::vlans::{RTM_DELVLAN, RTM_NEWVLAN};
use super::{addresses, ipsec, multipath_probe, procfs, rules};
use crate::error::Doing;
use crate::netlink::headers::Ifinfomsg;
use crate::netlink::{Drained, Message, Socket};
use crate::probe::Kernel;
use crate::snapshot::{Course, Link};
use crate::{Family, PerFamily, Result, Snapshot, abi};

/// The ifindex in a message about a filter block that several links share.
const SHARED_BLOCK: u32 = u32::MAX;

/// How much to look at beyond what was announced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Announced,
    /// What nothing announces, the dear parts only when their turn has come.
    Poll,
    Everything,
}

#[derive(Default)]
struct Stale {
    links: bool,
    addresses: bool,
    sysctls: bool,
    rules: bool,
    nexthops: bool,
    neighbours: bool,
    stations: bool,
    nftables: bool,
    ipsec: bool,
}

pub struct Refresh {
    pub snapshot_changed: bool,
    /// Something changed that can move a packet's route.
    pub routing_changed: bool,
    pub neighbours: Vec<(Hop, Option<Freshness>)>,
    pub stations: StationChanges,
    /// No announcement is left unread.
    pub caught_up: bool,
    /// Taken before anything else was read.
    pub survey: abi::survey,
}

pub struct Watcher {
    pub snapshot: Snapshot,
    pub overruns: u64,
    surveyor: Surveyor,
    socket: Socket,
    events: Events,
    stale: Stale,
    links: LinkReader,
    link_pacer: Pacer,
    routes: RouteWatcher,
    neighbours: Neighbours,
    firewall: FirewallReader,
    ipsec_policies: u32,
    redirects: Redirects,
    /// Starts at zero, since nothing tells how old the messages from before are.
    icmp: IcmpCounters,
    link_digest: u32,
}

impl Watcher {
    /// Starts to listen, and to scan the routes. The snapshot is filled by [`Watcher::refresh`].
    pub fn open(kernel: &Kernel) -> Result<Self> {
        let links = LinkReader::open()?;
        let events = Events::subscribe(links.xdp_feature_group()).doing("listen to netlink")?;
        let mut snapshot = Snapshot::default();
        let mut routes = RouteWatcher::default();
        routes.lose_track(&mut snapshot.routes, true);
        routes.start_scan(&snapshot.routes, false, true).doing("read the routes")?;

        // This loads the module of nftables, whose types the survey needs.
        let firewall = FirewallReader::open(Course::Forwarded)?;
        let surveyor = Surveyor::load()?;
        snapshot.helper_skews_multipath = multipath_probe::helper_skews_multipath(&surveyor);
        snapshot.veth_shows_skb = kernel.casts && surveyor.namespace()?.veth_shows_skb != 0;
        let mut watcher = Self {
            snapshot,
            overruns: 0,
            surveyor,
            socket: Socket::route().doing("open netlink")?,
            events,
            stale: Stale::default(),
            links,
            link_pacer: Pacer::default(),
            routes,
            neighbours: Neighbours::default(),
            firewall,
            ipsec_policies: 0,
            redirects: Redirects::default(),
            icmp: IcmpCounters::default(),
            link_digest: 0,
        };
        watcher.distrust_configuration();
        Ok(watcher)
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.events.fds().chain(self.firewall.fd())
    }

    /// Whether a refresh can find anything that a poll need not be waited for.
    pub fn has_news(&self) -> bool {
        let mut fds: Vec<_> =
            self.fds().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        self.is_scanning()
            || self.snapshot.firewall.incomplete
            || poll(&mut fds, Some(&Timespec::default())) != Ok(0)
    }

    pub fn survey(&self) -> Result<abi::survey> {
        self.surveyor.namespace()
    }

    /// The nftables generation that the snapshot is good for.
    pub fn generation(&self) -> u32 {
        self.firewall.generation
    }

    pub fn is_scanning(&self) -> bool {
        self.routes.is_scanning()
    }

    /// The next refresh then takes in its result.
    pub fn wait_for_scan(&self) {
        self.routes.wait_for_scan();
    }

    pub fn route_scans(&self) -> u64 {
        self.routes.scans
    }

    pub fn distrust_links(&mut self) {
        self.stale.links = true;
    }

    pub fn distrust_stations(&mut self) {
        self.stale.stations = true;
    }

    /// Makes the next refresh read everything again.
    pub fn distrust_everything(&mut self) {
        self.distrust_configuration();
        self.routes.lose_track(&mut self.snapshot.routes, true);
    }

    fn distrust_configuration(&mut self) {
        self.stale = Stale {
            links: true,
            addresses: true,
            sysctls: true,
            rules: true,
            nexthops: true,
            neighbours: true,
            stations: true,
            nftables: true,
            ipsec: true,
        };
        self.links.forget(None);
    }

    /// After an error, call [`Watcher::distrust_everything`].
    pub fn refresh(&mut self, depth: Depth) -> Result<Refresh> {
        let forced = depth == Depth::Everything;
        let mut refresh = Refresh {
            survey: self.surveyor.namespace()?,
            snapshot_changed: false,
            routing_changed: false,
            neighbours: Vec::new(),
            stations: StationChanges::default(),
            caught_up: true,
        };
        self.drain(&mut refresh).doing("read netlink's announcements")?;
        let icmp_before = self.icmp;
        if depth >= Depth::Poll {
            self.stale.sysctls = true;
            update(&mut self.link_digest, self.surveyor.link_digest()?, &mut self.stale.links);
            self.stale.links |= forced || self.link_pacer.is_due();
            self.icmp = procfs::icmp_counters().doing("read the ICMP counters")?;
        }
        self.reread(&mut refresh, depth)?;
        if depth >= Depth::Poll {
            self.weigh_icmp(icmp_before, &mut refresh.snapshot_changed)?;
        }

        let snapshot = &mut self.snapshot;
        let hops_matter = Family::ALL.iter().any(|&family| snapshot.multipath_is_opaque(family));
        refresh.snapshot_changed |=
            self.routes.finish_scan(&mut snapshot.routes).doing("read the routes")?;
        self.routes.start_scan(&snapshot.routes, hops_matter, forced).doing("read the routes")?;

        if refresh.snapshot_changed {
            let own = snapshot.addresses.iter().map(|&(address, _)| address);
            self.neighbours.bar(own.chain(snapshot.routes.void_gateways.iter().copied()).collect());
        }
        refresh.neighbours = self.neighbours.take_changes();
        refresh.routing_changed |= refresh.snapshot_changed
            || !refresh.neighbours.is_empty()
            || !refresh.stations.is_empty();
        Ok(refresh)
    }

    fn drain(&mut self, refresh: &mut Refresh) -> io::Result<()> {
        let Self { events, routes, snapshot, stale, links, neighbours, firewall, .. } = self;
        let of_routes = events.routes.drain(|message| {
            refresh.routing_changed = true;
            refresh.snapshot_changed |= routes.apply(&mut snapshot.routes, message)?;
            Ok(())
        })?;
        let mut removed_routes = false;
        let of_configuration = events.configuration.drain(|message| {
            if let libc::RTM_NEWNEIGH | libc::RTM_DELNEIGH = message.kind {
                refresh.stations.apply(message, refresh.survey.jiffies)?;
                return neighbours.apply(message);
            }
            refresh.routing_changed = true;
            removed_routes |= note_change(message, stale, links);
            Ok(())
        })?;
        stale.nftables |= firewall.announced()?;
        stale.ipsec |= events::announced(&mut events.ipsec)?;
        stale.links |= events::announced(&mut events.xdp_features)?;

        if removed_routes || of_configuration == Drained::Overrun {
            routes.note_silent_removals(&snapshot.routes);
        }
        if of_routes == Drained::Overrun {
            routes.lose_track(&mut snapshot.routes, true);
            refresh.snapshot_changed = true;
            self.overruns += 1;
        }
        if of_configuration == Drained::Overrun {
            self.distrust_configuration();
            refresh.routing_changed = true;
            self.overruns += 1;
        }
        refresh.caught_up = of_routes != Drained::Some && of_configuration != Drained::Some;
        Ok(())
    }

    /// Needs the sysctls of now, which say whether the messages since `before` were accepted.
    fn weigh_icmp(&mut self, before: IcmpCounters, changed: &mut bool) -> Result<()> {
        // An advertisement sets its route's MTU after the route is announced.
        let mut confs = self.snapshot.links.iter().filter_map(|link| link.conf.ipv6);
        if self.icmp.advertisements != before.advertisements
            && confs.any(|conf| conf.accepts_advertisements)
        {
            self.routes.suspect_changes();
        }
        let arrived =
            PerFamily::from_fn(|family| self.icmp.redirects[family] != before.redirects[family]);
        if self.redirects.poll(&self.snapshot, arrived).doing("read /proc/sys/net")? {
            self.routes.lose_track(&mut self.snapshot.routes, false);
            *changed = true;
        }
        update(&mut self.snapshot.redirected_links, self.redirects.suspect_links(), changed);
        Ok(())
    }

    fn reread(&mut self, refresh: &mut Refresh, depth: Depth) -> Result<()> {
        let mut stale = std::mem::take(&mut self.stale);
        let Self { snapshot, socket, surveyor, .. } = self;
        let Refresh { survey, snapshot_changed: changed, caught_up, stations, .. } = refresh;

        // Before the links, whose netfilter hooks must be no older than the generation.
        let generation = self.firewall.generation;
        let polled = (depth >= Depth::Poll).then_some(depth == Depth::Everything);
        let occasion = Occasion { announced: stale.nftables, poll: polled };
        let firewall = self.firewall.read(surveyor, survey, &snapshot.firewall, occasion)?;
        // A module with sysctls of its own may have been loaded.
        stale.sysctls |= !firewall.has_hooks_of(&snapshot.firewall);
        stale.links |= generation != self.firewall.generation || stale.nftables;
        update(&mut snapshot.firewall, firewall, changed);
        update(&mut snapshot.flow_dissector, survey.flow_dissector != 0, changed);

        if stale.links {
            let links = self.link_pacer.run(|| self.links.read(surveyor))?;
            // A chain on a device goes by its name, and no generation marks a new one.
            let names = |links: &[Link]| {
                Vec::from_iter(
                    links
                        .iter()
                        .filter(|link| link.netfilter_ingress || link.netfilter_egress)
                        .map(|link| link.raw_name),
                )
            };
            if !stale.nftables && names(&links) != names(&snapshot.links) {
                (self.stale.nftables, *caught_up) = (true, false);
            }
            update(&mut snapshot.links, links, changed);
        }
        if stale.sysctls {
            update(&mut snapshot.sysctls, procfs::sysctls().doing("read /proc/sys/net")?, changed);
        }
        if stale.addresses {
            let addresses = addresses::read(socket).doing("read the addresses")?;

            update(&mut snapshot.addresses, addresses, changed);
        }
        if stale.rules {
            update(&mut snapshot.rules, rules::read(socket).doing("read the rules")?, changed);
        }
        if stale.nexthops {
            let (grouped, gateways) = nexthops::read(socket).doing("read the nexthops")?;
            update(&mut snapshot.grouped_hops, grouped, changed);
            update(&mut snapshot.nexthop_gateways, gateways, changed);
        }
        if stale.neighbours {
            self.neighbours.reread(socket).doing("read the neighbours")?;
        }
        if stale.stations {
            stations.reread(socket, survey.jiffies).doing("read the forwarding databases")?;
        }
        if stale.ipsec
            || survey.ipsec_policies != self.ipsec_policies
            || (survey.ipsec_inbound != 0) != snapshot.ipsec.guards_input
            || (survey.ipsec_blocks_by_default != 0) != snapshot.ipsec.blocks_by_default
        {
            // The first survey may be older than the announcement.
            let survey = surveyor.namespace()?;
            self.ipsec_policies = survey.ipsec_policies;
            update(&mut snapshot.ipsec, ipsec::read(&survey).doing("read IPsec policy")?, changed);
        }
        Ok(())
    }
}

fn update<T: PartialEq>(known: &mut T, read: T, changed: &mut bool) {
    *changed |= *known != read;
    *known = read;
}

/// Marks what an announcement makes stale, and returns whether routes can have gone with it.
fn note_change(message: Message<'_>, stale: &mut Stale, links: &mut LinkReader) -> bool {
    match message.kind {
        libc::RTM_NEWRULE | libc::RTM_DELRULE => stale.rules = true,
        RTM_NEWNEXTHOP | RTM_DELNEXTHOP => stale.nexthops = true,
        RTM_NEWVLAN | RTM_DELVLAN => stale.links = true,
        // disable_ipv6 shows only in the addresses that it removes.
        libc::RTM_NEWADDR | libc::RTM_DELADDR => (stale.addresses, stale.links) = (true, true),
        libc::RTM_NEWNETCONF | libc::RTM_DELNETCONF => (stale.sysctls, stale.links) = (true, true),
        // Links and traffic control, whose headers have the ifindex in the same place.
        _ => {
            let ifindex = message.payload.read::<Ifinfomsg>().map(|header| header.ifindex);
            links.forget(ifindex.filter(|&ifindex| ifindex != SHARED_BLOCK));
            stale.links = true;
        }
    }
    // A device takes its FDB to another namespace, and brings it back, unannounced.
    let kind = || {
        message
            .payload
            .split::<Ifinfomsg>()
            .ok()?
            .1
            .nested(libc::IFLA_LINKINFO)
            .ok()?
            .text(libc::IFLA_INFO_KIND)
    };
    stale.stations |= matches!(message.kind, libc::RTM_NEWLINK | libc::RTM_DELLINK)
        && kind().as_deref() == Some("vxlan");
    let of_link = matches!(message.kind, libc::RTM_NEWLINK | libc::RTM_DELLINK);
    // Nexthops, too, go with their link unannounced.
    stale.nexthops |= of_link;
    of_link || matches!(message.kind, libc::RTM_DELADDR | RTM_NEWNEXTHOP | RTM_DELNEXTHOP)
}
