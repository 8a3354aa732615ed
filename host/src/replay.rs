//! Runs captured frames through the host program, on the capture's own clock.

use bytemuck::Zeroable;
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use shunt_loader::SharedArray;
use shunt_monitor::capture::Frame;
use shunt_monitor::{Counters, Interval, Moment, Monitor, Settings, abi};
use shunt_nic::Secrets;

use crate::Result;
use crate::deploy::{Programs, Variant, Workshop};
use crate::error::Doing;
use crate::graph::Monitoring;
use crate::probe::Kernel;

const SECOND: u64 = 1_000_000_000;
/// After this many empty intervals in a row, the rest of a gap is skipped once no policy waits for
/// its hold time or a block to end.
const GAP_SHOWN: u32 = 60;
const GAP_FOLLOWED: u32 = 3600;
/// A frame that is late by less counts where it stands. By more, the clock has been set back.
const LATENESS: u64 = 60 * SECOND;

pub struct Replay {
    programs: Programs,
    variant: Variant,
    replayed: SharedArray<abi::replayed>,
    monitor: Monitor,
    /// In nanoseconds, like the rest.
    interval: u64,
    /// The capture's time at the start of this interval; `None` before the first frame.
    start: Option<u64>,
    /// How far into the interval the latest frame was.
    progress: u64,
    /// The applications' clock at the start of this interval.
    clock: u64,
    /// How often the capture's clock was set back.
    pub steps_back: u64,
    /// The frames that were late by more than an interval.
    pub late: u64,
}

impl Replay {
    /// Attaches nothing, and reads no configuration. So that a capture always gives the same
    /// figures, the hash key is fixed, and the calling thread stays on one CPU and its tables.
    pub fn new(settings: Settings) -> Result<Self> {
        let kernel = Kernel::probe()?;
        let secrets = Secrets::fixed(0);
        let mut one = CpuSet::new();
        one.set(sched_getcpu());
        sched_setaffinity(None, &one).doing("stay on one CPU")?;
        let mut programs = Programs::new(Workshop::new(
            &kernel,
            &Zeroable::zeroed(),
            secrets,
            &Default::default(),
        )?)?;
        let mut monitor = Monitor::open(&programs.workshop.maps, kernel.cpus, &secrets)?;
        monitor.apply(Settings { enabled: true, ..settings }, |linkage| programs.link(linkage))?;
        let Monitoring { telemetry, linkage, .. } =
            Monitoring::of(monitor.settings(), programs.linkages);
        let variant =
            Variant { is_mirror: true, replays: true, telemetry, linkage, ..Variant::default() };
        programs.get(variant)?;
        if let Some(refusal) = programs.refusal_of_apps.take() {
            return Err(shunt_monitor::Error::Refused(refusal).into());
        }
        Ok(Self {
            replayed: programs.workshop.maps.shared("replayed")?,
            interval: (monitor.settings().interval * 1e9).round() as u64,
            programs,
            variant,
            monitor,
            start: None,
            progress: 0,
            clock: SECOND,
            steps_back: 0,
            late: 0,
        })
    }

    /// Returns the intervals that ended before `frame`.
    pub fn feed(&mut self, frame: &Frame) -> Result<Vec<Interval>> {
        let mut closed = Vec::new();
        match self.start {
            None => self.restart(frame.time)?,
            Some(start) if frame.time + LATENESS < start => {
                closed.push(self.close(self.progress)?);
                self.steps_back += 1;
                self.restart(frame.time)?;
            }
            Some(_) => self.advance(frame.time, &mut closed)?,
        }
        self.late += u64::from(self.start.is_some_and(|start| frame.time + self.interval < start));
        self.progress = self.progress.max(frame.time.saturating_sub(self.start.unwrap_or(0)));
        let told = abi::replayed { time: self.clock + self.progress, length: frame.length.into() };
        self.replayed.fill(0, &[told]);
        self.programs.get(self.variant)?.run(&frame.bytes, None)?;
        Ok(closed)
    }

    /// The last interval, which ends with its last frame; `None` if there was no frame at all.
    pub fn finish(&mut self) -> Result<Option<Interval>> {
        self.start.map(|_| self.close(self.progress)).transpose()
    }

    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    fn advance(&mut self, time: u64, closed: &mut Vec<Interval>) -> Result<()> {
        while let Some(start) = self.start.filter(|start| time >= start + self.interval) {
            let empty = closed.len() as u32;
            if empty > GAP_FOLLOWED || (empty > GAP_SHOWN && !self.monitor.is_triggered()) {
                let skipped = (time - start) / self.interval * self.interval;
                // Long enough for every timeout, and too short for any clock to wrap.
                self.clock += skipped.min(86400 * SECOND);
                return self.restart(start + skipped);
            }
            closed.push(self.close(self.interval)?);
        }
        Ok(())
    }

    fn restart(&mut self, time: u64) -> Result<()> {
        self.start = Some(time);
        self.monitor.begin(self.moment(), self.counters()?);
        Ok(())
    }

    fn close(&mut self, length: u64) -> Result<Interval> {
        self.start = self.start.map(|start| start + length);
        (self.clock, self.progress) = (self.clock + length, 0);
        self.monitor.turn()?;
        Ok(self.monitor.close(self.moment(), self.counters()?)?)
    }

    fn moment(&self) -> Moment {
        Moment {
            nanoseconds: self.clock,
            time: (self.start.unwrap_or(0) / 1000) as f64 / 1e6,
            datagrams_sent: 0,
        }
    }

    fn counters(&self) -> Result<Counters> {
        let mut counters = Counters::default();
        counters.add_host(&self.programs.workshop.maps)?;
        Ok(counters)
    }
}
