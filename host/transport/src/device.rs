//! One interface, and the thread that follows Linux's configuration for it.

use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use shunt_host::steering::{Counts, POLL_INTERVAL, Paths, Steering};
use shunt_host::{Doing, Error, Result};
use shunt_tcp::Micros;

use crate::Queue;
use crate::post::Post;

/// So that a burst of changes is taken in at once.
const LEAST_REST: Duration = Duration::from_millis(2);

#[derive(Debug, Clone, Default)]
pub struct Options {
    /// Never sleep, and run the driver from the queue's own thread.
    pub busy_poll: bool,
    /// Drop in XDP all else that comes for an address that is listened on.
    pub filter: bool,
    /// Take every SYN, whatever the firewall says.
    pub skip_firewall: bool,
    /// For each queue. Its secret, and what it takes of checksums, are set for the device.
    pub tcp: shunt_tcp::Config,
}

/// What the queues have in common. On a packet's way they only read the epochs.
pub(crate) struct Shared {
    pub steering: Steering,
    pub options: Options,
    pub post: Post,
    /// Raised when what Linux has said of routes or the link, or of neighbours, may be out of date.
    pub route_epoch: AtomicU32,
    pub neighbour_epoch: AtomicU32,
    pub is_gone: AtomicBool,
    start: Instant,
}

impl Shared {
    pub fn now(&self) -> Micros {
        let elapsed = self.start.elapsed();
        elapsed.as_secs() * 1_000_000 + u64::from(elapsed.subsec_micros())
    }
}

/// It must outlive its queues, or they no longer hear of changes. The ports go back to Linux with
/// the queues, also if the process is killed.
pub struct Device {
    shared: Arc<Shared>,
    processors: Vec<usize>,
    ending: OwnedFd,
    follower: Option<JoinHandle<()>>,
}

impl Device {
    /// In the network namespace of the calling thread, whether or not a daemon runs there.
    pub fn open(interface: &str, mut options: Options) -> Result<Self> {
        let steering = Steering::open(interface, !options.skip_firewall)?;
        getrandom(&mut options.tcp.secret, GetRandomFlags::empty()).doing("get random numbers")?;
        options.tcp.takes_unfinished_checksums = steering.link().is_veth();
        let allowed = sched_getaffinity(None).doing("find the processors")?;
        let ending = eventfd(0, EventfdFlags::CLOEXEC).doing("start a thread")?;
        let mut fds = steering.fds()?;
        fds.insert(0, ending.try_clone().doing("start a thread")?);
        let shared = Arc::new(Shared {
            post: Post::new(steering.queues).doing("make the queues")?,
            steering,
            options,
            route_epoch: 0.into(),
            neighbour_epoch: 0.into(),
            is_gone: false.into(),
            start: Instant::now(),
        });
        let own = shared.clone();
        let follower =
            thread::Builder::new().name("shunt-follow".into()).spawn(move || follow(&own, &fds));
        Ok(Self {
            shared,
            processors: (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect(),
            ending,
            follower: Some(follower.doing("start a thread")?),
        })
    }

    /// What arrives on one that is not open goes to Linux, which resets it.
    pub fn queues(&self) -> u32 {
        self.shared.steering.queues
    }

    /// Without the link-local ones.
    pub fn addresses(&self) -> Result<Vec<IpAddr>> {
        Paths::open(self.shared.steering.link().ifindex)?.addresses()
    }

    /// Pins the calling thread to the processor that takes the queue's interrupts. If there is none,
    /// or [`Device::open`] was not allowed there, the queues take the allowed ones in turn.
    pub fn queue(&self, index: u32) -> Result<Queue> {
        if index >= self.queues() {
            return Err(Error::remediable(
                format!("there is no queue {index}"),
                format!("one below {}", self.queues()),
            ));
        }
        let own =
            self.shared.steering.processor_of(index).filter(|cpu| self.processors.contains(cpu));
        let mut set = CpuSet::new();
        own.or(self.processors.iter().copied().cycle().nth(index as usize))
            .into_iter()
            .for_each(|cpu| set.set(cpu));
        sched_setaffinity(None, &set).doing("pin a thread")?;
        Queue::open(self.shared.clone(), index)
    }

    /// Makes the present or the next [`Queue::wait`] of every queue return.
    pub fn wake(&self) {
        self.shared.post.wake_all();
    }

    /// Whether the server's program is on the hook itself, and not in a daemon's pipeline.
    pub fn is_alone(&self) -> bool {
        self.shared.steering.is_alone()
    }

    pub fn counts(&self) -> Result<Counts> {
        self.shared.steering.counts()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if rustix::io::write(&self.ending, &1u64.to_ne_bytes()).is_ok() {
            self.follower.take().map(JoinHandle::join);
        }
    }
}

/// Until the first of `fds` is readable.
fn follow(shared: &Shared, fds: &[OwnedFd]) {
    let mut fds = Vec::from_iter(fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
    let mut said = Vec::new();
    loop {
        if poll(&mut fds, Timespec::try_from(POLL_INTERVAL).ok().as_ref()).is_ok()
            && !fds[0].revents().is_empty()
        {
            return;
        }
        let began = Instant::now();
        let (changes, warnings) = shared.steering.step();
        if changes.is_gone {
            shared.is_gone.store(true, Ordering::SeqCst);
            return shared.post.wake_all();
        }
        for (epoch, has_changed) in
            [(&shared.route_epoch, changes.routes), (&shared.neighbour_epoch, changes.neighbours)]
        {
            if has_changed {
                epoch.fetch_add(1, Ordering::Release);
            }
        }
        warnings
            .iter()
            .filter(|warning| !said.contains(*warning))
            .for_each(|warning| tracing::warn!("{warning}"));
        said = warnings;
        thread::sleep(began.elapsed().clamp(LEAST_REST, POLL_INTERVAL));
    }
}
