//! ICMP and ICMPv6 errors about a segment of ours.

use libc::{EACCES, ECONNREFUSED, EHOSTUNREACH, ENETUNREACH, ENOPROTOOPT};

use super::parse::Ip;
use super::{TCP, Tuple, checksum, seq_at, u16_at};
use crate::Errno;
use crate::seq::Seq;

const ICMP: u8 = 1;
const UNREACHABLE: u8 = 3;
const FRAGMENTATION_NEEDED: u8 = 4;
const ICMPV6: u8 = 58;
const UNREACHABLE_V6: u8 = 1;
const TOO_BIG_V6: u8 = 2;

#[derive(Clone, Copy)]
pub enum Complaint {
    TooBig { mtu: u16 },
    Unreachable(Errno),
}

pub struct Report {
    pub tuple: Tuple,
    pub seq: Seq,
    pub complaint: Complaint,
}

pub(super) fn parse(ip: &Ip, body: &[u8]) -> Option<Report> {
    let (header @ [kind, code, ..], quote) = body.split_first_chunk::<8>()?;
    let is_v4 = ip.source.is_ipv4();
    let complaint = match (is_v4, ip.protocol, *kind, *code) {
        (true, ICMP, UNREACHABLE, FRAGMENTATION_NEEDED) => {
            Complaint::TooBig { mtu: u16_at(header, 6)? }
        }
        (true, ICMP, UNREACHABLE, code) => Complaint::Unreachable(match code {
            0 | 6 | 9 | 11 => ENETUNREACH,
            2 => ENOPROTOOPT,
            3 => ECONNREFUSED,
            _ => EHOSTUNREACH,
        }),
        (false, ICMPV6, TOO_BIG_V6, _) => {
            Complaint::TooBig { mtu: seq_at(header, 4)?.0.try_into().ok()? }
        }
        (false, ICMPV6, UNREACHABLE_V6, code) => Complaint::Unreachable(match code {
            0 => ENETUNREACH,
            1 | 5 | 6 => EACCES,
            4 => ECONNREFUSED,
            _ => EHOSTUNREACH,
        }),
        _ => return None,
    };
    let pseudo_header = if is_v4 { 0 } else { ip.pseudo_header(body.len()) };
    let quoted = Ip::parse(quote)?;
    let tcp = quote.get(quoted.header_length..)?;
    let tuple = Tuple {
        local: quoted.source,
        remote: quoted.destination,
        local_port: u16_at(tcp, 0)?,
        remote_port: u16_at(tcp, 2)?,
    };
    let is_ours = quoted.protocol == TCP && quoted.source == ip.destination;
    let report = Report { tuple, seq: seq_at(tcp, 4)?, complaint };
    (is_ours && checksum::is_valid(pseudo_header + checksum::sum(body))).then_some(report)
}
