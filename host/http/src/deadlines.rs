//! One deadline for each connection, at constant cost.
//!
//! All who wait for the same thing get the same time, so a list in order of arrival is also in
//! order of deadline.

use crate::{Limits, Micros, SECOND};

/// What the server expects of a client.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    FirstByte,
    RestOfHeader,
    NextRequest,
    Reading,
    Closing,
}

const WAITS: usize = Wait::Closing as usize + 1;

#[derive(Clone, Copy)]
struct Link {
    previous: u32,
    next: u32,
    deadline: Micros,
    wait: Option<Wait>,
}

impl Link {
    fn alone(at: usize) -> Self {
        Self { previous: at as u32, next: at as u32, deadline: Micros::MAX, wait: None }
    }
}

pub(crate) struct Deadlines {
    /// Rings. The first `WAITS` links are their anchors, and the connections follow by index.
    links: Vec<Link>,
    times: [Micros; WAITS],
    /// The latest deadline given out for each wait.
    latest: [Micros; WAITS],
}

impl Deadlines {
    pub fn new(limits: &Limits) -> Self {
        let mut times = [limits.header_time; WAITS];
        times[Wait::NextRequest as usize] = limits.idle_time;
        times[Wait::Reading as usize] = limits.send_time;
        Self { links: (0..WAITS).map(Link::alone).collect(), times, latest: [0; WAITS] }
    }

    pub fn wait(&self, index: usize) -> Option<Wait> {
        self.links.get(index + WAITS)?.wait
    }

    pub fn start(&mut self, index: usize, wait: Wait, now: Micros) {
        let (at, anchor) = (index + WAITS, wait as usize);
        if at >= self.links.len() {
            self.links.extend((self.links.len()..=at).map(Link::alone));
        }
        // With shared deadlines there are few wake-ups, and a busy connection seldom moves.
        let time = self.times[anchor].max(1);
        if self.latest[anchor] < now.saturating_add(time) {
            self.latest[anchor] = now.saturating_add(time).saturating_add(SECOND.min(time / 8));
        }
        let deadline = self.latest[anchor];
        if self.links[at].wait == Some(wait) && self.links[at].deadline == deadline {
            return;
        }
        self.stop(index);
        let previous = std::mem::replace(&mut self.links[anchor].previous, at as u32);
        self.links[previous as usize].next = at as u32;
        self.links[at] = Link { previous, next: anchor as u32, deadline, wait: Some(wait) };
    }

    pub fn stop(&mut self, index: usize) {
        let at = index + WAITS;
        if let Some(link) = self.links.get_mut(at) {
            let Link { previous, next, .. } = std::mem::replace(link, Link::alone(at));
            self.links[previous as usize].next = next;
            self.links[next as usize].previous = previous;
        }
    }

    pub fn oldest(&self, wait: Wait) -> Option<usize> {
        (self.links[wait as usize].next as usize).checked_sub(WAITS)
    }

    /// The first deadline of all, and whose it is.
    pub fn first(&self) -> Option<(Micros, usize)> {
        let firsts = self.links[..WAITS].iter().map(|anchor| anchor.next as usize);
        firsts.filter(|&at| at >= WAITS).map(|at| (self.links[at].deadline, at - WAITS)).min()
    }
}
