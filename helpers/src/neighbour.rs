//! The neighbours that the fast path may use, and which of them Linux is due to probe.

use shunt_loader::{Maps, Result};

use crate::mirror::Mirror;
use crate::{Hop, abi};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Freshness {
    /// Confirmed, permanent, or being probed already.
    Fresh,
    Stale,
}

pub struct NeighbourMirror(Mirror<abi::hop_key, abi::neighbour_use>);

impl NeighbourMirror {
    pub fn open(maps: &Maps) -> Result<Self> {
        Mirror::open(maps, "neighbours").map(Self)
    }

    /// `None` is a neighbour without a usable address. One that does not fit stays with Linux.
    pub fn update(&mut self, hop: Hop, state: Option<Freshness>) -> Result<()> {
        let key = hop.into();
        match state {
            None => self.0.remove(&key),
            // Always written, since the program moves `nudge_at` on.
            Some(state) if self.0.has_room_for(&key) => {
                self.0.set(key, abi::neighbour_use { nudge_at: (state == Freshness::Stale).into() })
            }
            Some(_) => Ok(()),
        }
    }
}
