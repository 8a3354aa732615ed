//! Rule and set lookup. A program is plain data over a key of 32-bit words; [`Image::lay_out`] turns
//! it into the cells that `bpf/classifier.h` walks.

mod banks;
mod image;
mod index;
mod test;

pub use banks::{Banks, Pages};
pub use image::Image;
pub use test::Test;

/// A search takes the first step that matches, or else `otherwise`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Block {
    pub steps: Vec<Step>,
    pub otherwise: Action,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Step {
    /// It matches if all the tests of any one of these hold.
    pub alternatives: Vec<Vec<Test>>,
    pub action: Action,
}

/// Where a search starts. The step after a block's last is its `otherwise`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    pub block: u32,
    pub step: u32,
}

impl Place {
    pub fn start(block: u32) -> Self {
        Self { block, step: 0 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Target {
    At(Place),
    /// Ends the walk with this result.
    Stop(u32),
}

impl Default for Target {
    fn default() -> Self {
        Self::Stop(crate::abi::WALK_FAILED)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Action {
    /// These two are noted in the walk, unless 0.
    pub counter: u32,
    pub label: u32,
    pub assignment: Option<Assignment>,
    pub stack: Stack,
    pub next: Target,
}

impl Action {
    pub fn go(next: Target) -> Self {
        Self { next, ..Default::default() }
    }
}

/// `word = (word & keep) ^ (source & take) ^ flip`
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Assignment {
    pub word: u8,
    pub keep: u32,
    pub source: u8,
    pub take: u32,
    pub flip: u32,
}

impl Assignment {
    pub fn constant(word: u8, keep: u32, flip: u32) -> Self {
        Self { word, keep, source: 0, take: 0, flip }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Stack {
    #[default]
    Keep,
    Push(Place),
    /// Goes on at the popped place; the action's `next` is for an empty stack.
    Pop,
    Clear,
}
