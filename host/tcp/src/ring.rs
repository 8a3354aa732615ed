//! A circular buffer that borrows its memory from the pool. Bytes can be put beyond its end.

use crate::pool::Pool;

#[derive(Default)]
pub struct Ring {
    /// Empty, or a power of two long.
    block: Box<[u8]>,
    head: u32,
    len: u32,
}

impl Ring {
    pub fn len(&self) -> u32 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn capacity(&self) -> usize {
        self.block.len()
    }

    /// The capacity that it could grow to now, up to `limit`.
    #[inline]
    pub fn reach(&self, pool: &Pool, limit: usize) -> u32 {
        pool.largest(self.capacity()).min(limit) as u32
    }

    /// Stores as much of `bytes` as there is memory for, `offset` beyond the end. Returns how much.
    pub fn put(&mut self, pool: &mut Pool, offset: u32, bytes: &[u8]) -> u32 {
        let start = self.len as usize + offset as usize;
        if start + bytes.len() > self.capacity() {
            let largest = pool.largest(self.capacity());
            if largest > start.max(self.capacity()) {
                self.grow(pool, largest.min(start + bytes.len()));
            }
        }
        let count = bytes.len().min(self.capacity().saturating_sub(start));
        let at = self.position(start);
        let (before_wrap, after_wrap) = bytes[..count].split_at(count.min(self.capacity() - at));
        self.block[at..][..before_wrap.len()].copy_from_slice(before_wrap);
        if !after_wrap.is_empty() {
            self.block[..after_wrap.len()].copy_from_slice(after_wrap);
        }
        count as u32
    }

    /// Moves the end over bytes that were put.
    pub fn extend(&mut self, count: u32) {
        self.len += count;
    }

    /// Fills `into` from `offset` on. Those bytes must be there.
    #[inline]
    pub fn copy(&self, offset: u32, into: &mut [u8]) {
        let at = self.position(offset as usize);
        let (before_wrap, after_wrap) = into.split_at_mut(into.len().min(self.capacity() - at));
        before_wrap.copy_from_slice(&self.block[at..][..before_wrap.len()]);
        if !after_wrap.is_empty() {
            after_wrap.copy_from_slice(&self.block[..after_wrap.len()]);
        }
    }

    #[inline]
    pub fn consume(&mut self, count: u32) {
        self.head = self.position(count as usize) as u32;
        self.len -= count;
    }

    /// Drops the contents, and gives the memory back.
    #[inline]
    pub fn release(&mut self, pool: &mut Pool) {
        pool.give(std::mem::take(self).block);
    }

    #[inline]
    fn position(&self, offset: usize) -> usize {
        (self.head as usize + offset) & self.capacity().saturating_sub(1)
    }

    fn grow(&mut self, pool: &mut Pool, size: usize) {
        let mut block = pool.take(size);
        if self.capacity() > 0 {
            self.copy(0, &mut block[..self.capacity()]);
        }
        self.head = 0;
        pool.give(std::mem::replace(&mut self.block, block));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growing_keeps_bytes_that_wrap_or_lie_beyond_the_end() {
        let bytes: Vec<u8> = (0..6000).map(|index| (index % 251) as u8).collect();
        let (mut pool, mut ring) = (Pool::new(1 << 20), Ring::default());
        ring.put(&mut pool, 0, &bytes[..2000]);
        ring.extend(2000);
        ring.consume(1900);
        for (start, end) in [(2500, 3000), (3000, 6000), (2000, 2500)] {
            ring.put(&mut pool, start as u32 - 2000, &bytes[start..end]);
        }
        ring.extend(4000);
        let mut read = vec![0; 4100];
        ring.copy(0, &mut read);
        assert_eq!(read, bytes[1900..]);
        ring.release(&mut pool);
        assert_eq!(pool.used(), 0);
    }
}
