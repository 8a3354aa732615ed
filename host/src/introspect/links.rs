//! Puts each link together from its several sources.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;

use shunt_loader::Program;
use shunt_nic::Profile;

use super::ethtool::Ethtool;
use super::survey::Surveyor;
use super::xdp_features::XdpFeatureReader;
use super::{link_message, tc, vlans};
use crate::deploy::PROGRAM_NAMES;
use crate::error::Doing;
use crate::netlink::Socket;
use crate::snapshot::{Driver, Link, TrafficControl, XdpProgram};
use crate::{Result, abi, dispatcher};

const VLAN_STRIPPING: [&str; 2] = ["rx-vlan-hw-parse", "rx-vlan-stag-hw-parse"];

const OFFLOADS: [&str; 5] = [
    "tx-checksum-ip-generic",
    "tx-scatter-gather",
    "tx-tcp-segmentation",
    "tx-tcp6-segmentation",
    "tx-udp-segmentation",
];

pub struct LinkReader {
    socket: Socket,
    xdp_features: Option<XdpFeatureReader>,
    /// What is dear to read and whose every change is announced, by ifindex.
    details: BTreeMap<u32, (Driver, TrafficControl)>,
    /// By ifindex and id. A dispatcher gets a new id with each change of its members.
    programs: BTreeMap<(u32, u32), XdpProgram>,
    tcx: tc::Tcx,
}

impl LinkReader {
    pub fn open() -> Result<Self> {
        Ok(Self {
            socket: Socket::route().doing("open netlink")?,
            xdp_features: XdpFeatureReader::open().doing("look for the netdev netlink family")?,
            details: BTreeMap::new(),
            programs: BTreeMap::new(),
            tcx: tc::Tcx::default(),
        })
    }

    pub fn xdp_feature_group(&self) -> Option<u32> {
        self.xdp_features.as_ref()?.group()
    }

    /// Makes the next read look closely at one link, or at all.
    pub fn forget(&mut self, ifindex: Option<u32>) {
        self.details.retain(|&known, _| ifindex.is_some_and(|ifindex| ifindex != known));
    }

    pub fn read(&mut self, surveyor: &Surveyor) -> Result<Vec<Link>> {
        let messages = link_message::dump(&mut self.socket).doing("read the interfaces")?;
        let features = self.xdp_features.as_mut().map(XdpFeatureReader::read).transpose();
        let features = features.doing("read the drivers' XDP features")?;
        let known_programs = std::mem::take(&mut self.programs);
        let mut qdiscs = None;
        let mut links = Vec::new();

        for message in messages {
            let mut link = message.link.clone();
            let ifindex = link.ifindex;
            let mut program = |id: Option<u32>, own_names: &[&str]| {
                let known = known_programs.get(&(ifindex, id?)).cloned();
                let program = known.or_else(|| Some(describe_program(ifindex, id?, own_names)))?;
                self.programs.insert((ifindex, program.id), program.clone());
                Some(program)
            };
            link.xdp = program(message.native_program, &PROGRAM_NAMES)
                .or(program(message.generic_program, &[]));
            link.offloaded = program(message.offloaded_program, &[shunt_nic::PROGRAM_NAME]);
            if link.is_known() {
                let facts = surveyor.device(ifindex)?;
                let details = match self.details(ifindex, &mut qdiscs) {
                    Err(error) if error.raw_os_error() == Some(libc::ENODEV) => None,
                    other => Some(other.doing("read an interface's driver and qdiscs")?),
                };
                // Otherwise it has gone since the dump.
                let Some((driver, tc)) = details.filter(|_| facts & abi::DEVICE_FOUND != 0) else {
                    continue;
                };
                let xdp =
                    features.as_ref().map(|all| all.get(&ifindex).copied().unwrap_or_default());
                link.driver = Driver { xdp, ..driver };
                if Profile::of_driver(&link.driver.name).is_some() {
                    // rtnetlink does not announce a change, so this is polled.
                    let queues = Ethtool::new(self.socket.as_fd(), ifindex)
                        .and_then(|mut tool| tool.receive_queues());
                    link.driver.receive_queues = queues.unwrap_or(0);
                }
                link.tc = self.tcx.add_to(tc, ifindex);
                link.has_foreign_upper = facts & abi::DEVICE_FOREIGN_UPPER != 0;
                link.has_upper_device = facts & abi::DEVICE_RX_HANDLER != 0;
                link.netfilter_ingress = facts & abi::DEVICE_NETFILTER_INGRESS != 0;
                link.netfilter_egress = facts & abi::DEVICE_NETFILTER_EGRESS != 0;
            }
            if link.is_veth() {
                link.peer = message.peer(&mut self.socket).doing("read the far end of a veth")?;
            }
            links.push(link);
        }
        self.tcx.forget_unused();
        vlans::read(&mut self.socket, &mut links).doing("read the VLANs")?;
        Ok(links)
    }

    fn details(
        &mut self,
        ifindex: u32,
        qdiscs: &mut Option<tc::Qdiscs>,
    ) -> io::Result<(Driver, TrafficControl)> {
        if let Some(details) = self.details.get(&ifindex) {
            return Ok(details.clone());
        }
        let qdiscs = match qdiscs {
            Some(read) => read,
            None => qdiscs.insert(tc::Qdiscs::read(&mut self.socket)?),
        };
        let mut ethtool = Ethtool::new(self.socket.as_fd(), ifindex)?;
        let mut vlan_stripping = ethtool.active_features()?;
        let offloads_all =
            OFFLOADS.iter().all(|&name| vlan_stripping.iter().any(|active| active == name));
        let chains_packets = vlan_stripping.iter().any(|active| active == "rx-gro-list");
        vlan_stripping.retain(|feature| VLAN_STRIPPING.contains(&feature.as_str()));
        // Not every driver gives its name.
        let name = ethtool.driver().unwrap_or_default();
        let details = (
            Driver { name, vlan_stripping, offloads_all, chains_packets, ..Default::default() },
            qdiscs.of_link(&mut self.socket, ifindex)?,
        );
        self.details.insert(ifindex, details.clone());
        Ok(details)
    }
}

/// `own_names` are what shunt's programs are called on this hook; it never uses the generic one.
fn describe_program(ifindex: u32, id: u32, own_names: &[&str]) -> XdpProgram {
    let name = Program::from_id(id).map(|program| program.name).unwrap_or_default();
    let members = (!own_names.is_empty() && name == dispatcher::NAME)
        .then(|| dispatcher::members(ifindex))
        .flatten();
    let members = members
        .map(|ids| ids.into_iter().map(|id| describe_program(ifindex, id, own_names)).collect());
    XdpProgram { id, is_shunt: own_names.contains(&name.as_str()), name, members }
}
