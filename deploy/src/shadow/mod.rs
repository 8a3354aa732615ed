//! `shunt run --shadow`: attaches nothing, runs copies of the frames that arrive through the real
//! programs, and compares the outcome with what Linux sends.

mod anatomy;
mod matcher;
mod report;
mod tap;

use std::thread;
use std::time::{Duration, Instant};

use shunt_host::placement::Attach;
use shunt_host::{Doing, Engine, Plan, Result};
use tracing::warn;

use self::anatomy::Anatomy;
use self::matcher::{Case, Matcher, Prediction};
pub use self::report::Report;
use self::report::{DISAGREEMENTS_KEPT, Disagreement, Passage};
use self::tap::{Reading, Seen, Tap};
use crate::output::printable;

const TICK: Duration = Duration::from_millis(20);
const FRAMES_IN_A_TURN: usize = 2000;
/// After a gap, Linux is spared the copying for so long.
const BREAK: Duration = Duration::from_secs(1);
/// What a program is sure to be run on.
const LONGEST_EXAMINED: usize = 3400;
/// A tunnel adds more, and picks its outer port and IP ID by chance.
const MOST_GROWTH: usize = 8;

#[derive(Default)]
pub struct Shadow {
    pub report: Report,
    tap: Option<Tap>,
    closed_at: Option<Instant>,
    matcher: Matcher,
    epoch: [u32; 2],
    /// When the tap was last found empty.
    read_until: Option<Instant>,
    has_backlog: bool,
    /// Frames from before a change are not judged by what came after it.
    is_skipping: bool,
}

impl Shadow {
    pub fn patience(&self) -> Duration {
        if self.has_backlog { Duration::ZERO } else { TICK }
    }

    pub fn step(&mut self, engine: &mut Engine) -> Result<()> {
        engine.step()?;
        if std::mem::replace(&mut self.epoch, engine.epoch()) != self.epoch || !engine.is_current()
        {
            self.matcher.forget_open_cases();
            self.is_skipping = true;
        }
        if self.tap.is_none() && self.closed_at.is_none_or(|closed| closed.elapsed() > BREAK) {
            self.tap = Some(Tap::open().doing("open a packet socket")?);
            (self.read_until, self.is_skipping) = (Some(Instant::now()), false);
        }
        self.has_backlog = self.read(engine)?;
        if let Some(read_until) = self.read_until {
            self.matcher.settle(read_until);
        }
        self.report.agreed = self.matcher.agreed;
        for case in std::mem::take(&mut self.matcher.disagreements) {
            self.report.disagreed += 1;
            if self.report.disagreements.len() < DISAGREEMENTS_KEPT {
                let disagreement = disagreement(engine.plan(), case);
                warn!("{}", printable(&disagreement.describe()));
                self.report.disagreements.push(disagreement);
            }
        }
        Ok(())
    }

    /// Returns whether more frames wait.
    fn read(&mut self, engine: &mut Engine) -> Result<bool> {
        for _ in 0..FRAMES_IN_A_TURN {
            let Some(tap) = &self.tap else { return Ok(false) };
            let now = Instant::now();
            match tap.read().doing("read a packet socket")? {
                Reading::Frame(seen) if seen.is_outgoing => self.left(engine.plan(), &seen),
                Reading::Frame(seen) => self.arrived(engine, &seen, now)?,
                Reading::Nothing => {
                    (self.read_until, self.is_skipping) = (Some(now), false);
                    return Ok(false);
                }
                Reading::Gap => self.take_a_break(),
            }
        }
        Ok(true)
    }

    /// A new socket starts with an unbroken run of frames.
    fn take_a_break(&mut self) {
        self.matcher.forget_open_cases();
        (self.report.gaps, self.closed_at) = (self.report.gaps + 1, Some(Instant::now()));
        // Closing waits for RCU.
        let tap = self.tap.take();
        drop(thread::Builder::new().spawn(move || drop(tap)));
    }

    fn left(&mut self, plan: &Plan, seen: &Seen) {
        let ifindex = seen.frame.ifindex;
        let device = plan.interfaces.iter().find(|device| device.ifindex == ifindex);
        let is_port = device.is_some_and(|device| device.attach != Attach::Below);
        if let Some((frame, _)) = first_packet(seen) {
            self.matcher.left(ifindex, &frame, seen.has_checksum(), is_port);
        }
    }

    fn arrived(&mut self, engine: &mut Engine, seen: &Seen, now: Instant) -> Result<()> {
        let Some((frame, packets)) = first_packet(seen) else { return Ok(()) };
        let (ifindex, has_checksum) = (seen.frame.ifindex, seen.has_checksum());
        let Some(trace) = engine.shadow(ifindex, &frame, seen.is_unfinished)? else {
            return Ok(());
        };
        if let Some(reason) = trace.reason {
            self.report.slow += packets;
            *self.report.slow_by_reason.entry(reason).or_default() += packets;
        } else {
            self.report.fast += packets;
        }
        let mut devices = engine.plan().interfaces.iter();
        let egress = devices.find(|device| Some(&device.name) == trace.egress.as_ref());
        let prediction = match egress {
            _ if self.is_skipping => Prediction::Unknown,
            Some(egress) if trace.frame.len() <= frame.len().max(60) + MOST_GROWTH => {
                Prediction::Leaves { ifindex: egress.ifindex, frame: trace.frame, has_checksum }
            }
            None if trace.dropped => Prediction::Dropped,
            _ => Prediction::Unknown,
        };
        let case = Case { ifindex, frame, prediction, sent: None };
        self.matcher.arrived(case, now);
        Ok(())
    }
}

/// What was first on the wire, and how many packets it stands for. `None` if it cannot be examined.
fn first_packet(Seen { frame, segment_size, .. }: &Seen) -> Option<(Vec<u8>, u64)> {
    let (bytes, length) = (&frame.bytes, frame.length as usize);
    let first = match *segment_size {
        Some(size) => Anatomy::of(bytes)?.first_segment(bytes, length, size.into())?,
        None => (bytes.clone(), 1),
    };
    (14..=LONGEST_EXAMINED).contains(&first.0.len()).then_some(first)
}

fn disagreement(plan: &Plan, Case { ifindex, frame, prediction, sent }: Case) -> Disagreement {
    let passage = |(ifindex, frame): (u32, Vec<u8>)| {
        let device = plan.interfaces.iter().find(|device| device.ifindex == ifindex);
        let interface = device.map_or(ifindex.to_string(), |device| device.name.clone());
        Passage { interface, frame: hex::encode(frame) }
    };
    let shunt = match prediction {
        Prediction::Leaves { ifindex, frame, .. } => Some(passage((ifindex, frame))),
        _ => None,
    };
    Disagreement { arrived: passage((ifindex, frame)), shunt, linux: sent.map(passage) }
}
