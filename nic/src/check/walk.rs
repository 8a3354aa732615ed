//! Follows every live path through a program, merging what is known where paths meet.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::cost::cost;
use super::instruction::*;
use super::object::{Code, Reference};
use super::rules::{
    self, ADJUST_HEAD, ADJUST_TAIL, CALLING_BACK, MAP_LOOKUP, RANDOM, REDIRECT_MAP, Rule,
};
use super::state::State;
use super::value::{ANY, Value};
use crate::Profile;

const MAX_CALL_DEPTH: usize = 8;
/// `nfp_bpf_get_stack_usage()`: a callee also keeps its return address and four registers.
const FRAME_ALIGNMENT: u32 = 64;
const CALLEE_SAVES: u32 = 36;

#[derive(Default)]
pub struct Findings {
    /// Each with the first instruction that has it.
    pub violations: BTreeMap<String, usize>,
    /// Of each live instruction.
    pub costs: BTreeMap<usize, u32>,
    pub maps: BTreeSet<usize>,
    pub written_maps: BTreeSet<usize>,
    pub writes_packet: bool,
    pub resizes_packet: bool,
    pub is_random: bool,
    pub stack_bytes: u32,
}

/// The calls under way, by where they return to, and the instruction.
type Place = (Vec<usize>, usize);

struct Walk<'a> {
    code: &'a Code,
    profile: &'a Profile,
    found: Findings,
    at: usize,
    states: BTreeMap<Place, State>,
    pending: BTreeSet<Place>,
    /// The deepest byte used in the innermost frame of each chain of calls.
    depths: BTreeMap<Vec<usize>, u32>,
    /// For each 32-bit word of a map's value: whether it is added to, rather than read.
    word_uses: BTreeMap<(usize, i64), bool>,
}

pub fn walk(code: &Code, profile: &Profile) -> Findings {
    let (found, states, pending, depths, word_uses) = Default::default();
    let mut walk = Walk { code, profile, found, at: 0, states, pending, depths, word_uses };
    walk.reach((Vec::new(), code.entry), State::at_entry());
    while let Some(place) = walk.pending.pop_first() {
        let state = walk.states[&place].clone();
        walk.step(place, state);
    }
    let frame = |calls: &[usize]| {
        let saves = if calls.is_empty() { 0 } else { CALLEE_SAVES };
        (walk.depths.get(calls).copied().unwrap_or(0) + saves).next_multiple_of(FRAME_ALIGNMENT)
    };
    let chain = |calls: &Vec<usize>| (0..=calls.len()).map(|depth| frame(&calls[..depth])).sum();
    let stack_bytes = walk.states.keys().map(|(calls, _)| chain(calls)).max().unwrap_or(0);
    Findings { stack_bytes, ..walk.found }
}

impl Walk<'_> {
    fn reach(&mut self, place: Place, state: State) {
        let is_news = match self.states.entry(place.clone()) {
            Entry::Occupied(mut known) => known.get_mut().join(&state),
            Entry::Vacant(vacant) => {
                vacant.insert(state);
                true
            }
        };
        self.pending.extend(is_news.then_some(place));
    }

    fn apply(&mut self, rule: Rule) {
        if let Err(violation) = rule {
            self.found.violations.entry(violation).or_insert(self.at);
        }
    }

    fn step(&mut self, (mut calls, at): Place, mut state: State) {
        self.at = at;
        let Some(&instruction) = self.code.instructions.get(at) else {
            return self.apply(Err("jumps out of its code".into()));
        };
        let (dst, src) =
            (state.frame.registers[instruction.dst], state.frame.registers[instruction.src]);
        let immediate = Value::Exactly(i64::from(instruction.imm) as u64);
        let operand = if instruction.has_register_operand() { src } else { immediate };
        let pointer = if instruction.class() == LDX { src } else { dst };
        self.apply(rules::opcode(instruction));
        self.found.costs.insert(at, cost(instruction, pointer));

        let mut next = at + 1;
        let beyond = |distance: i32| (at + 1).wrapping_add_signed(distance as isize);
        match (instruction.class(), instruction.operation()) {
            (ALU32 | ALU64, _) => {
                self.apply(rules::arithmetic(instruction, dst, operand));
                state.frame.registers[instruction.dst] = dst.compute(instruction, operand);
            }
            (LD, _) => {
                state.frame.registers[instruction.dst] = self.wide_constant(at, instruction);
                next += 1;
            }
            (LDX, _) => {
                state.frame.registers[instruction.dst] =
                    self.access(&calls, &mut state, instruction, pointer, ANY)
            }
            (ST, _) => _ = self.access(&calls, &mut state, instruction, pointer, immediate),
            (STX, _) => _ = self.access(&calls, &mut state, instruction, pointer, src),
            (JMP, JA) => next = beyond(instruction.offset.into()),
            (JMP32, JA) => next = beyond(instruction.imm),
            (JMP, EXIT) => {
                let Some(back) = calls.pop() else { return };
                state.leave();
                next = back;
            }
            (JMP, CALL) if instruction.src == PSEUDO_CALL => {
                next = match self.code.references.get(&at) {
                    _ if calls.len() == MAX_CALL_DEPTH => {
                        return self.apply(Err("nests its calls too deeply".into()));
                    }
                    Some(&Reference::Function(start)) => start,
                    Some(_) => return self.apply(Err("calls a function of the kernel".into())),
                    None => beyond(instruction.imm),
                };
                calls.push(at + 1);
                state.call();
            }
            (JMP, CALL) => self.call_helper(&mut state, instruction.imm),
            _ => {
                for (taken, to) in [(true, beyond(instruction.offset.into())), (false, next)] {
                    if let Some(narrowed) = dst.given(instruction, operand, taken) {
                        let mut state = state.clone();
                        state.frame.registers[instruction.dst] = narrowed;
                        self.reach((calls.clone(), to), state);
                    }
                }
                return;
            }
        }
        self.reach((calls, next), state);
    }

    fn wide_constant(&mut self, at: usize, low: Instruction) -> Value {
        match self.code.references.get(&at) {
            Some(&Reference::Map(map)) => {
                self.found.maps.insert(map);
                Value::Map(map)
            }
            Some(_) => {
                self.apply(Err(
                    "uses a global variable, and the card has no .rodata, .data or .bss".into(),
                ));
                ANY
            }
            None => {
                let high = self.code.instructions.get(at + 1).map_or(0, |high| high.imm);
                Value::Exactly(u64::from(high as u32) << 32 | u64::from(low.imm as u32))
            }
        }
    }

    fn assume_any_write(&mut self) {
        self.found.written_maps.extend(0..self.code.maps.len());
        self.found.writes_packet = true;
    }

    fn call_helper(&mut self, state: &mut State, number: i32) {
        let [_, first, second, ..] = state.frame.registers;
        self.apply(rules::helper(number, second, self.profile));
        self.found.is_random |= number == RANDOM;
        self.found.resizes_packet |= [ADJUST_HEAD, ADJUST_TAIL].contains(&number);
        if let Value::Map(map) = first
            && ![MAP_LOOKUP, REDIRECT_MAP].contains(&number)
        {
            self.found.written_maps.insert(map);
        }
        if CALLING_BACK.contains(&number) || (first == Value::Mixed && number != MAP_LOOKUP) {
            self.assume_any_write();
        }
        state.returned(match first {
            Value::Map(map) if number == MAP_LOOKUP => Value::MapEntry { map, offset: Some(0) },
            _ => ANY,
        });
    }

    /// Loads, or stores `stored`. Returns what a load gives.
    fn access(
        &mut self,
        calls: &[usize],
        state: &mut State,
        instruction: Instruction,
        pointer: Value,
        stored: Value,
    ) -> Value {
        self.apply(rules::access(instruction, pointer, self.profile));
        let (loads, bytes) = (instruction.class() == LDX, instruction.bytes());
        let at = |offset: i64| offset.saturating_add(instruction.offset.into());
        match pointer {
            _ if loads => {}
            Value::Context | Value::Stack { .. } => {}
            Value::MapEntry { map, .. } => _ = self.found.written_maps.insert(map),
            Value::Packet => self.found.writes_packet = true,
            _ => self.assume_any_write(),
        }
        match pointer {
            Value::Context => return Value::Packet,
            Value::Stack { frame, offset: Some(offset) } => {
                let depth =
                    self.depths.entry(calls[..frame.min(calls.len())].to_vec()).or_default();
                *depth = (at(offset).clamp(-0xffff, 0).unsigned_abs() as u32).max(*depth);
                if loads {
                    return state.load(frame, at(offset), bytes);
                }
                state.store(frame, at(offset), bytes, stored);
            }
            Value::MapEntry { map, offset: Some(offset) }
                if loads || instruction.mode() == ATOMIC =>
            {
                for word in at(offset) / 4..=at(offset).saturating_add(bytes - 1) / 4 {
                    if self.word_uses.insert((map, word), !loads) == Some(loads) {
                        let name = &self.code.maps[map].name;
                        self.apply(Err(format!("both reads and adds to a word of map {name}")));
                    }
                }
            }
            _ => {}
        }
        Value::of_bytes(bytes)
    }
}
