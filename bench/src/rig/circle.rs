//! The closed loop: frames circle between the router and the tester, on one core or on each.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytemuck::Zeroable;
use shunt_loader::{Maps, Program, SharedArray};

use super::Rig;
use crate::abi::{self, FRAMES_IN_LOOP, HEAD_SIZE};
use crate::traffic::{self, Frame, GATEWAY_MAC, INGRESS_MAC, TTL, Traffic};
use crate::{cpus, interrupt};

const WARM_UP: Duration = Duration::from_millis(20);
const DRAIN_LIMIT: Duration = Duration::from_secs(5);
/// Several times what a core can do, so a loop stops by itself if this process does not stop it.
const BUDGET_PER_SECOND: f64 = 50e6;

/// The tester's maps.
pub struct Ledger {
    orders: SharedArray<abi::orders>,
    tally: SharedArray<abi::tally>,
    specimens: SharedArray<abi::head>,
}

impl Ledger {
    pub fn open(maps: &Maps) -> Result<Self> {
        let (orders, tally) = (maps.shared("orders")?, maps.shared("tally")?);
        Ok(Self { orders, tally, specimens: maps.shared("specimens")? })
    }

    fn specimen(&self, index: usize) -> Frame {
        let head = self.specimens.load(index);
        let mut frame = Vec::from(head.bytes);
        frame.resize(head.length as usize, 0);
        frame
    }
}

impl Rig {
    /// Packets a second. Fails if a frame is lost or comes back wrong.
    pub fn measure(&self, traffic: &Traffic, duration: Duration) -> Result<f64> {
        let budget = (WARM_UP + duration).as_secs_f64() * BUDGET_PER_SECOND;
        self.start(traffic, budget as u64)?;
        let read = |after| interrupt::sleep(after).map(|()| (self.total().seen, Instant::now()));
        let span = read(WARM_UP).and_then(|first| Ok((first, read(duration)?)));
        let tally = self.stop();
        let ((first, began), (last, ended)) = span?;

        let lost = self.frames().saturating_sub(tally.removed);
        ensure!(lost == 0, "{lost} of {} frames were lost", self.frames());
        ensure!(tally.wrong == 0, "{} frames came back with a wrong MAC or TTL", tally.wrong);
        let stayed = self.tallies().all(|tally| tally.removed == u64::from(FRAMES_IN_LOOP));
        ensure!(stayed, "frames went over to another core's loop");
        self.last_loopful()
            .try_for_each(|frame| traffic::check(&frame))
            .context("a frame came back damaged")?;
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
        let removed = self.await_removal(self.frames(), patience).removed;
        self.stop();
        ensure!(removed == self.frames(), "the loop did not get through its flows");
        interrupt::sleep(Duration::ZERO)
    }

    /// Sends a loopful of each frame, or else one, while the loop stands still.
    pub fn send_all(&self, frames: &[Frame], loopfuls: bool) -> Result<()> {
        self.inject(if loopfuls { &self.fill_loop } else { &self.send_one }, frames, self.cpus[0])
    }

    /// The frames that were in the loops when they last stopped. Only their heads are as they came.
    pub fn last_loopful(&self) -> impl Iterator<Item = Frame> {
        (0..self.frames() as usize).map(|index| self.ledger.specimen(index))
    }

    /// Sends one frame while the loop stands still, and returns what comes through in time.
    pub fn send(&self, frame: &Frame, patience: Duration) -> Result<Option<Frame>> {
        let mut orders = abi::orders::zeroed();
        orders.heads[0].length = frame.len() as u32;
        self.begin(&orders);
        self.inject(&self.send_one, std::slice::from_ref(frame), self.cpus[0])?;
        let arrived = self.await_removal(1, patience).removed > 0;
        let lane = self.cpus[0] % self.cpus.len();
        Ok(arrived.then(|| self.ledger.specimen(lane * FRAMES_IN_LOOP as usize)))
    }

    /// Sends one frame against the loop's direction.
    pub fn reply(&self, frame: &Frame) -> Result<()> {
        self.inject(&self.send_reply, std::slice::from_ref(frame), self.cpus[0])
    }

    fn start(&self, traffic: &Traffic, budget: u64) -> Result<()> {
        let mut orders = abi::orders {
            budget,
            heads: Zeroable::zeroed(),
            flows: traffic.flows,
            prefixes: traffic.prefixes,
            stride: traffic.stride,
            source_bits: traffic.source_bits(),
            lanes: self.cpus.len() as u32,
            has_one_host: traffic.has_one_host.into(),
            expected_mac: if self.hops > 0 { GATEWAY_MAC } else { INGRESS_MAC },
            expected_ttl: (TTL - self.hops).into(),
        };
        let mut frames = Vec::new();
        for (head, (length, copies)) in orders.heads.iter_mut().zip(traffic.size.mix()) {
            let frame = traffic.frame(length)?;
            *head = abi::head { bytes: frame[..HEAD_SIZE as usize].try_into()?, length, copies };
            frames.push(frame);
        }
        self.begin(&orders);
        self.cpus.iter().try_for_each(|&cpu| self.inject(&self.fill_loop, &frames, cpu))
    }

    fn begin(&self, orders: &abi::orders) {
        (0..self.cpus.len()).for_each(|lane| self.ledger.tally.store(lane, &Zeroable::zeroed()));
        self.ledger.orders.store(0, orders);
    }

    /// A loop stays on the CPU that starts it.
    fn inject(&self, program: &Program, frames: &[Frame], cpu: usize) -> Result<()> {
        self.tester.enter(|| {
            cpus::pin(None, cpu)?;
            Ok(frames.iter().try_for_each(|frame| program.run(frame, None).map(drop))?)
        })
    }

    fn stop(&self) -> abi::tally {
        self.ledger.orders.store(0, &abi::orders { budget: 0, ..self.ledger.orders.load(0) });
        self.await_removal(self.frames(), DRAIN_LIMIT)
    }

    fn await_removal(&self, frames: u64, patience: Duration) -> abi::tally {
        let deadline = Instant::now() + patience;
        while self.total().removed < frames && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.total()
    }

    fn frames(&self) -> u64 {
        u64::from(FRAMES_IN_LOOP) * self.cpus.len() as u64
    }

    fn tallies(&self) -> impl Iterator<Item = abi::tally> {
        (0..self.cpus.len()).map(|lane| self.ledger.tally.load(lane))
    }

    fn total(&self) -> abi::tally {
        self.tallies().fold(Zeroable::zeroed(), |all: abi::tally, one| abi::tally {
            seen: all.seen + one.seen,
            wrong: all.wrong + one.wrong,
            removed: all.removed + one.removed,
            ..all
        })
    }
}
