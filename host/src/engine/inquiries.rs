//! What a running engine can be asked: counts, and the way of a frame.

use super::{Engine, cannot_accelerate};
use crate::deploy::Trace;
use crate::introspect::Depth;
use crate::placement::Attach;
use crate::{FastCounts, Reason, Result, Status};

impl Engine {
    pub fn status(&mut self) -> Result<Status> {
        Ok(Status {
            interfaces: self.pipeline.interface_statuses(&self.graph, &self.plan)?,
            counters: self.pipeline.counters()?,
            flows: self.pipeline.monitor.flows()?,
            netlink_overruns: self.watcher.overruns,
            route_scans: self.watcher.route_scans(),
            slow_rules: self.pipeline.rules.slow_rules(),
        })
    }

    /// What the fast path has added to the rules' counters.
    pub fn fast_counts(&mut self) -> FastCounts {
        self.pipeline.rule_counts()
    }

    /// The way through the real program of the frame that `make_frame` builds, from the address
    /// that `interface` routes for and that of a station behind it. Nothing is sent or counted.
    pub fn trace(
        &mut self,
        interface: &str,
        make_frame: impl FnOnce([u8; 6], Option<[u8; 6]>) -> Vec<u8>,
    ) -> Result<Trace> {
        self.catch_up(Depth::Poll)?;
        let index = self.graph.position(interface)?;
        let (port, plan) = (&self.graph.ports[index], &self.plan.interfaces[index]);
        if !plan.attach.has_stages() {
            return Err(cannot_accelerate(plan));
        }
        // A bridge passes up only what is for itself, and from a station that it knows.
        let bridge = self.watcher.snapshot.bridge_of(&port.link).map(|(bridge, _)| bridge);
        let receiver = bridge.unwrap_or(&port.link).mac.unwrap_or_default();
        let sender = self.pipeline.fdb.any_station_behind(port.link.ifindex);
        self.pipeline.trace(&self.graph, port, plan, &self.middlebox, &make_frame(receiver, sender))
    }

    /// As [`Engine::trace`], for many frames that have really arrived; it names no rules. `None` if
    /// that interface would have no program. `is_unfinished` says that its checksum is.
    pub fn shadow(
        &mut self,
        ifindex: u32,
        frame: &[u8],
        is_unfinished: bool,
    ) -> Result<Option<Trace>> {
        let mut ports = self.graph.ports.iter().zip(&self.plan.interfaces);
        let found = ports.find(|(_, plan)| plan.ifindex == ifindex && plan.attach.hook().is_some());
        let Some((port, plan)) = found else { return Ok(None) };
        let trace = self.pipeline.shadow(&self.graph, port, plan, frame)?;
        // A test run has no skb in which the program could see that.
        if is_unfinished && port.link.is_veth() && plan.attach == Attach::Xdp {
            let reason = Some(Reason::ChecksumOffload);
            return Ok(Some(Trace { reason, egress: None, dropped: false, ..trace }));
        }
        Ok(Some(trace))
    }

    /// It differs once a change may have a packet decided differently.
    pub fn epoch(&self) -> [u32; 2] {
        self.pipeline.epoch()
    }
}
