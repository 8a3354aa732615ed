//! Which of the operator's own stages a program has in its slots.

use shunt_loader::{Knobs, Result};

use crate::abi;

/// The function that `SHUNT_STAGE` defines.
pub const STAGE_ENTRY: &str = "shunt_stage_v1";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    /// Tells the stage's code from any other in this process; 0 for an empty slot.
    pub serial: u32,
    /// Stands for the stage in `struct staged`.
    pub bit: u32,
}

/// In the order in which they run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chain([Slot; abi::MAX_STAGES as usize]);

impl FromIterator<Slot> for Chain {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut slots = slots.into_iter().fuse();
        Self(std::array::from_fn(|_| slots.next().unwrap_or_default()))
    }
}

impl Chain {
    pub fn slots(self) -> impl Iterator<Item = Slot> {
        self.0.into_iter().take_while(|slot| slot.serial != 0)
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn add_to(self, knobs: Knobs) -> Knobs {
        (abi::KNOB_STAGE_BIT..).zip(self.0).fold(knobs, |all, (id, slot)| all.with(id, slot.bit))
    }
}

/// What a stage's function or map `name` is called once the stage is in the slot `index`.
pub fn name_in_slot(index: usize, name: &str) -> String {
    if name == STAGE_ENTRY { format!("shunt_stage_{index}") } else { format!("s{index}_{name}") }
}

/// Joins the objects in `bases` with `stages`, which get the first slots.
pub fn link_stages<'a>(
    bases: &[&[u8]],
    stages: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<u8>> {
    let rename = |(index, stage)| shunt_loader::rename(stage, |name| name_in_slot(index, name));
    let renamed: Vec<_> = stages.into_iter().enumerate().map(rename).collect::<Result<_>>()?;
    shunt_loader::link(bases.iter().copied().chain(renamed.iter().map(Vec::as_slice)))
}
