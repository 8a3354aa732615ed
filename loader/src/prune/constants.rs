//! Follows constants through registers, and settles the branches that they decide.

use libbpf_rs::libbpf_sys::*;

use super::{Flow, Instruction};

type Known = [Option<u64>; 16];

pub fn settle(flow: &mut Flow) {
    for (at, known) in known_everywhere(flow).iter().enumerate() {
        let (Some(known), instruction) = (known, flow.code[at]) else { continue };
        if flow.is_gone[at] {
            continue;
        }
        match is_taken(instruction, known) {
            Some(true) => flow.code[at] = Instruction::GOTO,
            Some(false) => flow.remove(at),
            None => flow.code[at] = with_immediate(instruction, known).unwrap_or(instruction),
        }
    }
}

/// Before each place; `None` if it is never reached.
fn known_everywhere(flow: &Flow) -> Vec<Option<Known>> {
    let mut all = vec![None; flow.code.len()];
    let mut pending = vec![(0, Known::default())];
    while let Some((at, mut known)) = pending.pop() {
        let earlier: &mut Option<Known> = &mut all[at];
        if let Some(earlier) = earlier {
            known = std::array::from_fn(|r| known[r].filter(|_| known[r] == earlier[r]));
            if known == *earlier {
                continue;
            }
        }
        *earlier = Some(known);
        let instruction = flow.code[at];
        let mut ways = flow.ways(at);
        if !flow.is_gone[at] {
            if let Some(is_taken) = is_taken(instruction, &known) {
                ways[usize::from(!is_taken)] = None;
            }
            let value = result(&flow.code[at..], &known);
            let written = (0..known.len()).filter(|r| instruction.writes() >> r & 1 != 0);
            written.for_each(|register| known[register] = value);
        }
        pending.extend(flow.function_named(at).map(|start| (start, Known::default())));
        pending.extend(ways.into_iter().flatten().map(|next| (next, known)));
    }
    all
}

fn operands(instruction: Instruction, known: &Known) -> [Option<u64>; 2] {
    let second = if instruction.has_source() {
        known[instruction.source() as usize]
    } else {
        Some(instruction.immediate as u64)
    };
    [known[instruction.destination()], second]
        .map(|value| value.map(|value| narrowed(instruction, value)))
}

fn narrowed(instruction: Instruction, value: u64) -> u64 {
    if instruction.is_32_bit() { u64::from(value as u32) } else { value }
}

/// Of the first instruction of `code`.
fn result(code: &[Instruction], known: &Known) -> Option<u64> {
    let instruction = code[0];
    if instruction.is_wide() && instruction.source() == 0 {
        return Some(u64::from(instruction.immediate as u32) | (code[1].immediate as u64) << 32);
    }
    // An offset makes a move extend the sign.
    if !instruction.is_arithmetic() || instruction.offset != 0 {
        return None;
    }
    let [left, right] = operands(instruction, known);
    let shift = || Some(right? % if instruction.is_32_bit() { 32 } else { 64 });
    let value = match instruction.operation() {
        BPF_MOV => right?,
        BPF_AND if left == Some(0) || right == Some(0) => 0,
        BPF_AND => left? & right?,
        BPF_OR => left? | right?,
        BPF_XOR => left? ^ right?,
        BPF_ADD => left?.wrapping_add(right?),
        BPF_SUB => left?.wrapping_sub(right?),
        BPF_LSH => left? << shift()?,
        BPF_RSH => left? >> shift()?,
        _ => return None,
    };
    Some(narrowed(instruction, value))
}

fn is_taken(instruction: Instruction, known: &Known) -> Option<bool> {
    let [Some(left), Some(right)] = operands(instruction, known) else { return None };
    let signed =
        |value| if instruction.is_32_bit() { i64::from(value as i32) } else { value as i64 };
    Some(match instruction.compares().then(|| instruction.operation())? {
        BPF_JEQ => left == right,
        BPF_JGT => left > right,
        BPF_JGE => left >= right,
        BPF_JSGT => signed(left) > signed(right),
        BPF_JSGE => signed(left) >= signed(right),
        BPF_JSET => left & right != 0,
        _ => !is_taken(instruction.opposite()?, known)?,
    })
}

/// The same arithmetic without the register that holds a constant, which may then be dead.
fn with_immediate(instruction: Instruction, known: &Known) -> Option<Instruction> {
    let value = operands(instruction, known)[1].filter(|_| instruction.is_arithmetic())?;
    let limit = match instruction.operation() {
        BPF_LSH | BPF_RSH if instruction.is_32_bit() => 32,
        BPF_LSH | BPF_RSH => 64,
        BPF_MOV | BPF_AND | BPF_OR | BPF_XOR | BPF_ADD | BPF_SUB | BPF_MUL => 1 << 31,
        _ => 0,
    };
    (value < limit && instruction.offset == 0).then_some(Instruction {
        opcode: instruction.opcode & !(BPF_X as u8),
        registers: instruction.destination() as u8,
        offset: 0,
        immediate: value as i32,
    })
}
