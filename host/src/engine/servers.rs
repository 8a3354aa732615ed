//! The engine's care of the servers on AF_XDP, which it finds in their registry.

use std::collections::BTreeMap;

use super::Engine;
use crate::graph::Server;
use crate::in_shell;
use crate::placement::{Attach, Stage};
use crate::steering::Registration;
use crate::{Options, Snapshot};

pub(super) fn wished(
    registered: &BTreeMap<u32, Registration>,
    snapshot: &Snapshot,
    options: &Options,
) -> BTreeMap<u32, Server> {
    let wish = |(&ifindex, server): (&u32, &Registration)| {
        let is_unnamed = !options.selects(&snapshot.link(ifindex)?.name);
        Some((ifindex, Server { entry: server.entry(), is_unnamed, filtered: server.filtered() }))
    };
    registered.iter().filter_map(wish).collect()
}

impl Engine {
    pub(super) fn follow_servers(&mut self) {
        let mut registered = self.registry.read();
        self.pipeline.follow_servers(&mut registered);
        let servers = wished(&registered, &self.watcher.snapshot, &self.options);
        self.unsettled |= servers != self.wishes.servers;
        self.wishes.servers = servers;
    }

    /// Tells those that get no packets why.
    pub(super) fn answer_servers(&self) {
        for (port, plan) in self.graph.ports.iter().zip(&self.plan.interfaces) {
            let is_served = port.server.is_some() && plan.attach == Attach::Xdp;
            if is_served || !self.wishes.servers.contains_key(&plan.ifindex) {
                continue;
            }
            let name = &plan.name;
            let (why, remedy) = match plan.left_to_linux.as_ref().or(plan.against_xdp.as_ref()) {
                Some(why) => {
                    (why.detail.as_str(), why.remedy.clone().unwrap_or("another interface".into()))
                }
                None if port.is_policed() && !port.stages.contains(&Stage::Middlebox) => (
                    "its custom stages run on TC, which a server would overtake",
                    "start the server before adding them; or shunt run --hook xdp".into(),
                ),
                None if port.is_policed() => (
                    "its middlebox rules run on TC, which a server would overtake",
                    format!(
                        "shunt rule disable {}, start the server, and enable it again; or shunt run --hook xdp",
                        in_shell(name)
                    ),
                ),
                None => {
                    ("it is a mirror port, or its driver refuses XDP", "another interface".into())
                }
            };
            self.registry.refuse(plan.ifindex, why, &remedy);
        }
    }
}
