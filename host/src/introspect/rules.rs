//! Policy routing rules.

use std::io;

use crate::Family;
use crate::netlink::headers::Rtmsg;
use crate::netlink::{Request, Socket};
use crate::snapshot::Rule;

const FRA_SRC: u16 = 2;
const FRA_PRIORITY: u16 = 6;
const FRA_FWMARK: u16 = 10;
const FRA_SUPPRESS_IFGROUP: u16 = 13;
const FRA_SUPPRESS_PREFIXLEN: u16 = 14;

const FRA_FWMASK: u16 = 16;

const FRA_IP_PROTO: u16 = 22;
const FRA_SPORT_RANGE: u16 = 23;
const FRA_DPORT_RANGE: u16 = 24;
/// The last attribute whose input `bpf_fib_lookup` is known to supply as forwarding does.
const FRA_DSCP_MASK: u16 = 30;

/// Addresses, goto, priority, mark, realm, the suppressors, table, mark mask, padding and origin.
const ALIKE_FOR_ALL: [u16; 12] = [1, 2, 4, 6, 10, 11, 13, 14, 15, 16, 18, 21];

pub fn read(socket: &mut Socket) -> io::Result<Vec<Rule>> {
    let rules = socket.dump(&Request::new(libc::RTM_GETRULE, Rtmsg::default()), |message| {
        let (header, attributes) = message.payload.split::<Rtmsg>()?;
        let has = |kinds: &[u16]| attributes.iter().any(|(kind, _)| kinds.contains(&kind));
        let is_set = |kind| attributes.number::<i32>(kind).is_some_and(|value| value != -1);
        Ok(Family::from_code(header.family).map(|family| Rule {
            family,
            priority: attributes.number(FRA_PRIORITY).unwrap_or(0),
            matches_ports: has(&[FRA_IP_PROTO, FRA_SPORT_RANGE, FRA_DPORT_RANGE]),
            matches_mark: has(&[FRA_FWMARK, FRA_FWMASK]),
            matches_source: has(&[FRA_SRC]),
            suppresses: is_set(FRA_SUPPRESS_PREFIXLEN) || is_set(FRA_SUPPRESS_IFGROUP),
            tells_lookups_apart: header.tos != 0
                || attributes.iter().any(|(kind, _)| !ALIKE_FOR_ALL.contains(&kind)),
            unknown_attribute: attributes.iter().map(|(kind, _)| kind).find(|&k| k > FRA_DSCP_MASK),
        }))
    });
    match rules {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(Vec::new()),
        other => other,
    }
}
