//! A router between two ports of a tester.
//!
//! ```text
//! tester: out ──▶ in0 :router: out0 ──▶ back :tester, whose XDP program sends them out again
//! ```

mod circle;
mod pacer;

use std::os::fd::AsFd;

use anyhow::Result;
use libbpf_rs::{Xdp, XdpFlags};
use shunt_loader::{Loaded, Loader, Program};
use shunt_nic::{Firmware, Secrets};

use self::circle::Ledger;
pub use self::pacer::Pacer;
use crate::namespace::Namespace;
use crate::traffic::{self, Family, GATEWAY_MAC, INGRESS_MAC};
use crate::{abi, cpus, routes};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/rig.bpf.o"));

/// Ifindexes, the same on both sides: where frames go in, and where they come out.
const FIRST: u32 = 10;
const SECOND: u32 = 11;

pub struct Rig {
    pub router: Namespace,
    tester: Namespace,
    /// What receives the frames in the tester.
    pub turnaround: Program,
    fill_loop: Program,
    send_one: Program,
    send_reply: Program,
    ledger: Ledger,
    /// Each has a loop, on a queue of its own.
    cpus: &'static [usize],
    /// How often frames are routed on their way.
    pub hops: u8,
}

impl Rig {
    /// A plain Linux router with `prefixes` routes of each family.
    pub fn new(prefixes: u32) -> Result<Self> {
        let rig = Self::without_routes(1)?;
        for family in [Family::Ipv4, Family::Ipv6] {
            routes::add(&rig.router, family, 0..prefixes)?;
        }
        Ok(rig)
    }

    pub fn without_routes(cores: u32) -> Result<Self> {
        let cpus = cpus::for_loops(cores)?;
        let (router, tester) = (Namespace::new()?, Namespace::new()?);
        tester.sysctl("ipv6/conf/default/disable_ipv6", 1)?;
        router.forward()?;

        let (ingress, far) = (traffic::written(INGRESS_MAC), tester.path());
        let queues = format!("numtxqueues {cores} numrxqueues {cores}");
        router.ip(&format!(
            "link add in0 index {FIRST} address {ingress} {queues} up type veth \
               peer out index {FIRST} {queues} netns {far}
             link add out0 index {SECOND} {queues} up type veth \
               peer back index {SECOND} {queues} netns {far}"
        ))?;
        face_sender(&router, "in0")?;
        face_gateway(&router, "out0")?;
        tester.ip("link set out up\nlink set back up")?;
        // Plain Linux then gets its frames in batches, as from a NIC.
        router.run("ethtool", "-K in0 gro on")?;
        // An skb then takes the queue that XDP takes.
        for &cpu in cpus.iter().filter(|_| cores > 1) {
            for (side, port) in [(&tester, "out"), (&router, "out0")] {
                let path = format!("{port}/queues/tx-{}/xps_cpus", cpu % cpus.len());
                side.sysfs(&path, &cpus::mask(cpu))?;
            }
        }

        let names = ["tester", "fill_loop", "send_one", "send_reply"];
        let Loaded { programs: [turnaround, fill_loop, send_one, send_reply], maps } =
            attach(&tester, names, SECOND, FIRST, None)?;
        let ledger = Ledger::open(&maps)?;
        Ok(Self {
            router,
            tester,
            turnaround,
            fill_loop,
            send_one,
            send_reply,
            ledger,
            cpus,
            hops: 1,
        })
    }

    /// Replaces routing by a program that only redirects.
    pub fn bypass_routing(&mut self) -> Result<()> {
        self.hops = 0;
        attach(&self.router, ["bare_redirect"], FIRST, SECOND, None).map(drop)
    }

    /// Has `program` receive the frames in the router, in place of any other.
    pub fn receive_with(&self, program: &Program) -> Result<()> {
        self.router.enter(|| put_on(FIRST, program))
    }

    /// The same in the tester. It must end in [`Self::turnaround`].
    pub fn turn_around_with(&self, program: &Program) -> Result<()> {
        self.tester.enter(|| put_on(SECOND, program))
    }

    /// Has the tester run the NIC stages on each frame that it sends.
    pub fn play_nic(&mut self, tag: u32) -> Result<()> {
        self.ledger =
            Ledger::open(&attach(&self.tester, ["tester"], SECOND, FIRST, Some(tag))?.maps)?;
        Ok(())
    }

    /// What the router's program takes for the frames of `send`, in nanoseconds each.
    pub fn program_time(&self, send: impl FnOnce() -> Result<()>) -> Result<f64> {
        let (runs_before, time_before) = self.router_program()?.runs;
        send()?;
        let (runs, time) = self.router_program()?.runs;
        Ok((time - time_before).as_nanos() as f64 / (runs - runs_before) as f64)
    }

    /// The XDP program that receives the frames in the router, with its statistics as of now.
    fn router_program(&self) -> Result<Program> {
        let any_fd = self.fill_loop.as_fd();
        let id = self
            .router
            .enter(|| Ok(Xdp::new(any_fd).query_id(FIRST as i32, XdpFlags::DRV_MODE)?))?;
        Ok(Program::from_id(id)?)
    }
}

/// Gives `device` the router's addresses on the side where frames come in.
pub fn face_sender(router: &Namespace, device: &str) -> Result<()> {
    router.ip(&format!(
        "address add 10.0.0.1/24 dev {device}\naddress add 2001:db8::1/64 dev {device}"
    ))
}

/// The same where they leave, with the tester as a neighbour.
pub fn face_gateway(router: &Namespace, device: &str) -> Result<()> {
    let gateway = traffic::written(GATEWAY_MAC);
    router.ip(&format!(
        "address add 10.0.1.1/24 dev {device}
         address add 2001:db8:1::1/64 dev {device}
         neighbour add 10.0.1.2 lladdr {gateway} dev {device}
         neighbour add 2001:db8:1::2 lladdr {gateway} dev {device}"
    ))
}

/// Loads `names`, and has the first redirect from `ingress` to `egress`.
fn attach<const N: usize>(
    namespace: &Namespace,
    names: [&str; N],
    ingress: u32,
    egress: u32,
    prefix_tag: Option<u32>,
) -> Result<Loaded<N>> {
    namespace.enter(|| {
        let knobs = Firmware { hash: true, count: true, ..Default::default() }
            .knobs(&Secrets::fixed(prefix_tag.unwrap_or(0)))
            .with(abi::KNOB_PLAY_NIC, prefix_tag.is_some())
            .with(abi::KNOB_INJECT_IFINDEX, egress)
            .with(abi::KNOB_REPLY_IFINDEX, ingress);
        let loaded = Loader::new(OBJECT, &knobs).load(names)?;
        loaded.maps.table("way_out")?.set(&0u32, &egress)?;
        put_on(ingress, &loaded.programs[0])?;
        Ok(loaded)
    })
}

fn put_on(ifindex: u32, program: &Program) -> Result<()> {
    Ok(Xdp::new(program.as_fd()).attach(ifindex as i32, XdpFlags::DRV_MODE)?)
}
