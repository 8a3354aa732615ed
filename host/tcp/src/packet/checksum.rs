//! The Internet checksum (RFC 1071). Words are added in the machine's byte order.

use std::net::IpAddr;

/// 32-bit words cannot overflow the sum, so the loop has no carries and is vectorized.
#[inline]
pub fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = match *rest {
        [a] => [a, 0, 0, 0],
        [a, b] => [a, b, 0, 0],
        [a, b, c] => [a, b, c, 0],
        _ => [0; 4],
    };
    let value = |word: &[u8; 4]| u64::from(u32::from_ne_bytes(*word));
    words.iter().map(value).sum::<u64>() + value(&last)
}

#[inline]
pub fn pseudo_header(source: IpAddr, destination: IpAddr, protocol: u8, length: usize) -> u64 {
    let address = |address| match address {
        IpAddr::V4(address) => sum(&address.octets()),
        IpAddr::V6(address) => sum(&address.octets()),
    };
    address(source)
        + address(destination)
        + u64::from((u32::from(protocol) + length as u32).to_be())
}

/// The sum in 16 bits, as it lies in a packet, not complemented.
#[inline]
pub fn fold(sum: u64) -> [u8; 2] {
    let half = (sum.wrapping_add(sum.rotate_left(32)) >> 32) as u32;
    ((half.wrapping_add(half.rotate_left(16)) >> 16) as u16).to_ne_bytes()
}

#[inline]
pub fn finish(sum: u64) -> [u8; 2] {
    fold(sum).map(|byte| !byte)
}

#[inline]
pub fn is_valid(sum: u64) -> bool {
    fold(sum) == [0xff; 2]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_carry_around_and_pad_an_odd_byte() {
        assert_eq!(fold(sum(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7])), [0xdd, 0xf2]);
        assert_eq!(fold(sum(&[0xff, 0xff, 0xff, 0xff, 0x01, 0x02, 0x03])), [0x04, 0x02]);
    }
}
