//! What the programs need while someone captures.

use shunt_loader::{Knobs, Loader, Maps};
use shunt_monitor::policy::Selection;

use crate::capture::{RING_MAP, WORK_MAP};
use crate::{Result, abi};

const RING_BYTES: u32 = 32 << 20;

pub struct Tap {
    pub maps: Maps,
    filter: Selection,
    takes_slow: bool,
}

impl Tap {
    /// `object` is the host program's.
    pub fn new(object: &[u8], filter: Selection, takes_slow: bool) -> Result<Self> {
        let knobs = Knobs::default();
        let loader = Loader::new(object, &knobs).only([RING_MAP, WORK_MAP]);
        let (_, maps) = loader.resize(RING_MAP, RING_BYTES).draft(&[])?;
        Ok(Self { maps, filter, takes_slow })
    }

    pub fn add_to(tap: Option<&Self>, knobs: Knobs) -> Knobs {
        let entries = tap.map_or(vec![Default::default()], |tap| tap.filter.words().collect());
        let entries = entries.iter().cycle().take(abi::CAPTURE_ENTRIES as usize);
        let words = |half: usize| entries.clone().flat_map(move |entry| entry[half]);
        let filter = (abi::KNOB_CAPTURE_MASKS..)
            .zip(words(0))
            .chain((abi::KNOB_CAPTURE_VALUES..).zip(words(1)));
        filter
            .fold(knobs, |knobs, (id, word)| knobs.with(id, word))
            .with(abi::KNOB_CAPTURE, tap.is_some())
            .with(abi::KNOB_CAPTURE_SLOW, tap.is_some_and(|tap| tap.takes_slow))
    }
}
