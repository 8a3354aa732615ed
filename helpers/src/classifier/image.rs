//! Lays a program out in cells.

use bytemuck::{Pod, Zeroable, cast};

use super::index::{self, Table};
use super::{Action, Assignment, Block, Place, Stack, Target, Test};
use crate::abi;

const BUCKETS_IN_CELL: usize = size_of::<abi::cell>() / size_of::<u32>();
const BUCKETS_PER_ENTRY: usize = 4;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Image {
    /// The first of these goes at the index that [`Image::lay_out`] was given.
    pub cells: Vec<abi::cell>,
    first: u32,
    starts: Vec<Starts>,
}

/// The links by which a block is searched from each of its steps.
#[derive(Debug, Clone, PartialEq, Eq)]
enum Starts {
    List(Vec<u32>),
    Probes(u32),
}

impl Image {
    /// 256 MiB.
    pub const MAX_CELLS: usize = 1 << 22;

    /// `None` if that takes more than [`Image::MAX_CELLS`].
    pub fn lay_out(blocks: &[Block], first: u32) -> Option<Self> {
        let mut image = Self { first, ..Default::default() };
        let actions = || blocks.iter().flat_map(actions_of);
        let entries =
            |block: &Block| block.steps.iter().map(|step| step.alternatives.len()).sum::<usize>();
        if actions().count() + blocks.iter().map(entries).sum::<usize>() > Self::MAX_CELLS {
            return None;
        }
        image.cells.resize(actions().count(), Zeroable::zeroed());

        let mut first_action = first;
        for block in blocks {
            let action = |step: u32| link(first_action + step, abi::LINK_ACTION);
            let starts = if entries(block) <= index::FEW {
                image.add_list(block, action)
            } else {
                image.add_tables(block, action)
            };
            image.starts.push(starts);
            first_action += block.steps.len() as u32 + 1;
        }
        for (at, action) in actions().enumerate() {
            image.cells[at] = cast(image.encode(action));
        }
        (image.cells.len() <= Self::MAX_CELLS).then_some(image)
    }

    /// Where a walk starts that is to begin with `block`.
    pub fn entry(&self, block: u32) -> u32 {
        self.place(Place::start(block)).link
    }

    fn next_index(&self) -> u32 {
        self.first + self.cells.len() as u32
    }

    fn add(&mut self, cell: impl Pod, kind: abi::link_kind) -> u32 {
        let link = link(self.next_index(), kind);
        self.cells.push(cast(cell));
        link
    }

    /// Lists are built from their end, so that each cell knows the next.
    fn add_candidate(&mut self, rank: u32, tests: &[Test], action: u32, on_miss: u32) -> u32 {
        let mut candidate =
            abi::candidate { rank, on_match: action, on_miss, ..Zeroable::zeroed() };
        if tests.is_empty() {
            return self.add(candidate, abi::LINK_CANDIDATE);
        }
        for part in tests.chunks(abi::CANDIDATE_TESTS as usize).rev() {
            let mut cell = candidate;
            for (at, test) in part.iter().enumerate() {
                (cell.words[at], cell.masks[at]) = (test.word, test.mask);
                (cell.lows[at], cell.spans[at]) = (test.low, test.span);
            }
            candidate.on_match = self.add(cell, abi::LINK_CANDIDATE);
        }
        candidate.on_match
    }

    fn add_list(&mut self, block: &Block, action: impl Fn(u32) -> u32) -> Starts {
        let mut next = action(block.steps.len() as u32);
        let mut starts = vec![next; block.steps.len() + 1];
        for (rank, step) in block.steps.iter().enumerate().rev() {
            for tests in &step.alternatives {
                next = match tests.as_slice() {
                    [] => action(rank as u32),
                    _ => self.add_candidate(rank as u32, tests, action(rank as u32), next),
                };
            }
            starts[rank] = next;
        }
        Starts::List(starts)
    }

    fn add_tables(&mut self, block: &Block, action: impl Fn(u32) -> u32) -> Starts {
        let mut next = abi::LINK_END;
        for table in index::tables(&block.steps).iter().rev() {
            let otherwise = action(block.steps.len() as u32);
            let probe = abi::probe { next, otherwise, ..self.add_buckets(table, &action) };
            next = self.add(probe, abi::LINK_PROBE);
        }
        Starts::Probes(next)
    }

    fn add_buckets(&mut self, table: &Table<'_>, action: impl Fn(u32) -> u32) -> abi::probe {
        let wanted =
            if table.masks.is_empty() { 1 } else { table.entries.len() * BUCKETS_PER_ENTRY };
        let mut buckets = vec![0u32; wanted.next_power_of_two().max(BUCKETS_IN_CELL)];
        let bucket_mask = buckets.len() as u32 - 1;
        for entry in table.entries.iter().rev() {
            let hash = index::hash(&table.masks, entry);
            let bucket = &mut buckets[((hash >> 32) as u32 & bucket_mask) as usize];
            let rest = match *bucket {
                0 => abi::LINK_END,
                _ => link(*bucket >> abi::BUCKET_TAG_BITS, abi::LINK_CANDIDATE),
            };
            let head = self.add_candidate(entry.rank, &entry.tests, action(entry.rank), rest);
            let tags = *bucket & ((1 << abi::BUCKET_TAG_BITS) - 1) | 1 << (hash >> 61);
            *bucket = head >> abi::LINK_KIND_BITS << abi::BUCKET_TAG_BITS | tags;
        }
        let mut probe = abi::probe {
            least_rank: table.entries.first().map_or(0, |entry| entry.rank),
            first_bucket_cell: self.next_index(),
            bucket_mask,
            ..Zeroable::zeroed()
        };
        for (at, (&word, &mask)) in table.masks.iter().enumerate() {
            (probe.words[at], probe.masks[at]) = (word, mask);
        }
        self.cells.extend_from_slice(bytemuck::cast_slice(&buckets));
        probe
    }

    fn place(&self, Place { block, step }: Place) -> abi::place {
        match &self.starts[block as usize] {
            Starts::List(links) => abi::place { link: links[step as usize], floor: 0 },
            &Starts::Probes(link) => abi::place { link, floor: step },
        }
    }

    fn encode(&self, action: &Action) -> abi::action {
        let Assignment { word, keep, source, take, flip } =
            action.assignment.unwrap_or(Assignment::constant(0, !0, 0));
        let (stack, pushed) = match action.stack {
            Stack::Keep => (abi::STACK_KEEP, None),
            Stack::Push(place) => (abi::STACK_PUSH, Some(self.place(place))),
            Stack::Pop => (abi::STACK_POP, None),
            Stack::Clear => (abi::STACK_CLEAR, None),
        };
        abi::action {
            next: match action.next {
                Target::At(place) => self.place(place),
                Target::Stop(result) => abi::place { link: link(result, abi::LINK_STOP), floor: 0 },
            },
            pushed: pushed.unwrap_or(Zeroable::zeroed()),
            counter: action.counter,
            label: action.label,
            keep,
            take,
            flip,
            word,
            source,
            stack: stack as u16,
            unused: Zeroable::zeroed(),
        }
    }
}

fn actions_of(block: &Block) -> impl Iterator<Item = &Action> {
    block.steps.iter().map(|step| &step.action).chain([&block.otherwise])
}

fn link(index: u32, kind: abi::link_kind) -> u32 {
    index << abi::LINK_KIND_BITS | kind
}
