//! The matches that look at the connection.

use shunt_helpers::classifier::Test;

use super::Extension;
use crate::firewall::{Condition, key};
use crate::{Family, abi};

impl Extension<'_> {
    /// `conntrack_mt()`
    pub(super) fn conntrack(&self, family: Family) -> Option<Condition> {
        let [wanted, inverted, state, status] = self.at::<[u16; 4]>(146)?.map(u32::from);
        let size = key::address_size(family);
        let mut of_entry = Condition::from(key::TRACKED);
        for bit in (1..13).filter(|bit| wanted >> bit & 1 != 0) {
            // Source and destination of the original direction, then of the reply.
            let end = |nth: usize| (key::CT_TUPLES[nth / 2], nth.is_multiple_of(2));
            let condition = match bit {
                1 => Test::equal(key::PROTOCOL, !0, self.at::<u16>(136)?.into()).into(),
                2..6 => {
                    let ((tuple, source), at) = (end(bit - 2), 32 * (bit - 2));
                    let word = tuple + if source { 0 } else { key::TUPLE_DESTINATION };
                    key::like(word, self.bytes(at, size)?, self.bytes(at + 16, size)?)
                }
                6 => key::any_bit(key::CT_STATUS, status),
                8..12 => {
                    let ((tuple, source), at) = (end(bit - 8), 2 * (bit - 8));
                    key::port(
                        tuple + key::TUPLE_PORTS,
                        source,
                        self.at(138 + at)?,
                        self.at(154 + at)?,
                    )
                }
                12 => Test::equal(key::CT_IS_REPLY, 1, 0).into(),
                _ => return None,
            };
            of_entry = of_entry.and(&condition.inverted_if(inverted >> bit & 1 != 0));
        }
        if wanted & 1 == 0 {
            return Some(of_entry);
        }
        // The states SNAT and DNAT are these two bits of the status.
        let translated = key::any_bit(key::CT_STATUS, state >> 2 & 0x30).and(&key::TRACKED.into());
        let in_state =
            Condition::any([states(state, 1 << 8), translated]).inverted_if(inverted & 1 != 0);
        if of_entry == key::TRACKED.into() {
            return Some(in_state);
        }
        Some(in_state.and(&Condition::any([of_entry, key::TRACKED.opposite().into()])))
    }
}

/// The two matches agree with nftables on all bits but the one for `untracked`.
pub(super) fn states(bits: u32, untracked: u32) -> Condition {
    let untracked = if bits & untracked != 0 { abi::CT_STATE_UNTRACKED } else { 0 };
    key::any_bit(
        key::CT_STATE,
        bits & (abi::CT_STATE_INVALID | abi::CT_STATE_ESTABLISHED | abi::CT_STATE_NEW) | untracked,
    )
}
