//! A closed loop on one core: frames circle between a router and a tester.
//!
//! ```text
//! tester: out ──▶ in0 :router: out0 ──▶ back :tester, whose XDP program sends them out again
//! ```

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use libbpf_rs::{Xdp, XdpFlags};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use shunt_loader::{Loaded, Loader, Program, SharedArray};
use shunt_nic::{Firmware, Secrets};

use crate::namespace::Namespace;
use crate::traffic::{self, Family, Frame, GATEWAY_MAC, INGRESS_MAC, TTL, Traffic};
use crate::{abi, interrupt};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/rig.bpf.o"));
const WARM_UP: Duration = Duration::from_millis(20);
const DRAIN_LIMIT: Duration = Duration::from_secs(5);
/// Several times what a core can do, so a loop stops by itself if this process does not stop it.
const BUDGET_PER_SECOND: f64 = 50e6;

/// Ifindexes, the same on both sides: where frames go in, and where they come out.
const FIRST: u32 = 10;
const SECOND: u32 = 11;

static LOOP_CPU: std::sync::OnceLock<usize> = std::sync::OnceLock::new();

/// Keeps the last CPU for the loop, and moves this process and its children to the others.
pub fn leave_loop_cpu() -> Result<()> {
    let mut cpus = sched_getaffinity(None)?;
    let last = (0..CpuSet::MAX_CPU).rfind(|&cpu| cpus.is_set(cpu)).context("no CPU")?;
    LOOP_CPU.get_or_init(|| last);
    if cpus.count() > 1 {
        cpus.unset(last);
    }
    Ok(sched_setaffinity(None, &cpus)?)
}

pub fn loop_cpu() -> usize {
    LOOP_CPU.get().copied().unwrap_or(0)
}

pub struct Rig {
    pub router: Namespace,
    tester: Namespace,
    /// What receives the frames in the tester.
    pub turnaround: Program,
    fill_loop: Program,
    send_one: Program,
    send_reply: Program,
    orders: SharedArray<abi::orders>,
    tally: SharedArray<abi::tally>,
    specimens: SharedArray<abi::specimen>,
    /// How often frames are routed on their way.
    pub hops: u8,
}

impl Rig {
    /// A plain Linux router with `prefixes` routes of each family.
    pub fn new(prefixes: u32) -> Result<Self> {
        let (router, tester) = (Namespace::new()?, Namespace::new()?);
        tester.sysctl("ipv6/conf/default/disable_ipv6", 1)?;
        router.forward()?;

        let (ingress, gateway, far) =
            (traffic::written(INGRESS_MAC), traffic::written(GATEWAY_MAC), tester.path());
        let mut commands = format!(
            "link add in0 index {FIRST} address {ingress} up type veth peer out index {FIRST} netns {far}
             link add out0 index {SECOND} up type veth peer back index {SECOND} netns {far}
             address add 10.0.0.1/24 dev in0
             address add 10.0.1.1/24 dev out0
             address add 2001:db8::1/64 dev in0
             address add 2001:db8:1::1/64 dev out0
             neighbour add 10.0.1.2 lladdr {gateway} dev out0
             neighbour add 2001:db8:1::2 lladdr {gateway} dev out0\n"
        );
        for index in 0..prefixes {
            commands.extend([Family::Ipv4, Family::Ipv6].map(|f| traffic::route(f, index) + "\n"));
        }
        router.ip(&commands)?;
        tester.ip("link set out up\nlink set back up")?;
        // Plain Linux then gets its frames in batches, as from a NIC.
        router.run("ethtool", "-K in0 gro on")?;

        let Loaded { programs: [turnaround, fill_loop, send_one, send_reply], maps } = attach(
            &tester,
            ["tester", "fill_loop", "send_one", "send_reply"],
            SECOND,
            FIRST,
            None,
        )?;
        let (orders, tally) = (maps.shared("orders")?, maps.shared("tally")?);
        let specimens = maps.shared("specimens")?;
        Ok(Self {
            router,
            tester,
            turnaround,
            fill_loop,
            send_one,
            send_reply,
            orders,
            tally,
            specimens,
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
        let maps = attach(&self.tester, ["tester"], SECOND, FIRST, Some(tag))?.maps;
        (self.orders, self.tally) = (maps.shared("orders")?, maps.shared("tally")?);
        self.specimens = maps.shared("specimens")?;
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

    /// Packets a second. Fails if a frame is lost or comes back wrong.
    pub fn measure(&self, traffic: &Traffic, duration: Duration) -> Result<f64> {
        let budget = (WARM_UP + duration).as_secs_f64() * BUDGET_PER_SECOND;
        self.start(traffic, budget as u64)?;
        let read =
            |after| interrupt::sleep(after).map(|()| (self.tally.load(0).seen, Instant::now()));
        let span = read(WARM_UP).and_then(|first| Ok((first, read(duration)?)));
        let tally = self.stop();
        let ((first, began), (last, ended)) = span?;

        let lost = u64::from(abi::FRAMES_IN_LOOP).saturating_sub(tally.removed);
        ensure!(lost == 0, "{lost} of {} frames were lost", abi::FRAMES_IN_LOOP);
        ensure!(tally.wrong == 0, "{} frames came back with a wrong MAC or TTL", tally.wrong);
        Ok((last - first) as f64 / (ended - began).as_secs_f64())
    }

    /// Sends one loopful once, and returns how many frames came through right.
    pub fn deliver(&self, traffic: &Traffic) -> Result<u64> {
        self.start(traffic, 0)?;
        let tally = self.stop();
        Ok(tally.seen - tally.wrong)
    }

    /// Runs the loop until every flow has come through.
    pub fn deliver_each_flow(&self, traffic: &Traffic) -> Result<()> {
        self.start(traffic, traffic.flows.into())?;
        let patience = DRAIN_LIMIT + Duration::from_micros(10) * traffic.flows;
        let removed = self.await_removal(abi::FRAMES_IN_LOOP.into(), patience).removed;
        self.stop();
        ensure!(
            removed == u64::from(abi::FRAMES_IN_LOOP),
            "the loop did not get through its flows"
        );
        interrupt::sleep(Duration::ZERO)
    }

    /// Sends a loopful of each frame, or else one, while the loop stands still.
    pub fn send_all(&self, frames: &[impl AsRef<[u8]> + Sync], loopfuls: bool) -> Result<()> {
        self.inject(if loopfuls { &self.fill_loop } else { &self.send_one }, frames)
    }

    /// The frames that were in the loop when it last stopped, as they came from the router.
    pub fn last_loopful(&self) -> impl Iterator<Item = Frame> {
        (0..abi::FRAMES_IN_LOOP as usize).map(|index| self.specimens.load(index).frame)
    }

    /// Sends one frame while the loop stands still, and returns what comes through in time.
    pub fn send(&self, frame: &Frame, patience: Duration) -> Result<Option<Frame>> {
        self.tally.store(0, &Zeroable::zeroed());
        self.inject(&self.send_one, &[frame])?;
        let arrived = self.await_removal(1, patience).removed > 0;
        Ok(arrived.then(|| self.specimens.load(0).frame))
    }

    /// Sends one frame against the loop's direction.
    pub fn reply(&self, frame: &Frame) -> Result<()> {
        self.inject(&self.send_reply, &[frame])
    }

    fn start(&self, traffic: &Traffic, budget: u64) -> Result<()> {
        let frame = traffic.frame()?;
        let (expected_mac, ttl) =
            (if self.hops > 0 { GATEWAY_MAC } else { INGRESS_MAC }, TTL - self.hops);
        let Traffic { flows, prefixes, .. } = *traffic;
        self.tally.store(0, &Zeroable::zeroed());
        let expected_ttl = ttl.into();
        self.orders
            .store(0, &abi::orders { budget, frame, flows, prefixes, expected_mac, expected_ttl });
        self.inject(&self.fill_loop, &[frame])
    }

    fn inject(&self, program: &Program, frames: &[impl AsRef<[u8]> + Sync]) -> Result<()> {
        self.tester.enter(|| {
            // The loop stays on the CPU that starts it.
            let mut cpus = CpuSet::new();
            cpus.set(loop_cpu());
            sched_setaffinity(None, &cpus)?;
            Ok(frames.iter().try_for_each(|frame| program.run(frame.as_ref(), None).map(drop))?)
        })
    }

    fn stop(&self) -> abi::tally {
        self.orders.store(0, &abi::orders { budget: 0, ..self.orders.load(0) });
        self.await_removal(abi::FRAMES_IN_LOOP.into(), DRAIN_LIMIT)
    }

    fn await_removal(&self, frames: u64, patience: Duration) -> abi::tally {
        let deadline = Instant::now() + patience;
        while self.tally.load(0).removed < frames && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.tally.load(0)
    }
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
