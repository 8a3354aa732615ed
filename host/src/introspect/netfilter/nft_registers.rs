//! nftables' registers while a rule is followed, and the expressions that work on them alone.
//! `None` means that an expression is not understood.

use crate::firewall::{Bit, Item, Value, neighbour};
use crate::netlink::Attributes;

const BYTES: usize = 64;
const NFTA_DATA_VALUE: u16 = 1;

pub struct Registers {
    bits: [Bit; BYTES * 8],
}

/// The bytes of an `nft_data` that is no verdict.
pub fn data(attributes: Attributes<'_>, kind: u16) -> Option<&[u8]> {
    Some(attributes.nested(kind).ok()?.get(NFTA_DATA_VALUE)?.0)
}

/// The same bytes go by two numberings: four registers of 16 bytes, and sixteen of 4.
fn first_bit(register: u32) -> Option<usize> {
    match register as usize {
        wide @ 1..=4 => Some((wide - 1) * 128),
        narrow @ 8..=23 => Some((narrow - 8) * 32),
        _ => None,
    }
}

impl Registers {
    pub fn new() -> Self {
        Self { bits: [Bit::Unknown; BYTES * 8] }
    }

    pub fn read(&self, register: u32, length: usize) -> Option<Value> {
        Some(Value(self.bits.get(first_bit(register)?..)?.get(..length * 8)?.to_vec()))
    }

    /// Fills up the last four bytes with zeros.
    pub fn write(&mut self, register: u32, Value(mut bits): Value) -> Option<()> {
        bits.resize(bits.len().next_multiple_of(32), Bit::Constant(false));
        self.bits.get_mut(first_bit(register)?..)?.get_mut(..bits.len())?.copy_from_slice(&bits);
        Some(())
    }

    /// For when `changed` gets a new value.
    pub fn forget(&mut self, changed: u8) {
        for bit in &mut self.bits {
            if matches!(bit, Bit::Key { word, .. } if *word == changed) {
                *bit = Bit::Unknown;
            }
        }
    }

    /// Source, operator and data.
    pub fn compare(&self, expression: Attributes<'_>) -> Option<Item> {
        let value = data(expression, 3).filter(|_| expression.ends_by(3))?;
        let Some(shape) = self.read(expression.big_endian(1)?, value.len())?.shape() else {
            return Some(unknown_comparison());
        };
        let strictly = |up| match neighbour(value, up) {
            Some(first) if up => shape.between(Some(&first), None),
            Some(last) => shape.between(None, Some(&last)),
            None => crate::firewall::Condition::never(),
        };
        let value = Some(value);
        Some(Item::Match(match expression.big_endian(2)? as libc::c_int {
            libc::NFT_CMP_EQ => shape.between(value, value),
            libc::NFT_CMP_NEQ => shape.outside(value, value),
            libc::NFT_CMP_LT => strictly(false),
            libc::NFT_CMP_LTE => shape.between(None, value),
            libc::NFT_CMP_GT => strictly(true),
            libc::NFT_CMP_GTE => shape.between(value, None),
            _ => return None,
        }))
    }

    /// Source, operator, first and last.
    pub fn range(&self, expression: Attributes<'_>) -> Option<Item> {
        let (low, high) =
            data(expression, 3).zip(data(expression, 4)).filter(|_| expression.ends_by(4))?;
        let Some(shape) = self.read(expression.big_endian(1)?, low.len())?.shape() else {
            return Some(unknown_comparison());
        };
        Some(Item::Match(match expression.big_endian(2)? as libc::c_int {
            libc::NFT_RANGE_EQ => shape.between(Some(low), Some(high)),
            libc::NFT_RANGE_NEQ => shape.outside(Some(low), Some(high)),
            _ => return None,
        }))
    }

    /// Source, destination, length, mask, xor, operator and shift.
    pub fn bitwise(&mut self, expression: Attributes<'_>) -> Option<()> {
        let length = expression.big_endian(3).filter(|_| expression.ends_by(7))? as usize;
        let value = self.read(expression.big_endian(1)?, length.next_multiple_of(4))?;
        let shift = || {
            let bits = u32::from_ne_bytes(data(expression, 7)?.try_into().ok()?);
            (length <= 4).then_some(bits as isize)
        };
        let result = match expression.big_endian(6).unwrap_or(0) {
            0 => value.masked(data(expression, 4)?, data(expression, 5)?),
            1 => value.shifted(shift()?),
            2 => value.shifted(-shift()?),
            _ => return None,
        };
        self.write(expression.big_endian(2)?, result)
    }

    /// Source, destination, direction, length and the size of one number.
    pub fn byte_order(&mut self, expression: Attributes<'_>) -> Option<()> {
        let size = expression
            .big_endian(5)
            .filter(|&size| expression.ends_by(5) && expression.big_endian(4) == Some(size))?
            as usize;
        let destination = expression.big_endian(2)?;
        let mut value = self.read(expression.big_endian(1)?, size)?.in_other_order();
        // Some kernels keep the rest of the register, and some clear it.
        let rest = self.read(destination, size.next_multiple_of(4))?.0.split_off(size * 8);
        value.0.extend(
            rest.into_iter()
                .map(|bit| if bit == Bit::Constant(false) { bit } else { Bit::Unknown }),
        );
        self.write(destination, value)
    }
}

fn unknown_comparison() -> Item {
    Item::UnknownMatch("a comparison with a computed value".into())
}
