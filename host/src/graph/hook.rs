//! Chooses between XDP and TC for each port.

use super::{Obstacle, Wishes, device};
use crate::placement::Hook;
use crate::snapshot::Link;
use crate::{Family, Reason, Snapshot};

pub struct Chooser<'a> {
    snapshot: &'a Snapshot,
    wishes: &'a Wishes,
    /// Those that are up, and bridge or route.
    busy: Vec<&'a Link>,
}

impl<'a> Chooser<'a> {
    pub fn new(snapshot: &'a Snapshot, wishes: &'a Wishes) -> Self {
        let routes = |link: &Link| {
            Family::ALL.iter().any(|&family| link.conf[family].is_some_and(|conf| conf.forwarding))
        };
        let is_busy = |link: &&Link| {
            link.could_run_tc()
                && link.running
                && (link.member.is_some() || (link.master.is_none() && routes(link)))
        };
        Self { snapshot, wishes, busy: snapshot.links.iter().filter(is_busy).collect() }
    }

    pub fn redirects(&self, link: &Link) -> bool {
        device::redirects(link) && self.wishes.nic.is_none_or(|nic| nic.host_redirects)
    }

    /// `None` for a link that takes no program. With `auto`, also why TC was chosen.
    pub fn choose(&self, link: &Link) -> (Option<Hook>, Option<Obstacle>) {
        if let Some(hook) = self.wishes.kept_hook(link) {
            return (Some(hook), None);
        }
        let needs_xdp = self.wishes.servers.contains_key(&link.ifindex)
            || self.wishes.staging.wanted_on(link).any(|stage| stage.needs_xdp);
        if needs_xdp && link.could_run_xdp() && !self.wishes.refused.contains(&link.ifindex) {
            return (Some(Hook::Xdp), None);
        }
        match self.wishes.hook {
            Hook::Xdp => (link.could_run_xdp().then_some(Hook::Xdp), None),
            _ if !link.could_run_tc() => (None, None),
            Hook::Tc => (Some(Hook::Tc), None),
            Hook::Auto => {
                let why = self.against_xdp(link);
                (Some(if why.is_some() { Hook::Tc } else { Hook::Xdp }), why)
            }
        }
    }

    fn against_xdp(&self, link: &Link) -> Option<Obstacle> {
        let assumed = self.wishes.nic.is_some();
        let mut others = self.busy.iter().filter(|other| other.ifindex != link.ifindex);
        let is_virtual = |other: &&&Link| other.kind.is_some() && !(assumed && other.is_veth());
        let holder = link.xdp_holder(!self.wishes.polices(link));
        let detail = if link.is_veth() && !assumed {
            "XDP on a veth turns its peer's GSO off, which slows TCP".into()
        } else if !link.could_run_xdp()
            || (link.driver.xdp.is_some_and(|features| !features.native) && !assumed)
        {
            format!("its driver ({}) offers no native XDP", link.driver.name)
        } else if self.wishes.refused.contains(&link.ifindex) {
            format!("its driver ({}) refused XDP", link.driver.name)
        } else if let Some(other) = holder {
            format!("the program {:?} holds its XDP hook", other.name)
        } else if link.tc.foreign().next().is_some() {
            "XDP would overtake its tc filters".into()
        } else if self.wishes.monitoring.mirrors.contains(&link.name) {
            return None;
        } else if let Some(other) = others.clone().find(is_virtual) {
            format!("it forwards to {}, which only TC reaches with its offloads", other.name)
        } else if !self.redirects(link) && others.next().is_some() {
            "its driver cannot redirect XDP frames to another port".into()
        } else {
            return device::hidden_tags(self.snapshot, link);
        };
        Some(Obstacle::new(Reason::IngressDevice, detail))
    }
}
