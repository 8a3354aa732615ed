//! The XDP hook, set through netlink so that the program outlives this process.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use libbpf_rs::libbpf_sys::{XDP_FLAGS_DRV_MODE, XDP_FLAGS_HW_MODE, XDP_FLAGS_REPLACE};
use shunt_loader::Program;

use crate::graph::Obstacle;
use crate::netlink::headers::Ifinfomsg;
use crate::netlink::{Request, Socket, errno};
use crate::snapshot::Link;
use crate::{Reason, in_shell};

const IFLA_XDP_FD: u16 = 1;
const IFLA_XDP_FLAGS: u16 = 3;
const IFLA_XDP_EXPECTED_FD: u16 = 8;

/// How long frames that a card has already given a prefix can wait in the receive rings.
pub const RING_DRAIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Side {
    Host = XDP_FLAGS_DRV_MODE,
    Card = XDP_FLAGS_HW_MODE,
}

/// Puts `new` on the hook, but only if the program with id `old` is there. On the host that is
/// one step.
pub fn exchange(
    ifindex: u32,
    side: Side,
    old: Option<u32>,
    new: Option<&Program>,
) -> io::Result<()> {
    let old = old.map(Program::from_id).transpose().map_err(io::Error::other)?;
    let fd = |program: Option<&Program>| program.map_or(-1, |program| program.as_fd().as_raw_fd());
    let header = Ifinfomsg { ifindex, ..Default::default() };
    let request = Request::new(libc::RTM_SETLINK, header).nested(libc::IFLA_XDP, |xdp| {
        xdp.number(IFLA_XDP_FD, fd(new))
            .number(IFLA_XDP_FLAGS, side as u32 | XDP_FLAGS_REPLACE)
            .number(IFLA_XDP_EXPECTED_FD, fd(old.as_ref()))
    });
    Socket::route()?.execute(&request)
}

/// What the driver's `error` means for the operator.
pub fn refusal(link: &Link, error: &io::Error) -> Obstacle {
    let detail = format!("its driver ({}) refused XDP: {error}", link.driver.name);
    let remedy = match link.peer {
        _ if errno(error) == Some(libc::EEXIST) => {
            "take the other XDP program off, then restart shunt".into()
        }
        Some(peer) if peer.mtu > 1500 => "lower the MTU at both ends of the veth".into(),
        _ if link.mtu > 1500 => {
            format!("a lower MTU: ip link set dev {} mtu 1500", in_shell(&link.name))
        }
        _ => format!(
            "many drivers need spare queues for XDP: see ethtool -l {}, and dmesg",
            in_shell(&link.name)
        ),
    };
    Obstacle::new(Reason::IngressDevice, detail).remedy(remedy)
}
