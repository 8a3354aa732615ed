//! The pages of one image, handed out from the front and never given back.

use shunt_loader::{InnerArray, Maps, Table};

use crate::{Error, Result, abi};

const PAGE_BYTES: u32 = abi::BOX_PAGE_BYTES;
const LINE_BYTES: u32 = 64;
pub const PAGE_MAP: &str = "box_pages";

type Page = [u64; (PAGE_BYTES + 2 * abi::RULE_BYTES) as usize / 8];

pub struct Memory {
    outer: Table<u32, u32>,
    pub bank: u32,
    pages: Vec<InnerArray<u64>>,
    end: u32,
}

impl Memory {
    /// No packet may be using `bank`.
    pub fn new(maps: &Maps, bank: u32) -> Result<Self> {
        let former = Self::find(maps, bank)?;
        former.free()?;
        Ok(Self { pages: Vec::new(), ..former })
    }

    /// What is in `bank` now, for reading.
    pub fn find(maps: &Maps, bank: u32) -> Result<Self> {
        let outer = maps.table(PAGE_MAP)?;
        let mut pages = Vec::new();
        for slot in bank..bank + abi::BOX_BANK_PAGES {
            let Some(id) = outer.get(&slot)? else { break };
            pages.push(InnerArray::<Page>::from_id(id)?.flatten());
        }
        Ok(Self { outer, bank, pages, end: 0 })
    }

    pub fn is_empty(&self) -> bool {
        self.pages.is_empty()
    }

    /// Zeros, in one page unless they are more than that. Large ones start a cache line.
    pub fn take(&mut self, bytes: usize) -> Result<u32> {
        let room = u64::from(abi::BOX_BANK_PAGES * PAGE_BYTES);
        let mut start = self.end.next_multiple_of(if bytes > 8 { LINE_BYTES } else { 8 });
        if u64::from(start % PAGE_BYTES) + bytes as u64 > PAGE_BYTES.into() {
            start = start.next_multiple_of(PAGE_BYTES);
        }
        if u64::from(start) + bytes as u64 > room {
            return Err(Error::Refused(format!(
                "the rules need more than {} MiB of tables",
                room >> 20
            )));
        }
        let end = start + bytes as u32;
        while self.pages.len() < end.div_ceil(PAGE_BYTES) as usize {
            let page = InnerArray::<Page>::create("box_page", 1)?.flatten();
            page.insert(&self.outer, self.bank + self.pages.len() as u32)?;
            self.pages.push(page);
        }
        self.end = end;
        Ok(start)
    }

    fn locate(&self, address: u32) -> (&InnerArray<u64>, usize) {
        (&self.pages[(address / PAGE_BYTES) as usize], (address % PAGE_BYTES / 8) as usize)
    }

    pub fn load(&self, address: u32) -> u64 {
        let (page, index) = self.locate(address);
        page.load(index)
    }

    /// For what no packet can reach yet.
    pub fn fill(&self, address: u32, words: &[u64]) {
        let (page, index) = self.locate(address);
        page.fill(index, words);
    }

    /// A packet that sees `word` sees all that was written before it.
    pub fn publish(&self, address: u32, word: u64) {
        let (page, index) = self.locate(address);
        page.store(index, &word);
    }

    /// Returns once no packet that began before the call is still at work.
    pub fn wait_for_packets(&self) -> Result<()> {
        Ok(self.pages.first().map_or(Ok(()), |page| page.insert(&self.outer, self.bank))?)
    }

    /// From the last, so that whatever is left can be found.
    pub fn free(&self) -> Result<()> {
        Ok((0..self.pages.len() as u32)
            .rev()
            .try_for_each(|page| self.outer.remove(&(self.bank + page)))?)
    }
}
