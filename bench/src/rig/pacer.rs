//! An open loop on one core: the tester sends by a schedule, whatever has come back.

use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::time::{ClockId, clock_gettime};
use shunt_loader::{Knobs, Loaded, Loader, Program, SharedArray};

use super::{FIRST, Rig};
use crate::namespace::Namespace;
use crate::traffic::{Frame, Traffic};
use crate::{abi, cpus, interrupt};

const OBJECT: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pacer.bpf.o"));
const DRAIN: Duration = Duration::from_millis(5);
/// A contender that falls behind gets so many times the schedule's length to catch up.
const GRACE: u64 = 3;

pub struct Pacer {
    tester: Namespace,
    release: Program,
    schedule: SharedArray<abi::schedule>,
    delays: SharedArray<u64>,
    frame: Frame,
}

impl Pacer {
    /// Takes the place of the closed loop.
    pub fn new(rig: &Rig, traffic: &Traffic) -> Result<Self> {
        let knobs = Knobs::default().with(abi::KNOB_INJECT_IFINDEX, FIRST);
        let Loaded { programs: [release, stopwatch], maps } =
            Loader::new(OBJECT, &knobs).load(["release", "stopwatch"])?;
        rig.turn_around_with(&stopwatch)?;
        let (schedule, delays) = (maps.shared("schedule")?, maps.shared("delays")?);
        let frame = traffic.frame(abi::HEAD_SIZE)?;
        Ok(Self { tester: rig.tester.clone(), release, schedule, delays, frame })
    }

    /// The packets a second that come through with no pause between them.
    pub fn highest_rate(&self, span: Duration) -> Result<f64> {
        Ok(self.send(0, span, 1)?.arrived as f64 / span.as_secs_f64())
    }

    /// Each frame's delay in nanoseconds, from when it was due until it was back.
    pub fn delays(&self, rate: f64, span: Duration) -> Result<Vec<u64>> {
        let abi::schedule { sent, arrived, .. } = self.send((1e9 / rate) as u64, span, GRACE)?;
        ensure!(sent > 0 && sent == arrived, "{arrived} of {sent} frames came through");
        Ok((0..arrived.min(abi::MAX_DELAYS.into())).map(|n| self.delays.load(n as usize)).collect())
    }

    fn send(&self, gap: u64, span: Duration, spans: u64) -> Result<abi::schedule> {
        let now = || {
            let time = clock_gettime(ClockId::Monotonic);
            time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
        };
        self.tester.enter(|| {
            cpus::pin(None, cpus::loop_cpu())?;
            let (due, span) = (now(), span.as_nanos() as u64);
            let (end, limit) = (due + span, due + spans * span);
            self.schedule.store(0, &abi::schedule { due, gap, end, sent: 0, arrived: 0 });
            while self.schedule.load(0).due < end && now() < limit {
                self.release.run(&self.frame, None)?;
            }
            Ok(())
        })?;
        interrupt::sleep(DRAIN)?;
        Ok(self.schedule.load(0))
    }
}
