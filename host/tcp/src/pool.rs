//! The memory of all buffers: blocks in powers of two, under one limit, kept for reuse.

const SMALLEST: usize = 2048;
/// A block of this size is granted for as long as any memory is left.
pub const SHARE: usize = 4096;
const MOST_SPARE: usize = 32 << 20;

pub struct Pool {
    limit: usize,
    used: usize,
    spare_bytes: usize,
    /// By the logarithm of the size.
    spare: [Vec<Box<[u8]>>; usize::BITS as usize],
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self {
            limit: limit.max(2 * SHARE),
            used: 0,
            spare_bytes: 0,
            spare: std::array::from_fn(|_| Vec::new()),
        }
    }

    pub fn used(&self) -> usize {
        self.used
    }

    pub fn free(&self) -> usize {
        self.limit - self.used
    }

    /// The largest block that the holder of `held` bytes can have in their place. Blocks get
    /// smaller as memory fills, and the last quarter goes only in shares, so that a few greedy
    /// peers cannot stop the rest.
    #[inline]
    pub fn largest(&self, held: usize) -> usize {
        let free = self.free() + held;
        let fair = free.saturating_sub(self.limit / 4) / 4;
        match fair.max(SHARE).min(free) {
            size if size < SMALLEST => held,
            size => held.max(1 << size.ilog2()),
        }
    }

    /// A block of stale bytes. `size` is at most what `largest` gave.
    pub fn take(&mut self, size: usize) -> Box<[u8]> {
        let size = size.max(SMALLEST).next_power_of_two();
        self.used += size;
        if let Some(block) = self.spare[size.ilog2() as usize].pop() {
            self.spare_bytes -= size;
            return block;
        }
        for blocks in self.spare.iter_mut().rev() {
            while self.used + self.spare_bytes > self.limit
                && let Some(block) = blocks.pop()
            {
                self.spare_bytes -= block.len();
            }
        }
        vec![0; size].into_boxed_slice()
    }

    #[inline]
    pub fn give(&mut self, block: Box<[u8]>) {
        let Some(class) = block.len().checked_ilog2() else { return };
        self.used -= block.len();
        if self.spare_bytes + block.len() <= MOST_SPARE.min(self.limit.saturating_sub(self.used)) {
            self.spare_bytes += block.len();
            self.spare[class as usize].push(block);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_holders_leave_a_quarter_for_shares() {
        let mut pool = Pool::new(1 << 20);
        while pool.largest(0) > SHARE {
            pool.take(pool.largest(0));
        }
        assert!(pool.free() >= 1 << 18);
        while pool.largest(0) > 0 {
            pool.take(pool.largest(0));
        }
        assert_eq!(pool.used(), 1 << 20);
    }
}
