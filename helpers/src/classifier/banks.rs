//! Puts images into the kernel: each is built aside, and published by flipping one index.

use shunt_loader::{Error, InnerArray, Maps, Result, SharedArray, Table};

use crate::abi;

const PAGE_CELLS: usize = abi::PAGE_CELLS as usize;

pub struct Banks {
    pages: Table<u32, u32>,
    first_page: SharedArray<u64>,
}

/// The cells of one image.
pub struct Pages {
    first: u32,
    pages: Vec<InnerArray<abi::cell>>,
}

impl Banks {
    pub fn open(maps: &Maps) -> Result<Self> {
        Ok(Self { pages: maps.table("rule_pages")?, first_page: maps.shared("rule_image")? })
    }

    /// The image has `parts` one after the other, and then zeros up to `length`. It takes the bank
    /// of the one before the last, which must have been freed.
    pub fn publish(&self, parts: &[&[abi::cell]], length: usize) -> Result<Pages> {
        let count = length.div_ceil(PAGE_CELLS);
        if count > abi::BANK_PAGES as usize {
            return Err(Error::Object(format!(
                "the rules, with their counters for each CPU, take more than {} MiB",
                (abi::BANK_PAGES as usize * PAGE_CELLS * size_of::<abi::cell>()) >> 20
            )));
        }
        let pages = (0..count).map(|_| InnerArray::create("rule_cells", abi::PAGE_CELLS));
        let pages: Vec<_> = pages.collect::<Result<_>>()?;
        let mut index = 0;
        for mut rest in parts.iter().copied() {
            while !rest.is_empty() {
                let cells;
                (cells, rest) = rest.split_at(rest.len().min(PAGE_CELLS - index % PAGE_CELLS));
                pages[index / PAGE_CELLS].fill(index % PAGE_CELLS, cells);
                index += cells.len();
            }
        }
        let first = self.first_page.load(0) as u32 ^ abi::BANK_PAGES;
        (first..).zip(&pages).try_for_each(|(slot, page)| page.insert(&self.pages, slot))?;
        self.first_page.store(0, &first.into());
        Ok(Pages { first, pages })
    }

    /// Waits for the packets that still use an image that is no longer in force. Its first page stays
    /// until the bank is taken again, since every change of the table takes a grace period of RCU.
    pub fn free(&self, image: &Pages) -> Result<()> {
        image.pages.first().map_or(Ok(()), |page| page.insert(&self.pages, image.first))?;
        (image.first..)
            .take(image.pages.len())
            .skip(1)
            .try_for_each(|slot| self.pages.remove(&slot))
    }
}

impl Pages {
    pub fn load(&self, index: usize) -> abi::cell {
        self.pages[index / PAGE_CELLS].load(index % PAGE_CELLS)
    }
}
