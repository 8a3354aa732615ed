//! TC's ingress hook. shunt's program runs last there, so it takes only what all others let pass.
//! It is attached without a link, and so outlives this process.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::libbpf_sys as sys;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use shunt_loader::Program;

use super::TC_PROGRAM;
use crate::introspect::tc::{INGRESS_FILTERS, Qdiscs, TC_H_INGRESS, TCA_BPF_NAME};
use crate::netlink::headers::Tcmsg;
use crate::netlink::{Request, Socket};
use crate::snapshot::{Classifier, TrafficControl};

const LAST_PRIORITY: u16 = u16::MAX;
/// The filter's handle tells a later shunt whose the qdisc is.
const ON_OWN_QDISC: u32 = 1;
const ON_FOREIGN_QDISC: u32 = 2;
const CLSACT_HANDLE: u32 = 0xffff_0000;
const TCA_BPF_FD: u16 = 6;
const TCA_BPF_FLAGS: u16 = 8;
const DIRECT_ACTION: u32 = 1;

/// One step toward having just `wanted` on the hook; `None` if that is so. A program that `stays` is
/// not moved behind others, since packets would pass meanwhile.
pub fn step(
    ifindex: u32,
    tc: &TrafficControl,
    wanted: Option<&Program>,
    stays: bool,
) -> Option<io::Result<()>> {
    let mut own = tc.own();
    match (own.next(), wanted) {
        (None, None) => None,
        (None, Some(program)) => Some(attach(ifindex, tc, program)),
        (Some((id, found)), Some(program))
            if (stays || !tc.overtakes()) && own.next().is_none() =>
        {
            (id != program.id).then(|| replace(ifindex, id, found, program))
        }
        (Some((id, found)), _) => Some(detach(ifindex, id, found)),
    }
}

fn attach(ifindex: u32, tc: &TrafficControl, program: &Program) -> io::Result<()> {
    let priorities = || tc.foreign().filter_map(|found| Some(found.filter?.0));
    // tcx comes before all filters.
    if tc.has_tcx && priorities().next().is_none() {
        return on_tcx(ifindex, program, None);
    }
    if priorities().any(|priority| priority == LAST_PRIORITY) {
        return Err(io::Error::other("another filter has the last priority"));
    }
    if tc.has_ingress_qdisc {
        return put_filter(ifindex, ON_FOREIGN_QDISC, program, NLM_F_CREATE | NLM_F_EXCL);
    }
    Socket::route()?
        .execute(&clsact(libc::RTM_NEWQDISC, ifindex).flags(NLM_F_CREATE | NLM_F_EXCL))?;
    put_filter(ifindex, ON_OWN_QDISC, program, NLM_F_CREATE | NLM_F_EXCL).or_else(|error| {
        remove_unused_qdisc(ifindex)?;
        Err(error)
    })
}

fn replace(ifindex: u32, id: u32, found: Classifier, program: &Program) -> io::Result<()> {
    match found.filter {
        Some((_, handle)) => put_filter(ifindex, handle, program, NLM_F_REPLACE),
        None => on_tcx(ifindex, program, Some(&Program::from_id(id).map_err(io::Error::other)?)),
    }
}

pub fn detach(ifindex: u32, id: u32, found: Classifier) -> io::Result<()> {
    let Some((_, handle)) = found.filter else {
        let program = Program::from_id(id).map_err(io::Error::other)?;
        // SAFETY: the call takes no pointer.
        return checked(unsafe {
            sys::bpf_prog_detach2(program.as_fd().as_raw_fd(), ifindex as _, sys::BPF_TCX_INGRESS)
        });
    };
    Socket::route()?.execute(&filter(libc::RTM_DELTFILTER, ifindex, handle))?;
    if handle == ON_OWN_QDISC { remove_unused_qdisc(ifindex) } else { Ok(()) }
}

fn on_tcx(ifindex: u32, program: &Program, replaced: Option<&Program>) -> io::Result<()> {
    let options = sys::bpf_prog_attach_opts {
        sz: size_of::<sys::bpf_prog_attach_opts>() as _,
        flags: if replaced.is_some() { sys::BPF_F_REPLACE } else { 0 },
        __bindgen_anon_1: sys::bpf_prog_attach_opts__bindgen_ty_1 {
            replace_prog_fd: replaced.map_or(0, |old| old.as_fd().as_raw_fd()),
        },
        ..Default::default()
    };
    // SAFETY: `options` has its size in it, and no pointer.
    checked(unsafe {
        sys::bpf_prog_attach_opts(
            program.as_fd().as_raw_fd(),
            ifindex as _,
            sys::BPF_TCX_INGRESS,
            &options,
        )
    })
}

fn checked(status: libc::c_int) -> io::Result<()> {
    if status < 0 { Err(io::Error::from_raw_os_error(-status)) } else { Ok(()) }
}

fn put_filter(ifindex: u32, handle: u32, program: &Program, flags: u16) -> io::Result<()> {
    let request = filter(libc::RTM_NEWTFILTER, ifindex, handle).flags(flags).nested(
        libc::TCA_OPTIONS,
        |options| {
            options
                .number(TCA_BPF_FD, program.as_fd().as_raw_fd())
                .name(TCA_BPF_NAME, TC_PROGRAM.as_bytes())
                .number(TCA_BPF_FLAGS, DIRECT_ACTION)
        },
    );
    Socket::route()?.execute(&request)
}

fn remove_unused_qdisc(ifindex: u32) -> io::Result<()> {
    let mut socket = Socket::route()?;
    let tc = Qdiscs::read(&mut socket)?.of_link(&mut socket, ifindex)?;
    if tc.ingress.is_empty() && !tc.egress_filters {
        socket.execute(&clsact(libc::RTM_DELQDISC, ifindex))?;
    }
    Ok(())
}

fn clsact(kind: u16, ifindex: u32) -> Request {
    let header =
        Tcmsg { ifindex, handle: CLSACT_HANDLE, parent: TC_H_INGRESS, ..Default::default() };
    Request::new(kind, header).name(libc::TCA_KIND, b"clsact")
}

fn filter(kind: u16, ifindex: u32, handle: u32) -> Request {
    let info = u32::from(LAST_PRIORITY) << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
    let header = Tcmsg { ifindex, handle, parent: INGRESS_FILTERS, info, ..Default::default() };
    Request::new(kind, header).name(libc::TCA_KIND, b"bpf")
}
