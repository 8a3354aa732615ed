//! Figures for a second, from two readings of the counters.

use std::collections::BTreeMap;
use std::time::Duration;

use shunt_host::{InterfaceStatus, Reason, Status};

pub struct Rates {
    pub packets: f64,
    pub bits: f64,
    /// Those with a program, the busiest first.
    pub interfaces: Vec<InterfaceRates>,
    /// The commonest first.
    pub reasons: Vec<(Reason, f64)>,
}

pub struct InterfaceRates {
    pub name: String,
    pub fast: f64,
    pub slow: f64,
    pub dropped: f64,
}

impl Rates {
    pub fn between(before: &Status, after: &Status, span: Duration) -> Self {
        // A restart sets the counters back.
        let rate = |old: u64, new: u64| new.saturating_sub(old) as f64 / span.as_secs_f64();
        let (mut interfaces, mut reasons) = (Vec::new(), BTreeMap::<_, f64>::new());
        for new in after.interfaces.iter().filter(|interface| interface.hook.is_some()) {
            let old = before.interfaces.iter().find(|old| old.name == new.name).unwrap_or(new);
            let of = |count: fn(&InterfaceStatus) -> u64| rate(count(old), count(new));
            let (fast, slow, dropped) =
                (of(|one| one.fast), of(|one| one.slow), of(|one| one.dropped));
            interfaces.push(InterfaceRates { name: new.name.clone(), fast, slow, dropped });
            for (&reason, &count) in &new.slow_by_reason {
                *reasons.entry(reason).or_default() +=
                    rate(old.slow_by_reason.get(&reason).copied().unwrap_or(0), count);
            }
        }
        interfaces
            .sort_by(|one, other| (other.fast + other.slow).total_cmp(&(one.fast + one.slow)));
        let mut reasons = Vec::from_iter(reasons.into_iter().filter(|&(_, rate)| rate > 0.0));
        reasons.sort_by(|one, other| other.1.total_cmp(&one.1));
        let (old, new) = (before.counters.all, after.counters.all);
        Self {
            packets: rate(old.packets, new.packets),
            bits: 8.0 * rate(old.bytes, new.bytes),
            interfaces,
            reasons,
        }
    }
}
