//! The XDP hook, set through netlink so that the program outlives this process.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::libbpf_sys::{XDP_FLAGS_DRV_MODE, XDP_FLAGS_REPLACE};
use shunt_loader::Program;

use crate::netlink::headers::Ifinfomsg;
use crate::netlink::{Request, Socket};

const IFLA_XDP_FD: u16 = 1;
const IFLA_XDP_FLAGS: u16 = 3;
const IFLA_XDP_EXPECTED_FD: u16 = 8;

/// Puts `new` on the native hook in one step, but only if the program with id `old` is there.
pub fn exchange(ifindex: u32, old: Option<u32>, new: Option<&Program>) -> io::Result<()> {
    let old = old.map(Program::from_id).transpose().map_err(io::Error::other)?;
    let fd = |program: Option<&Program>| program.map_or(-1, |program| program.as_fd().as_raw_fd());
    let header = Ifinfomsg { ifindex, ..Default::default() };
    let request = Request::new(libc::RTM_SETLINK, header).nested(libc::IFLA_XDP, |xdp| {
        xdp.number(IFLA_XDP_FD, fd(new))
            .number(IFLA_XDP_FLAGS, XDP_FLAGS_DRV_MODE | XDP_FLAGS_REPLACE)
            .number(IFLA_XDP_EXPECTED_FD, fd(old.as_ref()))
    });
    Socket::route()?.execute(&request)
}
