//! Telemetry records, as a switch would send them.

use anyhow::Result;
use etherparse::PacketBuilder;

use crate::traffic::{SENDER_MAC, TTL};

pub const RECORDS: u16 = 512;

pub fn datagram(next_hop: [u8; 6], number: u16, is_selected: bool) -> Result<Vec<u8>> {
    let [high, low] = number.to_be_bytes();
    let mut record = [0; 32];
    record[..8].copy_from_slice(&[10, 0, high, low, 10, 2, 0, 2 - u8::from(is_selected)]);
    // TCP from port 1024 to 443.
    record[8..13].copy_from_slice(&[4, 0, 1, 187, 6]);
    record[23] = 200;
    let builder =
        PacketBuilder::ethernet2(SENDER_MAC, next_hop).ipv4([10, 0, 0, 2], [10, 0, 0, 1], TTL);
    let mut frame = Vec::new();
    builder.udp(1024, 42742).write(&mut frame, &record)?;
    Ok(frame)
}
