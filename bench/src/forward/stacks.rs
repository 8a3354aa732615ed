//! Turns the rig's router into a stack of devices.

use anyhow::Result;

use crate::namespace::Namespace;
use crate::rig::{self, Rig};
use crate::routes;
use crate::traffic::{Family, GATEWAY_MAC, INGRESS_MAC, written};

const OTHER_MAC: &str = "02:00:00:00:09:01";

pub fn kernel_has_vlans() -> Result<bool> {
    Ok(Namespace::new()?.ip("link add br0 type bridge vlan_filtering 1").is_ok())
}

/// Frames go through one bridge as they are.
pub fn bridge(rig: &mut Rig) -> Result<()> {
    rig.hops = 0;
    rig.router.ip(&format!(
        "link set in0 address {OTHER_MAC}
         link add br0 up type bridge
         link set in0 master br0
         link set out0 master br0"
    ))?;
    station(&rig.router, INGRESS_MAC, "")
}

/// They are routed from one bridge into another.
pub fn bridged_router(rig: &Rig) -> Result<()> {
    rig.router.ip(&format!(
        "link add br0 address {} up type bridge
         link add br1 up type bridge
         link set in0 master br0
         link set out0 master br1",
        written(INGRESS_MAC)
    ))?;
    readdress(&rig.router, "br0", "br1")?;
    station(&rig.router, GATEWAY_MAC, "")
}

/// They are routed between two VLANs of one bridge.
pub fn vlan_router(rig: &Rig) -> Result<()> {
    rig.router.ip(&format!(
        "link add br0 address {} up type bridge vlan_filtering 1
         link set in0 master br0
         link set out0 master br0
         link add br0.10 link br0 up type vlan id 10
         link add br0.20 link br0 up type vlan id 20",
        written(INGRESS_MAC)
    ))?;
    let vlans = "vlan add dev in0 vid 10 pvid untagged
                 vlan add dev out0 vid 20 pvid untagged
                 vlan add dev br0 vid 10 self
                 vlan add dev br0 vid 20 self";
    rig.router.feed("bridge", "-batch -", vlans)?;
    readdress(&rig.router, "br0.10", "br0.20")?;
    station(&rig.router, GATEWAY_MAC, "vlan 20")
}

/// The router wraps them, and a second node, which this returns, unwraps and routes them.
pub fn vxlan(rig: &mut Rig, prefixes: u32) -> Result<Namespace> {
    rig.hops = 2;
    let (near, far) = (&rig.router, Namespace::new()?);
    far.forward()?;
    near.ip(&format!("link set out0 netns {}", far.path()))?;
    far.ip("link set out0 up")?;
    rig::face_gateway(&far, "out0")?;
    crate::flannel::join([near, &far])?;
    for node in [near, &far] {
        node.ip("link set under mtu 1550\nlink set flannel.1 mtu 1500")?;
    }
    far.run("ethtool", "-K under gro on")?;
    routes::add(&far, Family::Ipv4, 0..prefixes)?;
    routes::add_via(near, Family::Ipv4, 0..prefixes, "10.244.1.0 dev flannel.1 onlink")?;
    Ok(far)
}

fn readdress(router: &Namespace, ingress: &str, egress: &str) -> Result<()> {
    router.ip("address flush dev in0\naddress flush dev out0")?;
    rig::face_sender(router, ingress)?;
    rig::face_gateway(router, egress)
}

/// The tester sends nothing from there, so the bridge cannot learn it. The sender is learnt.
fn station(router: &Namespace, mac: [u8; 6], vlan: &str) -> Result<()> {
    router.run("bridge", &format!("fdb add {} dev out0 master static {vlan}", written(mac)))?;
    // Linux bridges much faster without br_netfilter.
    if router.enter(|| Ok(std::path::Path::new("/proc/sys/net/bridge").exists()))? {
        router.sysctl("bridge/bridge-nf-call-iptables", 0)?;
        router.sysctl("bridge/bridge-nf-call-ip6tables", 0)?;
    }
    // On kernels that hide a veth's tags from XDP, this says that there are none.
    ["in0", "out0"].iter().try_for_each(|port| {
        router.run("ethtool", &format!("-K {port} rxvlan off rx-vlan-stag-hw-parse off")).map(drop)
    })
}
