//! Queues of slot numbers, from which any member can be taken in constant time.

const NONE: u32 = u32::MAX;
const UNLINKED: Link = Link { previous: NONE - 1, next: NONE };

#[derive(Clone, Copy, PartialEq)]
struct Link {
    previous: u32,
    next: u32,
}

#[derive(Clone, Copy)]
pub struct List {
    first: u32,
    last: u32,
    len: u32,
}

impl Default for List {
    fn default() -> Self {
        Self { first: NONE, last: NONE, len: 0 }
    }
}

impl List {
    pub fn first(&self) -> Option<u32> {
        (self.first != NONE).then_some(self.first)
    }

    pub fn len(&self) -> usize {
        self.len as usize
    }
}

/// The links of a family of lists. A slot is in at most one list of the family.
#[derive(Default)]
pub struct Links(Vec<Link>);

impl Links {
    #[inline]
    pub fn contains(&self, index: u32) -> bool {
        self.0.get(index as usize).is_some_and(|link| *link != UNLINKED)
    }

    /// Does nothing if the slot is linked already.
    #[inline]
    pub fn push(&mut self, list: &mut List, index: u32) {
        if self.contains(index) {
            return;
        }
        if self.0.len() <= index as usize {
            self.0.resize(index as usize + 1, UNLINKED);
        }
        self.0[index as usize] = Link { previous: list.last, next: NONE };
        match list.last {
            NONE => list.first = index,
            last => self.0[last as usize].next = index,
        }
        list.last = index;
        list.len += 1;
    }

    /// The slot must be in `list`, or in none.
    #[inline]
    pub fn remove(&mut self, list: &mut List, index: u32) {
        if !self.contains(index) {
            return;
        }
        let Link { previous, next } = std::mem::replace(&mut self.0[index as usize], UNLINKED);
        match previous {
            NONE => list.first = next,
            _ => self.0[previous as usize].next = next,
        }
        match next {
            NONE => list.last = previous,
            _ => self.0[next as usize].previous = previous,
        }
        list.len -= 1;
    }

    #[inline]
    pub fn pop(&mut self, list: &mut List) -> Option<u32> {
        let first = list.first()?;
        self.remove(list, first);
        Some(first)
    }
}

/// A list with links of its own.
#[derive(Default)]
pub struct Queue {
    links: Links,
    list: List,
}

impl Queue {
    pub fn first(&self) -> Option<u32> {
        self.list.first()
    }

    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn is_empty(&self) -> bool {
        self.list.len == 0
    }

    #[inline]
    pub fn push(&mut self, index: u32) {
        self.links.push(&mut self.list, index);
    }

    #[inline]
    pub fn remove(&mut self, index: u32) {
        self.links.remove(&mut self.list, index);
    }

    #[inline]
    pub fn pop(&mut self) -> Option<u32> {
        self.links.pop(&mut self.list)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_keeps_its_order_and_holds_each_slot_once() {
        let mut queue = Queue::default();
        [5, 0, 9, 5, 3, 7].into_iter().for_each(|index| queue.push(index));
        [9, 7, 100].into_iter().for_each(|index| queue.remove(index));
        queue.push(9);
        assert_eq!(std::iter::from_fn(|| queue.pop()).collect::<Vec<_>>(), [5, 0, 3, 9]);
    }
}
