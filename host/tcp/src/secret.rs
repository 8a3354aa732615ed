//! Numbers that a peer must not predict: table hashes, first sequence numbers and timestamps.

use std::hash::Hasher;
use std::net::IpAddr;

use siphasher::sip::SipHasher13;

use crate::packet::Tuple;
use crate::seq::Seq;
use crate::{MILLISECOND, Micros};

/// Keeps apart the uses of one key.
#[derive(Clone, Copy)]
pub enum Purpose {
    Table,
    Origin,
    Cookie,
}

/// Where a connection's two clocks start.
#[derive(Clone, Copy)]
pub struct Origin {
    pub sequence: Seq,
    pub stamp_offset: u32,
}

pub struct Secret(SipHasher13);

impl Secret {
    pub fn new(key: &[u8; 16]) -> Self {
        Self(SipHasher13::new_with_key(key))
    }

    #[inline(always)]
    pub fn hasher(&self, purpose: Purpose, tuple: &Tuple) -> SipHasher13 {
        let mut hasher = self.0;
        let ports = u64::from(tuple.local_port) << 16 | u64::from(tuple.remote_port);
        hasher.write_u64((purpose as u64) << 32 | ports);
        match (tuple.local, tuple.remote) {
            (IpAddr::V4(local), IpAddr::V4(remote)) => {
                hasher.write_u64(u64::from(local.to_bits()) << 32 | u64::from(remote.to_bits()));
            }
            (IpAddr::V6(local), IpAddr::V6(remote)) => {
                hasher.write([local.octets(), remote.octets()].as_flattened())
            }
            _ => debug_assert!(false, "a tuple has one family"),
        }
        hasher
    }

    #[inline]
    pub fn table_hash(&self, tuple: &Tuple) -> u32 {
        self.hasher(Purpose::Table, tuple).finish() as u32
    }

    /// RFC 6528: a keyed hash of the tuple, plus a clock that ticks every 4 µs.
    pub fn origin(&self, tuple: &Tuple, now: Micros) -> Origin {
        let hash = self.hasher(Purpose::Origin, tuple).finish();
        Origin { sequence: Seq(hash as u32) + (now / 4) as u32, stamp_offset: (hash >> 32) as u32 }
    }
}

pub fn stamp(offset: u32, now: Micros) -> Seq {
    Seq(offset) + (now / MILLISECOND) as u32
}
