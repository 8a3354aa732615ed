//! SYN cookies (RFC 4987). The sequence number holds a 29-bit MAC above the MSS, and the
//! timestamp holds the window scale and SACK.

use std::hash::Hasher;

use crate::packet::{Options, Tuple};
use crate::secret::{Purpose, Secret};
use crate::seq::Seq;
use crate::{Micros, SECOND};

/// A cookie is good in its own period and the next.
const PERIOD: Micros = 64 * SECOND;
pub const LONGEST_LIFE: Micros = 2 * PERIOD;
const SIZES: [u16; 8] = [48, 256, 536, 1220, 1360, 1440, 1460, 8940];
const SIZE_BITS: u32 = 0b111;
const NO_SCALE: u32 = 0b1111;
const SACK: u32 = 0b1_0000;
const STAMP_STEP: u32 = 0b10_0000;

fn sign(secret: &Secret, tuple: &Tuple, syn: Seq, period: u64, size: u32) -> Seq {
    let mut hasher = secret.hasher(Purpose::Cookie, tuple);
    hasher.write_u32(syn.0);
    hasher.write_u64(period << 3 | u64::from(size));
    Seq(hasher.finish() as u32 & !SIZE_BITS | size)
}

pub fn make(secret: &Secret, tuple: &Tuple, syn: Seq, mss: u16, now: Micros) -> Seq {
    let size = SIZES.iter().rposition(|&size| size <= mss).unwrap_or(0);
    sign(secret, tuple, syn, now / PERIOD, size as u32)
}

/// The MSS that the cookie holds, if it is ours and fresh.
pub fn check(secret: &Secret, tuple: &Tuple, syn: Seq, cookie: Seq, now: Micros) -> Option<u16> {
    let (period, size) = (now / PERIOD, cookie.0 & SIZE_BITS);
    let is_ours = |period| sign(secret, tuple, syn, period, size) == cookie;
    (is_ours(period) || is_ours(period.saturating_sub(1))).then_some(SIZES[size as usize])
}

/// A timestamp that holds what a SYN offered. It is not after `stamp`, or PAWS would drop what follows.
pub fn hide_options(stamp: Seq, offer: &Options) -> Seq {
    let bits = offer.scale.map_or(NO_SCALE, u32::from) | if offer.permits_sack { SACK } else { 0 };
    stamp.back(stamp.back(bits).0 % STAMP_STEP)
}

/// What the SYN offered, from the ACK that ends its handshake.
pub fn recover_options(mss: u16, ack: &Options) -> Options {
    let bits = ack.stamps.map_or(NO_SCALE, |stamps| stamps.echo.0);
    Options {
        mss: Some(mss),
        scale: (bits & NO_SCALE != NO_SCALE).then_some((bits & NO_SCALE) as u8),
        permits_sack: bits & SACK != 0,
        stamps: ack.stamps,
        ..Options::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::Stamps;

    #[test]
    fn a_cookie_is_bound_to_its_syn_and_its_time() {
        let secret = Secret::new(&[7; 16]);
        let tuple = Tuple::new(([192, 0, 2, 1], 80).into(), ([192, 0, 2, 2], 999).into());
        let cookie = make(&secret, &tuple, Seq(5), 1400, 0);
        assert_eq!(check(&secret, &tuple, Seq(5), cookie, 2 * PERIOD - 1), Some(1360));
        assert_eq!(check(&secret, &tuple, Seq(5), cookie, 2 * PERIOD), None);
        assert_eq!(check(&secret, &tuple, Seq(6), cookie, 0), None);
        assert_eq!(check(&secret, &tuple, Seq(5), cookie + 1, 0), None);
        assert_eq!(check(&secret, &Tuple { remote_port: 998, ..tuple }, Seq(5), cookie, 0), None);
    }

    #[test]
    fn options_come_back_in_the_echo() {
        for (scale, permits_sack) in [(None, true), (Some(0), false), (Some(14), true)] {
            let echo = hide_options(Seq(3), &Options { scale, permits_sack, ..Options::default() });
            assert!(echo <= Seq(3));
            let ack =
                Options { stamps: Some(Stamps { value: Seq(1), echo }), ..Options::default() };
            let offer = recover_options(536, &ack);
            assert_eq!((offer.scale, offer.permits_sack), (scale, permits_sack));
        }
    }
}
