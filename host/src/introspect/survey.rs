//! Runs the BPF programs that read what netlink does not tell.

use std::io::{self, Read};
use std::net::Ipv4Addr;

use ipnet::IpNet;

use shunt_loader::{Knobs, Loader, Program, Table};

use crate::error::Doing;
use crate::netlink::Value;
use crate::snapshot::{Course, Firewall, Hook, HookPoint};
use crate::{Error, PerFamily, Result, abi};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/survey.bpf.o"));

/// The kernel test-runs nothing shorter than an Ethernet header.
const FRAME_WORDS: usize = 4;

pub struct Surveyor {
    namespace: Program,
    device: Program,
    links: Program,
    gateway: Program,
    result: Table<u32, abi::survey>,
}

impl Surveyor {
    pub fn load() -> Result<Self> {
        let loaded = Loader::new(OBJECT, &Knobs::default()).load([
            "survey_namespace",
            "survey_device",
            "survey_links",
            "survey_gateway",
        ])?;
        let [namespace, device, links, gateway] = loaded.programs;
        Ok(Self { namespace, device, links, gateway, result: loaded.maps.table("survey")? })
    }

    pub fn namespace(&self) -> Result<abi::survey> {
        ask(&self.namespace, [0; 2])?;
        self.result.get(&0)?.filter(|survey| survey.valid != 0).ok_or_else(|| {
            Error::remediable(
                "BPF may not read the kernel's memory, so shunt cannot see netfilter's hooks",
                "boot with lockdown=integrity instead of lockdown=confidentiality",
            )
        })
    }

    /// A set of `device_fact` bits.
    pub fn device(&self, ifindex: u32) -> Result<u32> {
        ask(&self.device, [ifindex, 0])
    }

    /// Changes when a link's unannounced state does, except for that of a veth's far end.
    pub fn link_digest(&self) -> Result<u32> {
        ask(&self.links, [0; 2])
    }

    /// The next hop that `bpf_fib_lookup` picks for a packet that arrives on the loopback device.
    pub fn gateway(&self, source: Ipv4Addr, destination: Ipv4Addr) -> Result<Ipv4Addr> {
        let words = [source, destination].map(|address| u32::from_ne_bytes(address.octets()));
        Ok(ask(&self.gateway, words)?.to_ne_bytes().into())
    }
}

/// The MTU of each next hop of an IPv6 multipath route that has one.
pub fn sibling_mtus() -> Result<Vec<(IpNet, u32)>> {
    let [iterator] = Loader::new(OBJECT, &Knobs::default()).load(["survey_sibling_mtus"])?.programs;
    let (mut file, mut bytes) = (iterator.iterate()?, Vec::new());
    // The kernel pauses after a million routes without output.
    while let Err(error) = file.read_to_end(&mut bytes) {
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error).doing("read the IPv6 routes");
        }
    }
    let found = bytes.chunks_exact(size_of::<abi::sibling_mtu>()).map(bytemuck::pod_read_unaligned);
    let decode = |found: abi::sibling_mtu| {
        Some((IpNet::new(found.address.into(), found.prefix_length as u8).ok()?, found.mtu))
    };
    Ok(found.filter_map(decode).collect())
}

fn ask(program: &Program, [first, second]: [u32; 2]) -> Result<u32> {
    let frame: [u32; FRAME_WORDS] = [first, second, 0, 0];
    Ok(program.run(bytemuck::bytes_of(&frame), None)?.0)
}

/// The kernel functions on the hooks, without any rules.
pub fn hooks(survey: &abi::survey, course: Course) -> Firewall {
    let names = |list| listed(list, HookPoint::Forward).map(|hook| hook.function);
    let crossed = |lists: &[abi::survey_hooks]| {
        let points = HookPoint::OF_IP.into_iter().filter(|&(point, _)| course.crosses(point));
        points.flat_map(|(point, number)| listed(&lists[number as usize], point)).collect()
    };
    let local = [libc::NF_INET_LOCAL_IN, libc::NF_INET_LOCAL_OUT];
    Firewall {
        hooks: PerFamily { ipv4: crossed(&survey.ipv4), ipv6: crossed(&survey.ipv6) },
        bridge_hooks: survey.bridge.iter().flat_map(names).collect(),
        local_hooks: local
            .map(|number| &survey.ipv4[number as usize])
            .into_iter()
            .flat_map(names)
            .collect(),
        ..Default::default()
    }
}

/// Whether NAT is on the hooks of either family.
pub fn translates(survey: &abi::survey) -> bool {
    let prerouting = [&survey.ipv4[0], &survey.ipv6[0]].into_iter();
    prerouting
        .flat_map(|list| listed(list, HookPoint::Prerouting))
        .any(|hook| hook.function.starts_with("nf_nat_"))
}

fn listed(list: &abi::survey_hooks, point: HookPoint) -> impl Iterator<Item = Hook> {
    let named = list.hooks.iter().take(list.count as usize).map(move |found| {
        // The kernel appends " [module]", and the compiler may append ".suffix".
        let name = Value(&found.function).text();
        let function = name.split([' ', '.']).next().unwrap_or_default().into();
        let hook = Hook { point, function, priority: found.priority as i32, handles: None };
        let has_handles = hook.is_nftables() && found.table_handle != 0;
        Hook { handles: has_handles.then_some((found.table_handle, found.chain_handle)), ..hook }
    });
    named.chain((list.count as usize > list.hooks.len()).then(|| Hook {
        point,
        function: format!("number {}", list.count),
        priority: i32::MAX,
        handles: None,
    }))
}
