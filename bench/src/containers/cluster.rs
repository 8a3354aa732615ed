//! Nodes with a bridge of pods each, and a rule set like Kubernetes'.

use std::net::Ipv4Addr;

use anyhow::Result;

use crate::flannel;
use crate::instance::Daemon;
use crate::namespace::Namespace;

const RULES: &str = include_str!("kubernetes.rules");

pub struct Cluster {
    /// Empty for plain Linux.
    daemons: Vec<Daemon>,
    pub nodes: [Namespace; 2],
}

pub struct Pod {
    pub namespace: Namespace,
    pub address: Ipv4Addr,
    /// Its veth's name on the node.
    pub port: String,
}

impl Cluster {
    pub fn new() -> Result<Self> {
        let nodes = [Namespace::new()?, Namespace::new()?];
        for (index, node) in nodes.iter().enumerate() {
            node.forward()?;
            node.feed("iptables-restore", "", RULES)?;
            node.ip(&format!(
                "link add cni0 address 02:00:00:00:06:0{index} up type bridge
                 address add 10.244.{index}.1/24 dev cni0"
            ))?;
        }
        flannel::join(nodes.each_ref())?;
        Ok(Self { daemons: Vec::new(), nodes })
    }

    /// With default flags.
    pub fn accelerate(&mut self) -> Result<()> {
        self.daemons =
            self.nodes.iter().map(|node| Daemon::with(node, &[])).collect::<Result<_>>()?;
        Ok(())
    }

    /// In the order of the CNI plugin `bridge`.
    pub fn add_pod(&self, node: u8, host: u8) -> Result<Pod> {
        let (namespace, port) = (Namespace::new()?, format!("veth{host}"));
        let address = Ipv4Addr::new(10, 244, node, host);
        namespace.sysctl("ipv6/conf/default/disable_ipv6", 1)?;
        self.nodes[usize::from(node)].ip(&format!(
            "link add {port} mtu 1450 up master cni0 type veth peer eth0 mtu 1450 netns {}",
            namespace.path()
        ))?;
        namespace.ip(&format!(
            "link set eth0 up\naddress add {address}/24 dev eth0\nroute add default via 10.244.{node}.1"
        ))?;
        Ok(Pod { namespace, address, port })
    }
}
