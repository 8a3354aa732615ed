//! HyperLogLog, with Ertl's improved estimator, which needs no switch for small counts.

use shunt_loader::{Maps, Result, Table};
use shunt_nic::abi::SKETCH_BITS;

const REGISTERS: usize = 1 << SKETCH_BITS;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sketch([u8; REGISTERS]);

/// The two banks of registers, which intervals use in turn.
pub struct Banks {
    table: Table<u32, [u8; REGISTERS]>,
    /// What the banks held before they were cleared.
    earlier: Sketch,
}

impl Banks {
    pub fn open(maps: &Maps) -> Result<Self> {
        Ok(Self { table: maps.table("sketch")?, earlier: Sketch([0; REGISTERS]) })
    }

    /// The union of every CPU's registers.
    pub fn read(&self, bank: u32) -> Result<Sketch> {
        Ok(self.table.get_per_cpu(&bank)?.iter().fold(Sketch([0; REGISTERS]), Sketch::with))
    }

    pub fn clear(&mut self, bank: u32) -> Result<()> {
        self.earlier = self.read(bank)?.with(&self.earlier.0);
        self.table.zero_per_cpu(&bank)
    }

    pub fn since_the_start(&self) -> Result<Sketch> {
        Ok(self.read(0)?.with(&self.read(1)?.0).with(&self.earlier.0))
    }
}

impl Sketch {
    /// `None` unless the hash stage could have filled them.
    pub fn of(registers: &[u8]) -> Option<Self> {
        registers.try_into().ok().filter(|_| registers.iter().all(|&rank| rank <= 33)).map(Self)
    }

    pub fn registers(&self) -> &[u8; REGISTERS] {
        &self.0
    }

    pub fn with(mut self, registers: &[u8; REGISTERS]) -> Self {
        for (kept, &seen) in self.0.iter_mut().zip(registers) {
            *kept = seen.max(*kept);
        }
        self
    }

    /// The number of distinct flows, with a standard error of 1.2%.
    pub fn estimate(&self) -> u64 {
        let size = REGISTERS as f64;
        let empty = self.0.iter().filter(|&&rank| rank == 0).count();
        if empty == REGISTERS {
            return 0;
        }
        // The term for full registers is left out: it matters only near 2^45 flows.
        let ranks = self.0.iter().filter(|&&rank| rank != 0);
        let weight: f64 = ranks.map(|&rank| 0.5f64.powi(rank.into())).sum();
        let denominator = size * sigma(empty as f64 / size) + weight;
        (size * size / (2.0 * std::f64::consts::LN_2 * denominator)).round() as u64
    }
}

/// The weight of empty registers, whose share is below 1: x + Σ 2^(k-1) x^(2^k).
fn sigma(share: f64) -> f64 {
    let powers = std::iter::successors(Some(share * share), |power| Some(power * power));
    share + powers.zip(0..64).map(|(power, k)| power * 2f64.powi(k)).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::*;

    fn sketch_of(flows: u64) -> Sketch {
        let mut registers = [0; REGISTERS];
        for flow in 0..flows {
            let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(flow);
            let register = &mut registers[(hash >> (64 - SKETCH_BITS)) as usize];
            *register = ((hash as u32).trailing_zeros() as u8 + 1).max(*register);
        }
        Sketch(registers)
    }

    #[test]
    fn a_few_flows_are_counted_exactly() {
        for flows in 0..10 {
            assert_eq!(sketch_of(flows).estimate(), flows);
        }
    }

    #[test]
    fn many_flows_are_counted_within_three_standard_errors() {
        for flows in [100, 1_000, 10_000, 20_000, 40_000, 1_000_000] {
            let error = sketch_of(flows).estimate() as f64 / flows as f64 - 1.0;
            assert!(error.abs() < 0.036, "{flows} flows: off by {error}");
        }
    }
}
