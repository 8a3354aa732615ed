//! Sketches that travel, so that flows can be counted across machines.

use std::hash::Hasher;

use serde::{Deserialize, Serialize};
use shunt_nic::abi::HASH_KEY_WORDS;
use siphasher::sip::SipHasher;

use crate::sketch::Sketch;
use crate::{Error, Result};

pub type HashKey = [u32; HASH_KEY_WORDS as usize];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedSketch {
    /// A digest of the hash key. Under different keys one flow would count twice.
    key: String,
    #[serde(with = "hex")]
    registers: Vec<u8>,
}

/// The same on every machine and in every release.
pub fn hash_key_from(secret: &[u8]) -> HashKey {
    std::array::from_fn(|word| digest(word as u64 + 1, secret) as u32)
}

fn digest(purpose: u64, bytes: &[u8]) -> u64 {
    let mut hasher = SipHasher::new_with_keys(purpose, 0);
    hasher.write(bytes);
    hasher.finish()
}

impl SharedSketch {
    pub(crate) fn new(sketch: &Sketch, key: &HashKey) -> Self {
        // In this machine's byte order, on which the hash depends too.
        let key = format!("{:016x}", digest(0, bytemuck::bytes_of(key)));
        Self { key, registers: sketch.registers().into() }
    }

    fn sketch(&self) -> Result<Sketch> {
        Sketch::of(&self.registers).ok_or(Error::Refused("its registers are damaged".into()))
    }

    pub fn flows(&self) -> Result<u64> {
        Ok(self.sketch()?.estimate())
    }

    /// Counts the flows that either has seen.
    pub fn union(&self, other: &Self) -> Result<Self> {
        if self.key != other.key {
            let remedy = "give every daemon the same hash_key_file";
            return Err(Error::Refused(format!(
                "it was made with another hash key\n  try: {remedy}"
            )));
        }
        let union = self.sketch()?.with(other.sketch()?.registers());
        Ok(Self { key: self.key.clone(), registers: union.registers().into() })
    }
}
