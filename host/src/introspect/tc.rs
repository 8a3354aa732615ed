//! Qdiscs, tc filters and tcx programs.

use std::io;

use libbpf_rs::libbpf_sys as sys;

use crate::netlink::headers::Tcmsg;
use crate::netlink::{Request, Socket};
use crate::snapshot::{Qdisc, TrafficControl};

/// The parent of the `ingress` and `clsact` qdiscs, and the two places for filters on them.
const TC_H_INGRESS: u32 = 0xffff_fff1;
const INGRESS_FILTERS: u32 = 0xffff_fff2;
const EGRESS_FILTERS: u32 = 0xffff_fff3;
const ROOT_FILTERS: u32 = 0;

/// Every link's qdiscs.
pub struct Qdiscs(Vec<(Tcmsg, String)>);

impl Qdiscs {
    pub fn read(socket: &mut Socket) -> io::Result<Self> {
        let qdiscs = socket.dump(&Request::new(libc::RTM_GETQDISC, Tcmsg::default()), |message| {
            let (header, attributes) = message.payload.split::<Tcmsg>()?;
            Ok(attributes.text(libc::TCA_KIND).map(|kind| (header, kind)))
        });
        match qdiscs {
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(Self(Vec::new())),
            other => other.map(Self),
        }
    }

    pub fn of_link(&self, ifindex: u32) -> io::Result<TrafficControl> {
        let has_filters = |parent| {
            let header = Tcmsg { ifindex, parent, ..Default::default() };
            Socket::route()?.dump_has_any(&Request::new(libc::RTM_GETTFILTER, header))
        };
        let mut tc = TrafficControl::default();
        for (header, kind) in self.0.iter().filter(|(header, _)| header.ifindex == ifindex) {
            if header.parent == TC_H_INGRESS {
                tc.ingress_filters = has_filters(INGRESS_FILTERS)?;
                tc.egress_filters |= kind == "clsact" && has_filters(EGRESS_FILTERS)?;
            } else {
                // Only the kernel can make a qdisc without a handle.
                tc.qdiscs.push(Qdisc { kind: kind.clone(), is_default: header.handle == 0 });
            }
        }
        if tc.qdiscs.iter().any(|qdisc| qdisc.kind != "noqueue") {
            tc.egress_filters |= has_filters(ROOT_FILTERS)?;
        }
        Ok(tc)
    }
}

/// Adds what nothing announces: programs attached through tcx.
pub fn with_tcx(mut tc: TrafficControl, ifindex: u32) -> TrafficControl {
    let has_programs = |hook| {
        let mut query = sys::bpf_prog_query_opts {
            sz: size_of::<sys::bpf_prog_query_opts>() as _,
            ..Default::default()
        };
        // SAFETY: `query` has its size in it, and points to no array.
        let status = unsafe { sys::bpf_prog_query_opts(ifindex as _, hook, &mut query) };
        // SAFETY: both members of the union are the same count.
        let count = unsafe { query.__bindgen_anon_1.count };
        // A kernel without tcx does not know the hook.
        if status == 0 { count > 0 } else { status != -libc::EINVAL }
    };
    tc.ingress_filters |= has_programs(sys::BPF_TCX_INGRESS);
    tc.egress_filters |= has_programs(sys::BPF_TCX_EGRESS);
    tc
}
