//! The reader's side of a capture: what the programs send up while [`crate::Engine::start_capture`]
//! is in force.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use shunt_loader::{Maps, Ring, Table};

use crate::{Reason, Result, abi};

pub(crate) const RING_MAP: &str = "capture_ring";
pub(crate) const WORK_MAP: &str = "capture_work";
const MAC_BYTES: usize = 12;

/// Where a capture's maps are, for [`Capture::open`].
pub type Whereabouts = Vec<(String, u32)>;

pub struct Capture {
    ring: Ring<Captured>,
    work: Table<u32, abi::capture_work>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Captured {
    /// On the monotonic clock.
    pub time: Duration,
    pub arrived: Frame,
    pub fate: Fate,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fate {
    Forwarded(Frame),
    Dropped,
    Consumed,
    Served,
    Linux(Reason),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame {
    pub ifindex: u32,
    /// More than it has bytes, if it was cut short.
    pub length: u32,
    pub bytes: Vec<u8>,
}

impl Capture {
    pub fn open(whereabouts: &Whereabouts) -> Result<Self> {
        let maps = Maps::from_ids(whereabouts)?;
        Ok(Self { ring: maps.ring_of(RING_MAP, decode)?, work: maps.table(WORK_MAP)? })
    }

    /// Up to `most` of those that wait.
    pub fn take(&self, most: usize) -> Vec<Captured> {
        self.ring.take(most)
    }

    /// How many found the ring full.
    pub fn lost(&self) -> Result<u64> {
        Ok(self.work.get_per_cpu(&0)?.iter().map(|work| work.lost).sum())
    }
}

/// Readable while packets wait.
impl AsFd for Capture {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

fn decode(record: &[u8]) -> Option<Captured> {
    let (head, bytes) = record.split_at_checked(size_of::<abi::captured>())?;
    let abi::captured { time, outcome, frames: [first, second] } =
        bytemuck::pod_read_unaligned(head);
    let (arrived, left) = bytes.split_at_checked(first.kept as usize)?;
    let is = |code| outcome == u64::from(code);
    let fate = match () {
        () if is(abi::REASON_FAST) => Fate::Forwarded(Frame::of(second, left)),
        () if is(abi::REASON_DROPPED) => Fate::Dropped,
        () if is(abi::REASON_CONSUMED) => Fate::Consumed,
        () if is(abi::REASON_SERVED) => Fate::Served,
        () => Fate::Linux(Reason::ALL.into_iter().find(|&reason| is(reason as u32))?),
    };
    Some(Captured { time: Duration::from_nanos(time), arrived: Frame::of(first, arrived), fate })
}

impl Frame {
    fn of(told: abi::captured_frame, bytes: &[u8]) -> Self {
        let mut frame = Self { ifindex: told.ifindex, length: told.length, bytes: bytes.into() };
        if told.tag_type != 0 {
            frame.insert_tag(u16::from_be(told.tag_type), told.tag);
        }
        frame
    }

    /// Puts back the VLAN tag that Linux holds beside a frame.
    pub fn insert_tag(&mut self, ether_type: u16, control: u16) {
        let at = MAC_BYTES.min(self.bytes.len());
        self.bytes.splice(at..at, [ether_type, control].into_iter().flat_map(u16::to_be_bytes));
        self.length += 4;
    }
}
