//! Takes a packet to the queue that has its connection. The device picks the queue for an answer to
//! our own SYN, and a veth can move a connection at any time.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use rustix::event::{EventfdFlags, eventfd};

/// More are dropped, as by a full ring.
const MOST_WAITING: usize = 1024;

pub struct Stray {
    pub packet: Vec<u8>,
    /// Where it arrived, and where it ends if no other queue takes it.
    pub origin: u32,
    /// It has gone straight to the queue that opened its port.
    is_hinted: bool,
}

#[repr(align(128))]
struct Mailbox {
    strays: Mutex<VecDeque<Stray>>,
    doorbell: OwnedFd,
    is_open: AtomicBool,
    has_mail: AtomicBool,
    is_woken: AtomicBool,
}

pub struct Post {
    mailboxes: Vec<Mailbox>,
    open: AtomicU32,
    /// By port, one more than the queue that has last connected from it.
    openers: Vec<AtomicU16>,
}

impl Mailbox {
    fn ring(&self) {
        // It fails only if the bell has rung too often to count.
        let _ = rustix::io::write(&self.doorbell, &1u64.to_ne_bytes());
    }
}

impl Post {
    pub fn new(queues: u32) -> io::Result<Self> {
        let mailbox = |_| {
            let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
            Ok(Mailbox {
                strays: Mutex::default(),
                doorbell,
                is_open: false.into(),
                has_mail: false.into(),
                is_woken: false.into(),
            })
        };
        let mailboxes = (0..queues).map(mailbox).collect::<io::Result<_>>()?;
        Ok(Self { mailboxes, open: 0.into(), openers: (0..=u16::MAX).map(|_| 0.into()).collect() })
    }

    fn mailbox(&self, queue: u32) -> &Mailbox {
        &self.mailboxes[queue as usize]
    }

    pub fn set_open(&self, queue: u32, is_open: bool) {
        self.mailbox(queue).is_open.store(is_open, Ordering::Relaxed);
        self.open.fetch_add(if is_open { 1 } else { u32::MAX }, Ordering::Relaxed);
    }

    pub fn has_several(&self) -> bool {
        self.open.load(Ordering::Relaxed) > 1
    }

    pub fn note_opener(&self, port: u16, queue: u32) {
        self.openers[usize::from(port)].store(queue as u16 + 1, Ordering::Relaxed);
    }

    pub fn doorbell(&self, queue: u32) -> BorrowedFd<'_> {
        self.mailbox(queue).doorbell.as_fd()
    }

    pub fn silence(&self, queue: u32) {
        // It fails only if the bell has not rung.
        let _ = rustix::io::read(self.doorbell(queue), &mut [0; 8]);
    }

    pub fn wake_all(&self) {
        for mailbox in &self.mailboxes {
            mailbox.is_woken.store(true, Ordering::SeqCst);
            mailbox.ring();
        }
    }

    pub fn take_waking(&self, queue: u32) -> bool {
        take(&self.mailbox(queue).is_woken)
    }

    pub fn collect(&self, queue: u32) -> VecDeque<Stray> {
        let mailbox = self.mailbox(queue);
        if !take(&mailbox.has_mail) {
            return VecDeque::new();
        }
        std::mem::take(&mut mailbox.strays.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// For an IP packet that has arrived on `origin`.
    pub fn send(&self, packet: &[u8], origin: u32) {
        let at = if packet.first().is_some_and(|byte| byte >> 4 == 4) { 22 } else { 42 };
        let port = packet
            .get(at..)
            .and_then(<[u8]>::first_chunk)
            .map_or(0, |&port| u16::from_be_bytes(port));
        let opener =
            u32::from(self.openers[usize::from(port)].load(Ordering::Relaxed)).checked_sub(1);
        let opener = opener.filter(|&queue| {
            queue != origin && self.mailbox(queue).is_open.load(Ordering::Relaxed)
        });
        let stray = Stray { packet: packet.into(), origin, is_hinted: opener.is_some() };
        match opener {
            Some(queue) => self.deliver(queue, stray),
            None => self.pass_on(stray, origin),
        }
    }

    /// `queue` does not know it.
    pub fn pass_on(&self, mut stray: Stray, queue: u32) {
        let from = if std::mem::take(&mut stray.is_hinted) { stray.origin } else { queue };
        let count = self.mailboxes.len() as u32;
        let is_stop = |&queue: &u32| {
            queue == stray.origin || self.mailbox(queue).is_open.load(Ordering::Relaxed)
        };
        let next = (1..=count).map(|step| (from + step) % count).find(is_stop);
        self.deliver(next.unwrap_or(stray.origin), stray);
    }

    fn deliver(&self, queue: u32, stray: Stray) {
        let mailbox = self.mailbox(queue);
        let mut strays = mailbox.strays.lock().unwrap_or_else(PoisonError::into_inner);
        if strays.len() < MOST_WAITING {
            strays.push_back(stray);
        }
        drop(strays);
        if !mailbox.has_mail.swap(true, Ordering::SeqCst) {
            mailbox.ring();
        }
    }
}

/// Writes only if it is set.
fn take(flag: &AtomicBool) -> bool {
    flag.load(Ordering::SeqCst) && flag.swap(false, Ordering::SeqCst)
}
