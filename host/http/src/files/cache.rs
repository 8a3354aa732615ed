//! Ready answers for small files.
//!
//! All are dropped each second. Reading a small file again costs little more than asking whether it
//! changed, and also sees a change that kept the size and the time.

use std::collections::HashMap;

use super::document::Document;
use crate::{Micros, SECOND};

const MOST_ENTRIES: usize = 4096;
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Cache {
    /// By the path as it was sent, so that a hit needs no decoding.
    documents: HashMap<Box<str>, Document>,
    bytes: usize,
    good_until: Micros,
}

impl Cache {
    pub fn get(&mut self, path: &str, now: Micros) -> Option<&Document> {
        if now >= self.good_until {
            self.documents.clear();
            self.bytes = 0;
            self.good_until = now.saturating_add(SECOND);
        }
        self.documents.get(path)
    }

    /// First come, first kept: a file in demand comes early in each second.
    pub fn offer(&mut self, path: &str, document: Document) {
        let Some(memory) = document.memory() else { return };
        let bytes = self.bytes + path.len() + memory;
        if bytes <= MOST_BYTES && self.documents.len() < MOST_ENTRIES {
            self.bytes = bytes;
            self.documents.insert(path.into(), document);
        }
    }
}
