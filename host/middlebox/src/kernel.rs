//! The middlebox's maps, made anew or taken over from the programs that a daemon has left.

use std::mem::offset_of;

use rustix::rand::{GetRandomFlags, getrandom};
use shunt_loader::{Knobs, Loaded, Loader, Maps, Program, SharedArray, Table};

use crate::image::PAGE_MAP;
use crate::journal::Whereabouts;
use crate::{Counters, Error, Result, Settings, abi};

const SWEEPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/sweep.bpf.o"));
/// Those that are large, and that a program without the stage needs no room in.
pub const LARGE_MAPS: [&str; 2] = ["box_fragments", "box_memos"];
pub const TRACE_MAP: &str = "box_trace";
const STATE_MAP: &str = "box_state";
const TABLE_MAP: &str = "box_table";
const QUEUE_MAP: &str = "box_queue";
const COUNTER_MAP: &str = "box_counters";
const SHARED_MAPS: [&str; 7] =
    [STATE_MAP, PAGE_MAP, TABLE_MAP, QUEUE_MAP, LARGE_MAPS[0], LARGE_MAPS[1], COUNTER_MAP];
/// Runs of the sweeper in a second: under 1% of a core, and a full table in about two minutes.
const SWEEP_RUNS: u64 = 16;
const SHORTEST_FRAME: u64 = 14;

pub type Directions = Table<abi::flow_key, abi::direction>;

#[derive(Debug, Clone, Copy)]
pub struct Machine {
    pub hz: u64,
    pub cpus: u32,
}

impl Machine {
    /// For a host program that has the middlebox stage, or lacks it.
    pub fn knobs(self, knobs: Knobs, has_stage: bool) -> Knobs {
        (knobs.with(abi::KNOB_MIDDLEBOX, has_stage))
            .with(abi::KNOB_SHARED_STRIPES, self.cpus > abi::HIT_STRIPES)
    }
}

pub struct Kernel {
    pub maps: Maps,
    pub whereabouts: Whereabouts,
    /// By word, since packets write to one of them.
    state: SharedArray<u64>,
    sweeper: Program,
    pub directions: Option<Directions>,
    wanted_directions: u32,
}

macro_rules! word {
    ($field:ident) => {
        offset_of!(abi::box_state, $field) / 8
    };
}

impl Kernel {
    pub fn open(former: &Whereabouts, settings: &Settings, machine: Machine) -> Result<Self> {
        let found = find(former).unwrap_or_default();
        let knobs = machine
            .knobs(Knobs::default(), true)
            .with(shunt_helpers::abi::KNOB_DRY_RUN, false)
            .with(shunt_helpers::abi::KNOB_HZ, machine.hz);
        let Loaded { programs: [sweeper], maps } =
            Loader::new(SWEEPER, &knobs).reuse(&found, &[]).load(["shunt_sweep"])?;
        let shared = maps.ids().filter(|(name, _)| SHARED_MAPS.contains(name));
        let ids = Vec::from_iter(shared.map(|(name, id)| (name.to_owned(), id)));
        let maps = Maps::from_ids(&ids)?;
        let state = maps.shared::<abi::box_state>(STATE_MAP)?.flatten();
        if state.load(word!(token)) == 0 {
            let mut token = [0; 8];
            getrandom(&mut token, GetRandomFlags::empty())
                .map_err(|error| Error::Refused(format!("cannot get random numbers: {error}")))?;
            state.store(word!(token), &(u64::from_ne_bytes(token) | 1));
            state.store(word!(layout), &abi::BOX_LAYOUT.into());
        }
        let table = maps.table::<u32, u32>(TABLE_MAP)?.get(&0)?;
        Ok(Self {
            whereabouts: Whereabouts { token: state.load(word!(token)), maps: ids },
            directions: table.map(Table::from_id).transpose()?,
            wanted_directions: 2 * settings.connections.0,
            maps,
            state,
            sweeper,
        })
    }

    pub fn follow(&self, settings: &Settings, hz: u64) {
        self.state.fill(word!(timeouts), &settings.timeouts.in_jiffies(hz));
        self.state.store(word!(most_directions), &self.most_directions().into());
    }

    pub fn most_directions(&self) -> u32 {
        let room = self.directions.as_ref().map_or(u32::MAX, |table| table.capacity() as u32);
        self.wanted_directions.min(room)
    }

    /// The queue comes first, since a later shunt goes by the table.
    pub fn require_connections(&mut self) -> Result<()> {
        if self.directions.is_none() {
            let queue = Table::<(), abi::flow_key>::queue("box_keys", self.wanted_directions)?;
            let table = Directions::sparse_hash("box_directions", self.wanted_directions)?;
            queue.insert_into(&self.maps.table(QUEUE_MAP)?, 0)?;
            table.insert_into(&self.maps.table(TABLE_MAP)?, 0)?;
            self.directions = Some(table);
        }
        Ok(())
    }

    pub fn bank(&self) -> u32 {
        self.state.load(word!(bank)) as u32
    }

    pub fn turn_to(&self, bank: u32) {
        self.state.store(word!(bank), &bank.into());
    }

    /// Frees some of the connections that have ended.
    pub fn sweep(&self) -> Result<()> {
        let run = u64::from(abi::SWEEP_RUN);
        let directions = self.state.load(word!(directions)).min(SWEEP_RUNS * run);
        for first in (0..directions).step_by(run as usize) {
            self.sweeper
                .run(&vec![0; (directions - first).clamp(SHORTEST_FRAME, run) as usize], None)?;
        }
        Ok(())
    }

    pub fn counters(&self) -> Result<Counters> {
        let table = self.maps.table::<u32, u64>(COUNTER_MAP)?;
        let total = |counter| table.get_per_cpu(&counter).map(|counts| counts.iter().sum());
        Ok(Counters {
            fragments: total(abi::COUNTER_FRAGMENTS)?,
            table_full: total(abi::COUNTER_TABLE_FULL)?,
            no_free_tuple: total(abi::COUNTER_NO_FREE_TUPLE)?,
            over_limits: total(abi::COUNTER_OVER_LIMITS)?,
            options_left_out: total(abi::COUNTER_OPTIONS_LEFT_OUT)?,
        })
    }
}

/// `None` once no program holds them.
fn find(former: &Whereabouts) -> Option<Maps> {
    let maps = Maps::from_ids(&former.maps).ok()?;
    let state = maps.table::<u32, abi::box_state>(STATE_MAP).ok()?.get(&0).ok()??;
    (state.token == former.token && state.layout == abi::BOX_LAYOUT.into()).then_some(maps)
}
