//! An AF_XDP socket with a UMEM of its own. libxdp sets them up.

use std::ffi::CString;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering};

use libc::xdp_desc;
use libxdp_sys as sys;
use memmap2::{MmapOptions, MmapRaw};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use shunt_host::sockopt;

const RECEIVE_FRAMES: u32 = 4096;
const TRANSMIT_FRAMES: u32 = 2048;
/// In copy mode, unless the option below, from Linux 6.17, says more.
const FRAMES_IN_A_CALL: u32 = 32;
const XDP_MAX_TX_SKB_BUDGET: libc::c_int = 9;
const SO_PREFER_BUSY_POLL: libc::c_int = 69;
const SO_BUSY_POLL_BUDGET: libc::c_int = 70;

/// What libxdp has made. It keeps pointers to the rings, so this must not move.
struct Parts {
    socket: *mut sys::xsk_socket,
    umem: *mut sys::xsk_umem,
    fill: sys::xsk_ring_prod,
    completion: sys::xsk_ring_cons,
    receive: sys::xsk_ring_cons,
    transmit: sys::xsk_ring_prod,
}

struct Socket {
    parts: NonNull<Parts>,
    memory: MmapRaw,
    frame_size: usize,
}

/// Our end of a ring, of which there is only one.
struct Ring<T> {
    ours: *mut u32,
    theirs: *mut u32,
    flags: *mut u32,
    entries: *mut T,
    mask: u32,
    /// The next entry to read or write; ahead of `ours` until it is published.
    next: u32,
    entry: PhantomData<T>,
}

macro_rules! ring {
    ($ring:expr, $ours:ident, $theirs:ident) => {
        Ring {
            ours: $ring.$ours,
            theirs: $ring.$theirs,
            flags: $ring.flags,
            entries: $ring.ring.cast(),
            mask: $ring.mask,
            next: 0,
            entry: PhantomData,
        }
    };
}

impl<T: Copy> Ring<T> {
    fn word(&self, word: *mut u32) -> &AtomicU32 {
        // SAFETY: it lies in the ring's mapping, which whoever has the ring keeps alive, and the
        // kernel too reaches it only atomically.
        unsafe { AtomicU32::from_ptr(word) }
    }

    fn theirs(&self) -> u32 {
        self.word(self.theirs).load(Ordering::Acquire)
    }

    fn needs_wakeup(&self) -> bool {
        self.word(self.flags).load(Ordering::Relaxed) & sys::XDP_RING_NEED_WAKEUP != 0
    }

    fn publish(&self) {
        self.word(self.ours).store(self.next, Ordering::Release);
    }

    fn advance(&mut self) -> *mut T {
        let index = self.next & self.mask;
        self.next = self.next.wrapping_add(1);
        self.entries.wrapping_add(index as usize)
    }

    /// A ring has room for all the frames that can be put into it.
    fn push(&mut self, entry: T) {
        // SAFETY: the masked index is within the ring.
        unsafe { self.advance().write(entry) }
    }

    fn pop(&mut self) -> Option<T> {
        // SAFETY: the masked index is within the ring, and the kernel has published that entry.
        (self.next != self.theirs()).then(|| unsafe { self.advance().read() })
    }
}

pub struct Receiver {
    socket: Rc<Socket>,
    receive: Ring<xdp_desc>,
    fill: Ring<u64>,
}

pub struct Transmitter {
    socket: Rc<Socket>,
    transmit: Ring<xdp_desc>,
    completion: Ring<u64>,
    free: Vec<u64>,
    completed: u32,
    is_zero_copy: bool,
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(-status)) }
}

/// The kernel chooses zero-copy where the driver has it.
pub fn open(
    interface: &[u8],
    queue: u32,
    longest_frame: usize,
) -> io::Result<(Receiver, Transmitter)> {
    let frame_size =
        if longest_frame + sys::XDP_PACKET_HEADROOM as usize <= 2048 { 2048 } else { 4096 };
    let memory = MmapOptions::new()
        .len((RECEIVE_FRAMES + TRANSMIT_FRAMES) as usize * frame_size)
        .map_anon()?
        .into();
    // SAFETY: null pointers and zeros are valid for every field.
    let parts = NonNull::from(Box::leak(Box::new(unsafe { std::mem::zeroed::<Parts>() })));
    let socket = Rc::new(Socket { parts, memory, frame_size });
    let of_umem = sys::xsk_umem_config {
        fill_size: RECEIVE_FRAMES,
        comp_size: TRANSMIT_FRAMES,
        frame_size: frame_size as u32,
        frame_headroom: 0,
        flags: 0,
    };
    let of_socket = sys::xsk_socket_config {
        rx_size: RECEIVE_FRAMES,
        tx_size: TRANSMIT_FRAMES,
        __bindgen_anon_1: sys::xsk_socket_config__bindgen_ty_1 {
            libxdp_flags: sys::XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
        },
        xdp_flags: 0,
        bind_flags: sys::XDP_USE_NEED_WAKEUP as u16,
    };
    let (name, parts, memory) = (CString::new(interface)?, parts.as_ptr(), &socket.memory);
    // SAFETY: every pointer is to live memory of its type, and `socket` keeps the memory and the
    // rings in place until it has deleted what is made here. Nothing writes to `parts` after that.
    let parts = unsafe {
        check(sys::xsk_umem__create(
            &raw mut (*parts).umem,
            memory.as_mut_ptr().cast(),
            memory.len() as u64,
            &raw mut (*parts).fill,
            &raw mut (*parts).completion,
            &of_umem,
        ))?;
        check(sys::xsk_socket__create(
            &raw mut (*parts).socket,
            name.as_ptr(),
            queue,
            (*parts).umem,
            &raw mut (*parts).receive,
            &raw mut (*parts).transmit,
            &of_socket,
        ))?;
        &*parts
    };
    let mut options = [0; 4];
    sockopt::get(socket.as_fd(), libc::SOL_XDP, sys::XDP_OPTIONS as _, &mut options)?;
    // Without it, sending only takes more calls.
    let _ = sockopt::set(socket.as_fd(), libc::SOL_XDP, XDP_MAX_TX_SKB_BUDGET, 128u32);
    // In copy mode this bounds the frames on their way, which the UMEM does anyway.
    let _ = sockopt::set(
        socket.as_fd(),
        libc::SOL_SOCKET,
        libc::SO_SNDBUFFORCE,
        memory.len() as libc::c_int,
    );

    let address = |frame: u32| u64::from(frame) * frame_size as u64;
    let transmitter = Transmitter {
        socket: socket.clone(),
        transmit: ring!(parts.transmit, producer, consumer),
        completion: ring!(parts.completion, consumer, producer),
        free: (RECEIVE_FRAMES..RECEIVE_FRAMES + TRANSMIT_FRAMES).map(address).collect(),
        completed: 0,
        is_zero_copy: u32::from_ne_bytes(options) & sys::XDP_OPTIONS_ZEROCOPY != 0,
    };
    let mut receiver = Receiver {
        receive: ring!(parts.receive, consumer, producer),
        fill: ring!(parts.fill, producer, consumer),
        socket,
    };
    (0..RECEIVE_FRAMES).for_each(|frame| receiver.fill.push(address(frame)));
    receiver.fill.publish();
    Ok((receiver, transmitter))
}

impl Socket {
    /// `None` unless it lies within the UMEM.
    fn bytes(&self, address: u64, length: usize) -> Option<*mut [u8]> {
        let start = self.memory.as_mut_ptr().wrapping_add(address as usize);
        (address as usize + length <= self.memory.len())
            .then_some(ptr::slice_from_raw_parts_mut(start, length))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `open` hands out no `Socket` without one of libxdp's, which lives as long.
        unsafe { BorrowedFd::borrow_raw(sys::xsk_socket__fd(self.parts.as_ref().socket)) }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: both calls take null, and no ring is left. The box is the one that `open` leaked.
        unsafe {
            sys::xsk_socket__delete(self.parts.as_ref().socket);
            sys::xsk_umem__delete(self.parts.as_ref().umem);
            drop(Box::from_raw(self.parts.as_ptr()));
        }
    }
}

impl Receiver {
    pub fn prefer_busy_polling(&self, budget: u32) -> io::Result<()> {
        let options =
            [(SO_PREFER_BUSY_POLL, 1), (libc::SO_BUSY_POLL, 20), (SO_BUSY_POLL_BUDGET, budget)];
        options
            .into_iter()
            .try_for_each(|(name, value)| sockopt::set(self.as_fd(), libc::SOL_SOCKET, name, value))
    }

    pub fn waiting(&self) -> u32 {
        self.receive.theirs().wrapping_sub(self.receive.next)
    }

    /// The driver has run out of frames, and waits to be told of new ones.
    pub fn needs_wakeup(&self) -> bool {
        self.fill.needs_wakeup()
    }

    /// Wakes the driver, or with busy polling runs it.
    pub fn drive(&self) {
        // What fails here fails in sending too.
        let _ = net::recv(self, &mut [0u8; 0], RecvFlags::DONTWAIT);
    }

    pub fn receive(&mut self, most: u32, mut visit: impl FnMut(&[u8])) {
        for _ in 0..most {
            let Some(descriptor) = self.receive.pop() else { break };
            if let Some(frame) = self.socket.bytes(descriptor.addr, descriptor.len as usize) {
                // SAFETY: the kernel leaves a received frame alone until it is in the fill ring again.
                visit(unsafe { &*frame });
            }
            self.fill.push(descriptor.addr);
        }
        self.receive.publish();
        self.fill.publish();
    }
}

impl AsFd for Receiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Transmitter {
    pub fn is_zero_copy(&self) -> bool {
        self.is_zero_copy
    }

    /// That can also be received.
    pub fn longest_frame(&self) -> usize {
        self.socket.frame_size - sys::XDP_PACKET_HEADROOM as usize
    }

    /// Room for a frame, which leaves at the next [`Self::send`]; `None` if all are on their way.
    #[inline]
    pub fn frame(&mut self, length: usize) -> Option<&mut [u8]> {
        if self.free.is_empty() {
            self.take_back();
        }
        let frame = self
            .socket
            .bytes(*self.free.last()?, length)
            .filter(|_| length <= self.socket.frame_size)?;
        self.transmit.push(xdp_desc { addr: self.free.pop()?, len: length as u32, options: 0 });
        // SAFETY: the frame was free, and the kernel hears of it only once this borrow has ended.
        Some(unsafe { &mut *frame })
    }

    fn take_back(&mut self) {
        while let Some(address) = self.completion.pop() {
            self.free.push(address);
        }
        self.completion.publish();
    }

    /// Whether the device has taken a frame since the last call.
    pub fn has_progressed(&mut self) -> bool {
        std::mem::replace(&mut self.completed, self.completion.next) != self.completed
    }

    pub fn is_idle(&self) -> bool {
        self.free.len() == TRANSMIT_FRAMES as usize
    }

    pub fn is_full(&self) -> bool {
        self.free.is_empty()
    }

    /// Returns whether frames are left that need another call.
    pub fn send(&mut self) -> io::Result<bool> {
        self.transmit.publish();
        // Before Linux 6.17 the ring does not show how far a call in copy mode has got.
        let calls =
            self.transmit.next.wrapping_sub(self.transmit.theirs()).div_ceil(FRAMES_IN_A_CALL);
        let calls = if self.is_zero_copy {
            calls.min(self.transmit.needs_wakeup().into())
        } else {
            calls + calls.min(1)
        };
        for _ in 0..calls {
            match net::send(&*self.socket, &[], SendFlags::DONTWAIT) {
                Err(Errno::AGAIN | Errno::BUSY | Errno::INTR) => {}
                Ok(_) | Err(Errno::NOBUFS | Errno::NETDOWN | Errno::NOMEM) => break,
                Err(error) => return Err(error.into()),
            }
        }
        self.take_back();
        Ok(self.transmit.theirs() != self.transmit.next)
    }
}
