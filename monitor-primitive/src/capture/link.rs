//! Gives packets of other link types an Ethernet header. The numbers are tcpdump.org's.

use super::Frame;

const ETHERNET_HEADER: usize = 14;
/// More than a packet on a wire, and within what a test run takes.
const MAX_BYTES: usize = 2048;

/// Fills in `frame` but for its time. False for a link type that is not known.
pub fn to_ethernet(link_type: u16, data: &[u8], length: u32, frame: &mut Frame) -> bool {
    // The size of the link's header, and where it has an EtherType.
    let (header, type_at) = match link_type {
        1 => (ETHERNET_HEADER, Some(12)),
        113 => (16, Some(14)),
        276 => (20, Some(0)),
        12 | 14 | 101 | 228 | 229 => (0, None),
        0 | 108 => (4, None),
        _ => return false,
    };
    let payload = data.get(header..).unwrap_or_default();
    let by_version: &[u8] = match payload.first().map(|byte| byte >> 4) {
        Some(4) => &[0x08, 0x00],
        Some(6) => &[0x86, 0xdd],
        _ => &[0, 0],
    };
    let ether_type = type_at.and_then(|at| data.get(at..at + 2)).unwrap_or(by_version);
    let addresses = data.get(..12).filter(|_| link_type == 1).unwrap_or(&[0; 12]);
    frame.bytes.clear();
    for part in [addresses, ether_type, &payload[..payload.len().min(MAX_BYTES)]] {
        frame.bytes.extend_from_slice(part);
    }
    frame.length = length.saturating_sub(header as u32).saturating_add(ETHERNET_HEADER as u32);
    true
}
