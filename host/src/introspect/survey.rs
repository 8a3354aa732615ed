//! Runs the BPF programs that read what netlink does not tell.

use std::net::Ipv4Addr;

use shunt_loader::{Knobs, Loader, Program, Table};

use crate::netlink::Value;
use crate::snapshot::HookPoint;
use crate::{Error, Family, Result, abi};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/survey.bpf.o"));

/// The kernel test-runs nothing shorter than an Ethernet header.
const FRAME_WORDS: usize = 4;

pub struct Surveyor {
    namespace: Program,
    device: Program,
    gateway: Program,
    result: Table<u32, abi::survey>,
}

impl Surveyor {
    pub fn load() -> Result<Self> {
        let loaded = Loader::new(OBJECT, &Knobs::default()).load([
            "survey_namespace",
            "survey_device",
            "survey_gateway",
        ])?;
        let [namespace, device, gateway] = loaded.programs;
        Ok(Self { namespace, device, gateway, result: loaded.maps.table("survey")? })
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

    /// The next hop that `bpf_fib_lookup` picks for a packet that arrives on the loopback device.
    pub fn gateway(&self, source: Ipv4Addr, destination: Ipv4Addr) -> Result<Ipv4Addr> {
        let words = [source, destination].map(|address| u32::from_ne_bytes(address.octets()));
        Ok(ask(&self.gateway, words)?.to_ne_bytes().into())
    }
}

fn ask(program: &Program, [first, second]: [u32; 2]) -> Result<u32> {
    let frame: [u32; FRAME_WORDS] = [first, second, 0, 0];
    Ok(program.run(bytemuck::bytes_of(&frame), None)?.0)
}

/// The kernel functions on the hooks that a forwarded packet of `family` crosses.
pub fn hook_functions(survey: &abi::survey, family: Family) -> Vec<(HookPoint, String)> {
    let points = match family {
        Family::Ipv4 => &survey.ipv4,
        Family::Ipv6 => &survey.ipv6,
    };
    let mut functions = Vec::new();
    for ((point, _), hooks) in HookPoint::FORWARDING.into_iter().zip(points) {
        for name in hooks.names.iter().take(hooks.count as usize) {
            // The kernel appends " [module]", and the compiler may append ".suffix".
            let name = Value(name).text();
            functions.push((point, name.split([' ', '.']).next().unwrap_or_default().into()));
        }
        if hooks.count as usize > hooks.names.len() {
            functions.push((point, format!("one of {} functions", hooks.count)));
        }
    }
    functions
}
