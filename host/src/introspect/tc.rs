//! Qdiscs, tc filters and tcx programs.

use std::collections::BTreeMap;
use std::io;

use libbpf_rs::libbpf_sys as sys;
use shunt_loader::Program;

use crate::deploy::TC_PROGRAM;
use crate::netlink::headers::Tcmsg;
use crate::netlink::{Message, Request, Socket};
use crate::snapshot::{Classifier, Qdisc, TrafficControl};

/// The parent of the `ingress` and `clsact` qdiscs, and the two places for filters on them.
pub const TC_H_INGRESS: u32 = 0xffff_fff1;
pub const INGRESS_FILTERS: u32 = 0xffff_fff2;
const EGRESS_FILTERS: u32 = 0xffff_fff3;
const ROOT_FILTERS: u32 = 0;
const TCA_CHAIN: u16 = 11;
pub const TCA_BPF_NAME: u16 = 7;
const TCA_BPF_ID: u16 = 11;
const MAX_TCX_PROGRAMS: usize = 64;
/// These read nothing that Linux's forwarding would have added to a packet.
const PLAIN_FILTERS: [&str; 5] = ["u32", "fw", "flower", "matchall", "bpf"];
/// By kind, the option with which a filter can read the ingress interface.
const ORIGIN_OPTIONS: [(&str, u16); 4] =
    [("u32", 8), ("fw", 3), ("flower", 2), ("bpf", TCA_BPF_ID)];

struct Filter {
    kind: String,
    /// If it is in the first chain. A priority is also listed by itself, without one.
    place: Option<Classifier>,
    asks_origin: bool,
}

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

    /// Without what is on tcx.
    pub fn of_link(&self, socket: &mut Socket, ifindex: u32) -> io::Result<TrafficControl> {
        let mut filters = |parent| {
            let header = Tcmsg { ifindex, parent, ..Default::default() };
            socket.dump(&Request::new(libc::RTM_GETTFILTER, header), decode_filter)
        };
        let mut tc = TrafficControl::default();
        let mut egress = Vec::new();
        for (header, kind) in self.0.iter().filter(|(header, _)| header.ifindex == ifindex) {
            if header.parent == TC_H_INGRESS {
                tc.has_ingress_qdisc = true;
                tc.ingress =
                    filters(INGRESS_FILTERS)?.into_iter().filter_map(|found| found.place).collect();
                if kind == "clsact" {
                    egress.extend(filters(EGRESS_FILTERS)?);
                }
            } else {
                // Only the kernel can make a qdisc without a handle.
                tc.qdiscs.push(Qdisc { kind: kind.clone(), is_default: header.handle == 0 });
            }
        }
        if tc.qdiscs.iter().any(|qdisc| qdisc.kind != "noqueue") {
            egress.extend(filters(ROOT_FILTERS)?);
        }
        tc.egress_filters = !egress.is_empty();
        tc.asks_origin = egress.iter().any(|found| found.asks_origin);
        tc.curious_filter = egress
            .into_iter()
            .map(|found| found.kind)
            .find(|kind| !PLAIN_FILTERS.contains(&kind.as_str()));
        Ok(tc)
    }
}

fn decode_filter(message: Message<'_>) -> io::Result<Option<Filter>> {
    let (header, attributes) = message.payload.split::<Tcmsg>()?;
    let kind = attributes.text(libc::TCA_KIND).unwrap_or_default();
    let origin = ORIGIN_OPTIONS.iter().find(|known| known.0 == kind);
    let options =
        origin.map(|_| attributes.nested(libc::TCA_OPTIONS)).transpose()?.unwrap_or_default();
    let asks_origin = origin.is_some_and(|&(_, option)| options.get(option).is_some());
    let is_own = kind == "bpf" && options.text(TCA_BPF_NAME).as_deref() == Some(TC_PROGRAM);
    let classifier = Classifier {
        filter: Some(((header.info >> 16) as u16, header.handle)),
        own: options.number(TCA_BPF_ID).filter(|_| is_own),
    };
    let runs = header.handle != 0 && attributes.number::<u32>(TCA_CHAIN).unwrap_or(0) == 0;
    Ok(Some(Filter { kind, place: runs.then_some(classifier), asks_origin }))
}

/// Reads what nothing announces: programs attached through tcx.
#[derive(Default)]
pub struct Tcx {
    /// Whether each program of this reading, and of the last, is shunt's.
    seen: BTreeMap<u32, bool>,
    known: BTreeMap<u32, bool>,
}

impl Tcx {
    pub fn add_to(&mut self, mut tc: TrafficControl, ifindex: u32) -> TrafficControl {
        let Some(ingress) = tcx_programs(ifindex, sys::BPF_TCX_INGRESS) else { return tc };
        let classifier = |id| {
            let look = || Program::from_id(id).is_ok_and(|program| program.name == TC_PROGRAM);
            let known = || self.known.get(&id).copied().unwrap_or_else(look);
            Classifier {
                filter: None,
                own: self.seen.entry(id).or_insert_with(known).then_some(id),
            }
        };
        tc.ingress.splice(..0, ingress.into_iter().map(classifier));
        if tcx_programs(ifindex, sys::BPF_TCX_EGRESS).is_some_and(|ids| !ids.is_empty()) {
            (tc.egress_filters, tc.asks_origin) = (true, true);
        }
        TrafficControl { has_tcx: true, ..tc }
    }

    pub fn forget_unused(&mut self) {
        self.known = std::mem::take(&mut self.seen);
    }
}

/// Their ids, in order; `None` on a kernel without tcx. A failure reads as an unknown program.
fn tcx_programs(ifindex: u32, hook: sys::bpf_attach_type) -> Option<Vec<u32>> {
    let mut ids = vec![0; MAX_TCX_PROGRAMS];
    let mut query = sys::bpf_prog_query_opts {
        sz: size_of::<sys::bpf_prog_query_opts>() as _,
        prog_ids: ids.as_mut_ptr(),
        ..Default::default()
    };
    query.__bindgen_anon_1.count = ids.len() as u32;
    // SAFETY: `query` has its size in it, and that of the one array that it points to.
    let status = unsafe { sys::bpf_prog_query_opts(ifindex as _, hook, &mut query) };
    // SAFETY: both members of the union are the same count.
    let count = unsafe { query.__bindgen_anon_1.count };
    ids.truncate(if status == 0 { count as usize } else { 1 });
    (status != -libc::EINVAL).then_some(ids)
}
