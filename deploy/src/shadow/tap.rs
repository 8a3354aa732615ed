//! A packet socket that sees every frame of the namespace, coming and going.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use shunt_host::capture::Frame;
use shunt_host::sockopt;

const BUFFER_BYTES: libc::c_int = 16 << 20;
/// Longer ones are cut short.
const LONGEST_FRAME: usize = 9728;
/// `struct virtio_net_hdr`: flags, the kind of segmentation, and at 4 the size of a segment.
const OFFLOAD_HEADER: usize = 10;
const NEEDS_CHECKSUM: u8 = 1;
const PACKET_VNET_HDR: libc::c_int = 15;

pub struct Tap(OwnedFd);

pub struct Seen {
    pub frame: Frame,
    pub is_outgoing: bool,
    /// Its transport checksum is left to a device.
    pub is_unfinished: bool,
    /// The payload of each segment, if it stands for several.
    pub segment_size: Option<u16>,
}

impl Seen {
    /// Whether it has the transport checksum that it has on the wire.
    pub fn has_checksum(&self) -> bool {
        !self.is_unfinished && self.segment_size.is_none()
    }
}

pub enum Reading {
    Frame(Seen),
    Nothing,
    /// Frames have been lost before this point.
    Gap,
}

impl Tap {
    pub fn open() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = socket_with(AddressFamily::PACKET, SocketType::RAW, flags, None)?;
        for (level, name, value) in [
            (libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, BUFFER_BYTES),
            (libc::SOL_SOCKET, libc::SO_RXQ_OVFL, 1),
            (libc::SOL_PACKET, libc::PACKET_AUXDATA, 1),
            (libc::SOL_PACKET, PACKET_VNET_HDR, 1),
        ] {
            sockopt::set(socket.as_fd(), level, name, value)?;
        }
        // Only now, so that every frame comes with its details.
        // SAFETY: zero is a valid address, for any interface; the call is told its size.
        let status = unsafe {
            let address = libc::sockaddr_ll {
                sll_family: libc::AF_PACKET as u16,
                sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
                ..std::mem::zeroed()
            };
            libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _)
        };
        if status == 0 { Ok(Self(socket)) } else { Err(io::Error::last_os_error()) }
    }

    /// A loss that no frame follows shows only in the statistics.
    fn at_the_end(&self) -> io::Result<Reading> {
        let mut packets_and_drops = [0; 8];
        sockopt::get(
            self.0.as_fd(),
            libc::SOL_PACKET,
            libc::PACKET_STATISTICS,
            &mut packets_and_drops,
        )?;
        Ok(if packets_and_drops[4..] == [0; 4] { Reading::Nothing } else { Reading::Gap })
    }

    pub fn read(&self) -> io::Result<Reading> {
        let (mut buffer, mut control) = ([0u8; OFFLOAD_HEADER + LONGEST_FRAME], [0u64; 16]);
        let mut part = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        // SAFETY: zero is a valid value of both.
        let (mut address, mut message): (libc::sockaddr_ll, libc::msghdr) =
            unsafe { std::mem::zeroed() };
        message.msg_name = (&raw mut address).cast();
        message.msg_namelen = size_of_val(&address) as _;
        (message.msg_iov, message.msg_iovlen) = (&raw mut part, 1);
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = size_of_val(&control) as _;
        // SAFETY: each pointer in `message` is to a live buffer of the size beside it.
        let Ok(filled) =
            usize::try_from(unsafe { libc::recvmsg(self.0.as_raw_fd(), &mut message, 0) })
        else {
            return match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::WouldBlock => self.at_the_end(),
                // A joined frame that the header cannot describe, such as a tunnel's.
                error if error.kind() == io::ErrorKind::InvalidInput => Ok(Reading::Gap),
                error => Err(error),
            };
        };
        // SAFETY: the kernel has just filled the message, and these are the types that it uses.
        let (details, drops) = unsafe {
            (
                control_data::<libc::tpacket_auxdata>(
                    &message,
                    libc::SOL_PACKET,
                    libc::PACKET_AUXDATA,
                ),
                control_data::<u32>(&message, libc::SOL_SOCKET, libc::SO_RXQ_OVFL),
            )
        };
        let parts = buffer[..filled].split_first_chunk::<OFFLOAD_HEADER>();
        let (Some((header, bytes)), Some(details), None | Some(0)) = (parts, details, drops) else {
            return Ok(Reading::Gap);
        };
        let ifindex = address.sll_ifindex as u32;
        let mut frame = Frame { ifindex, length: details.tp_len, bytes: bytes.into() };
        if details.tp_status & libc::TP_STATUS_VLAN_VALID != 0 {
            frame.insert_tag(details.tp_vlan_tpid, details.tp_vlan_tci);
        }
        Ok(Reading::Frame(Seen {
            frame,
            is_outgoing: address.sll_pkttype == libc::PACKET_OUTGOING,
            is_unfinished: header[0] & NEEDS_CHECKSUM != 0,
            segment_size: (header[1] != 0).then(|| u16::from_ne_bytes([header[4], header[5]])),
        }))
    }
}

/// # Safety
/// `message` must be as `recvmsg` left it, and data of that level and kind must be a `T`.
unsafe fn control_data<T>(
    message: &libc::msghdr,
    level: libc::c_int,
    kind: libc::c_int,
) -> Option<T> {
    // SAFETY: by the contract; the macros stay within the message.
    unsafe {
        let next = |&header: &&libc::cmsghdr| libc::CMSG_NXTHDR(message, header).as_ref();
        let mut headers = std::iter::successors(libc::CMSG_FIRSTHDR(message).as_ref(), next);
        let found =
            headers.find(|header| (header.cmsg_level, header.cmsg_type) == (level, kind))?;
        Some(libc::CMSG_DATA(found).cast::<T>().read_unaligned())
    }
}
