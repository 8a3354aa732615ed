//! The metrics that a condition can name.

use crate::Interval;

type Reader = fn(&Interval) -> u64;

pub const METRICS: [(&str, Reader); 10] = [
    ("packets", |interval| interval.packets),
    ("bytes", |interval| interval.bytes),
    ("tcp.packets", |interval| interval.tcp.packets),
    ("tcp.bytes", |interval| interval.tcp.bytes),
    ("udp.packets", |interval| interval.udp.packets),
    ("udp.bytes", |interval| interval.udp.bytes),
    ("icmp.packets", |interval| interval.icmp.packets),
    ("icmp.bytes", |interval| interval.icmp.bytes),
    ("syns", |interval| interval.syns),
    ("flows", |interval| interval.flows),
];

/// Each metric a second, in the order of [`METRICS`].
pub type Rates = [f64; METRICS.len()];

pub fn rates(interval: &Interval, seconds: f64) -> Rates {
    // Steady flows are as many in a tenth of a second as in a whole one.
    let length = |name| if name == "flows" { seconds.max(1.0) } else { seconds };
    METRICS.map(|(name, read)| read(interval) as f64 / length(name))
}
