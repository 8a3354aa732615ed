//! A link's driver and offloads, from the ethtool ioctl. Its netlink form lacks the driver's name.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::netlink::Value;

const ETHTOOL_GDRVINFO: u32 = 0x03;
const ETHTOOL_GSTRINGS: u32 = 0x1b;
const ETHTOOL_GSSET_INFO: u32 = 0x37;
const ETHTOOL_GFEATURES: u32 = 0x3a;
const ETHTOOL_GCHANNELS: u32 = 0x3c;
const ETH_SS_FEATURES: u32 = 4;
const NAME_WORDS: usize = 8;
const DRVINFO_WORDS: usize = 49;

/// Each block of 32 features has the words available, requested, active and never changed.
const BLOCK_WORDS: usize = 4;
const ACTIVE: usize = 2;

pub struct Ethtool<'a> {
    socket: BorrowedFd<'a>,
    request: libc::ifreq,
}

impl<'a> Ethtool<'a> {
    /// `socket` is any socket in the link's namespace.
    pub fn new(socket: BorrowedFd<'a>, ifindex: u32) -> io::Result<Self> {
        // SAFETY: an ifreq is plain data, for which zero is valid.
        let mut this = Self { socket, request: unsafe { std::mem::zeroed() } };
        this.request.ifr_ifru.ifru_ifindex = ifindex as _;
        this.ioctl(libc::SIOCGIFNAME)?;
        Ok(this)
    }

    pub fn driver(&mut self) -> io::Result<String> {
        let reply = self.call(&[ETHTOOL_GDRVINFO], DRVINFO_WORDS - 1)?;
        Ok(Value(bytemuck::cast_slice(&reply[..NAME_WORDS])).text())
    }

    pub fn receive_queues(&mut self) -> io::Result<u32> {
        self.queues().map(|[receive, _]| receive)
    }

    /// For receiving, and for sending.
    pub fn queues(&mut self) -> io::Result<[u32; 2]> {
        // Four limits, then the numbers in use: receive, transmit, other and combined.
        let channels = self.call(&[ETHTOOL_GCHANNELS], 8)?;
        Ok([channels[4], channels[5]].map(|own| own.saturating_add(channels[7])))
    }

    pub fn active_features(&mut self) -> io::Result<Vec<String>> {
        let [low, high] = bytemuck::cast(1u64 << ETH_SS_FEATURES);
        let count = self.call(&[ETHTOOL_GSSET_INFO, 0, low, high], 1)?[0];
        let names =
            self.call(&[ETHTOOL_GSTRINGS, ETH_SS_FEATURES, count], count as usize * NAME_WORDS)?;
        let blocks = count.div_ceil(32);
        let state = self.call(&[ETHTOOL_GFEATURES, blocks], blocks as usize * BLOCK_WORDS)?;
        let is_active = |bit: usize| state[bit / 32 * BLOCK_WORDS + ACTIVE] >> (bit % 32) & 1 != 0;
        let names = names.chunks(NAME_WORDS).enumerate().filter(|&(bit, _)| is_active(bit));
        Ok(names.map(|(_, name)| Value(bytemuck::cast_slice(name)).text()).collect())
    }

    /// Returns the `reply_words` that the kernel writes after `header`.
    fn call(&mut self, header: &[u32], reply_words: usize) -> io::Result<Vec<u32>> {
        let mut buffer = header.to_vec();
        buffer.resize(header.len() + reply_words, 0);
        self.request.ifr_ifru.ifru_data = buffer.as_mut_ptr().cast();
        self.ioctl(libc::SIOCETHTOOL)?;
        Ok(buffer.split_off(header.len()))
    }

    fn ioctl(&mut self, operation: libc::c_ulong) -> io::Result<()> {
        // SAFETY: both operations take an ifreq. Each caller of `call` makes room for the whole
        // reply; the number of features is a constant of the kernel.
        let status =
            unsafe { libc::ioctl(self.socket.as_raw_fd(), operation as _, &mut self.request) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}
