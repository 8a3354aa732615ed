use libbpf_rs::libbpf_sys::*;
use proptest::prelude::*;

use super::{Instruction, prune};

const EXIT: Instruction = make(BPF_JMP | BPF_EXIT, 0, 0, 0);
const IF_R1_IS: u32 = BPF_JMP | BPF_JEQ;
const MOVE: u32 = BPF_ALU64 | BPF_MOV;

const fn make(opcode: u32, registers: u8, offset: i16, immediate: i32) -> Instruction {
    Instruction { opcode: opcode as u8, registers, offset, immediate }
}

fn wide(register: u8, value: u64) -> [Instruction; 2] {
    [make(BPF_LD | BPF_DW, register, 0, value as i32), make(0, 0, 0, (value >> 32) as i32)]
}

fn call(distance: i32) -> Instruction {
    make(BPF_JMP | BPF_CALL, (BPF_PSEUDO_CALL as u8) << 4, 0, distance)
}

#[test]
fn a_knob_takes_its_branch_and_the_function_behind_it_along() {
    let [one, two] = [1, 2].map(|value| make(MOVE, 0, 0, value));
    let rest = [make(IF_R1_IS, 1, 1, 0), call(2), call(3), EXIT, one, EXIT, two, EXIT];
    let with_knob = |value| prune([&wide(1, value)[..], &rest].concat());

    let off = with_knob(0);
    // A call may read the knob's register.
    assert_eq!(off.code[2..], [call(1), EXIT, two, EXIT]);
    assert_eq!((off.is_reached[6], off.is_reached[8], off.places[8]), (false, true, 4));
    assert_eq!(with_knob(1).code[2..], rest[1..]);
}

#[test]
fn a_constant_becomes_an_immediate() {
    let load = make(BPF_LDX | BPF_MEM | BPF_W, 0x10, 0, 0);
    let shift = make(BPF_ALU64 | BPF_RSH | BPF_X, 0x20, 0, 0);
    let pruned = prune([&wide(2, 7)[..], &[load, shift, EXIT]].concat());
    assert_eq!(pruned.code, [load, make(BPF_ALU64 | BPF_RSH, 0, 0, 7), EXIT]);
}

#[test]
fn a_branch_over_a_jump_becomes_its_opposite() {
    let code = vec![make(IF_R1_IS, 1, 1, 5), make(BPF_JMP, 0, 1, 0), make(MOVE, 0, 0, 1), EXIT];
    assert_eq!(prune(code.clone()).code, [make(BPF_JMP | BPF_JNE, 1, 1, 5), code[2], EXIT]);
}

#[test]
fn what_an_atomic_fetches_is_not_known() {
    let fetch = make(BPF_STX | BPF_ATOMIC | BPF_DW, 0x12, 0, BPF_FETCH as i32);
    let code = vec![make(MOVE, 1, 0, 0), fetch, make(IF_R1_IS, 1, 1, 0), make(MOVE, 0, 0, 1), EXIT];
    assert_eq!(prune(code.clone()).code, code);
}

#[test]
fn a_malformed_program_stays_as_it_is() {
    let [low, high] = wide(1, 0);
    let goto = |distance| make(BPF_JMP, 0, distance, 0);
    for code in [vec![], vec![goto(1), EXIT], vec![goto(1), low, high, EXIT], vec![low, EXIT]] {
        assert_eq!(prune(code.clone()).code, code);
    }
}

/// One of a program that only jumps forward, over so many of these.
fn any_step() -> impl Strategy<Value = Vec<Instruction>> {
    let number = prop_oneof![0..3, Just(-1), Just(i32::MIN), any::<i32>()];
    let arithmetic =
        vec![BPF_MOV, BPF_AND, BPF_OR, BPF_XOR, BPF_ADD, BPF_SUB, BPF_MUL, BPF_LSH, BPF_RSH];
    let branches = vec![
        BPF_JEQ, BPF_JNE, BPF_JGT, BPF_JGE, BPF_JLT, BPF_JLE, BPF_JSGT, BPF_JSGE, BPF_JSLT,
        BPF_JSLE, BPF_JSET,
    ];
    let operations = (prop::sample::select(arithmetic), prop::sample::select(branches));
    (0..8, operations, any::<[bool; 2]>(), [2..6u8, 2..6u8], 0..4i16, number).prop_map(
        |(kind, (arithmetic, branch), [is_narrow, has_source], [to, from], skip, number)| {
            let binary = |opcode, offset, number| match has_source {
                true => vec![make(opcode | BPF_X, from << 4 | to, offset, 0)],
                false => vec![make(opcode, to, offset, number)],
            };
            match kind {
                0 => wide(to, (number as u64).rotate_left(16 * skip as u32)).into(),
                1 => vec![make(BPF_LDX | BPF_MEM | BPF_B, 0x10 | to, skip, 0)],
                2 => vec![make(BPF_JMP, 0, skip, 0)],
                3 if is_narrow => binary(BPF_JMP32 | branch, skip, number),
                // The interpreter does not extend the sign here, as the standard demands.
                3 | 4 => binary(BPF_JMP | branch, skip, number & i32::MAX),
                _ => binary(arithmetic | if is_narrow { BPF_ALU } else { BPF_ALU64 }, 0, number),
            }
        },
    )
}

/// Returns a digest of the registers that the steps use.
fn program_of(steps: &[Vec<Instruction>]) -> Vec<Instruction> {
    let mut code = Vec::from_iter([0, 2, 3, 4, 5].map(|register| make(MOVE, register, 0, 1)));
    for (at, step) in steps.iter().enumerate() {
        let skipped = steps[at + 1..].iter().take(step[0].offset as usize).flatten().count();
        let jump = step[0].distance().and_then(|_| step[0].with_distance(skipped as isize));
        code.extend(jump.map_or(step.clone(), |jump| vec![jump]));
    }
    for register in [0x20, 0x30, 0x40] {
        code.push(make(BPF_ALU64 | BPF_MUL, 0, 0, 1_000_003));
        code.push(make(BPF_ALU64 | BPF_XOR | BPF_X, register, 0, 0));
    }
    code.push(EXIT);
    code
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(5000))]

    #[test]
    fn a_pruned_program_computes_the_same(
        steps in prop::collection::vec(any_step(), 1..30),
        input in prop::array::uniform4(0..3u8),
    ) {
        let run = |code: &[Instruction]| {
            let machine = rbpf::EbpfVmRaw::new(Some(bytemuck::cast_slice(code))).unwrap();
            machine.execute_program(&mut input.clone()).unwrap()
        };
        let code = program_of(&steps);
        prop_assert_eq!(run(&prune(code.clone()).code), run(&code));
    }
}
