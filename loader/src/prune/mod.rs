//! Takes out of a program what its knobs have made dead.
//!
//! The verifier removes unreachable code too, but its time grows with all that it is given, and it
//! leaves behind the instructions that loaded the knobs or fed the dead code.

mod constants;
mod instruction;
#[cfg(test)]
mod tests;

pub use self::instruction::Instruction;
use self::instruction::Registers;

/// Each round can leave a little for the next.
const ROUNDS: usize = 2;
/// So many jumps in a row are taken for a loop.
const LONGEST_CHAIN: usize = 16;

pub struct Pruned {
    pub code: Vec<Instruction>,
    /// For each former place, the new one of that instruction or of the next that is left.
    pub places: Vec<usize>,
    /// By former place.
    pub is_reached: Vec<bool>,
}

/// `code` is a whole program, with its calls resolved. One that is malformed stays as it is, for the
/// verifier to explain.
pub fn prune(code: Vec<Instruction>) -> Pruned {
    let pruned = Flow::of(&code).and_then(|mut flow| {
        constants::settle(&mut flow);
        for _ in 0..ROUNDS {
            flow.remove_unreached();
            flow.remove_unused();
            flow.shorten_jumps();
        }
        flow.lay_out()
    });
    pruned.unwrap_or_else(|| Pruned {
        places: (0..code.len()).collect(),
        is_reached: vec![true; code.len()],
        code,
    })
}

/// Instructions keep their places until the end. One that is gone leads to the next.
struct Flow {
    code: Vec<Instruction>,
    targets: Vec<Option<usize>>,
    is_gone: Vec<bool>,
}

impl Flow {
    fn of(code: &[Instruction]) -> Option<Self> {
        let is_second_half = |at: usize| at > 0 && code[at - 1].is_wide();
        let target = |(at, instruction): (usize, &Instruction)| match instruction.distance() {
            _ if instruction.is_goto() && instruction.has_source() => None,
            Some(distance) => (at + 1)
                .checked_add_signed(distance)
                .filter(|&to| to < code.len() && !is_second_half(to))
                .map(Some),
            None => Some(None),
        };
        code.last().filter(|last| last.is_exit() || last.is_goto())?;
        Some(Self {
            code: code.to_vec(),
            targets: code.iter().enumerate().map(target).collect::<Option<_>>()?,
            is_gone: (0..code.len()).map(is_second_half).collect(),
        })
        .filter(|flow| flow.is_gone.last() == Some(&false))
    }

    fn remove(&mut self, at: usize) {
        (self.is_gone[at], self.targets[at]) = (true, None);
    }

    fn function_named(&self, at: usize) -> Option<usize> {
        self.targets[at].filter(|_| self.code[at].names_function())
    }

    /// Within its function: straight on, and by a jump.
    fn ways(&self, at: usize) -> [Option<usize>; 2] {
        let instruction = self.code[at];
        let goes_on = self.is_gone[at] || !(instruction.is_exit() || instruction.is_goto());
        [goes_on.then_some(at + 1), self.targets[at].filter(|_| !instruction.names_function())]
    }

    fn next_left(&self, from: usize) -> usize {
        (from..self.code.len()).find(|&at| !self.is_gone[at]).unwrap_or(self.code.len())
    }

    /// Returns which places are reached.
    fn remove_unreached(&mut self) -> Vec<bool> {
        let (mut is_reached, mut pending) = (vec![false; self.code.len()], vec![0]);
        while let Some(at) = pending.pop() {
            if !std::mem::replace(&mut is_reached[at], true) {
                pending.extend([self.ways(at)[0], self.targets[at]].into_iter().flatten());
            }
        }
        (0..self.code.len()).filter(|&at| !is_reached[at]).for_each(|at| self.remove(at));
        is_reached
    }

    /// Removes what only computes a value that nothing needs.
    fn remove_unused(&mut self) {
        let mut needed: Vec<Registers> = vec![0; self.code.len() + 1];
        let after = |needed: &[Registers], at| {
            self.ways(at).into_iter().flatten().fold(0, |all, next| all | needed[next])
        };
        let is_idle = |at: usize, after: Registers| {
            self.is_gone[at] || (self.code[at].is_pure() && self.code[at].writes() & after == 0)
        };
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for (at, instruction) in self.code.iter().enumerate().rev() {
                let mut before = after(&needed, at);
                if !is_idle(at, before) {
                    before = before & !instruction.writes() | instruction.reads();
                }
                has_changed |= std::mem::replace(&mut needed[at], before) != before;
            }
        }
        let idle =
            Vec::from_iter((0..self.code.len()).filter(|&at| is_idle(at, after(&needed, at))));
        idle.into_iter().for_each(|at| self.remove(at));
    }

    /// Where the jumps from `at` on end.
    fn landing(&self, at: usize) -> usize {
        let onward = |&at: &usize| {
            self.targets[at].filter(|_| self.code[at].is_goto()).map(|to| self.next_left(to))
        };
        let chain = std::iter::successors(Some(self.next_left(at)), onward);
        chain.take(LONGEST_CHAIN).last().unwrap_or(at)
    }

    fn shorten_jumps(&mut self) {
        let mut is_target = vec![false; self.code.len()];
        for at in 0..self.code.len() {
            if let [_, Some(to)] = self.ways(at) {
                let to = self.landing(to);
                (self.targets[at], is_target[to]) = (Some(to), true);
            }
        }
        self.remove_unreached();
        for at in (0..self.code.len()).rev() {
            let [_, Some(to)] = self.ways(at) else { continue };
            let (to, next) = (self.next_left(to), self.next_left(at + 1));
            if to == next {
                self.remove(at);
                is_target[next] |= is_target[at];
            } else if let Some(opposite) = self.code[at].opposite()
                && self.code[next].is_goto()
                && !is_target[next]
                && self.next_left(next + 1) == to
            {
                (self.code[at], self.targets[at]) = (opposite, self.targets[next]);
                self.remove(next);
            }
        }
    }

    /// `None` if a jump has become too long.
    fn lay_out(mut self) -> Option<Pruned> {
        let is_reached = self.remove_unreached();
        let (mut code, mut places) = (Vec::new(), Vec::new());
        for (at, instruction) in self.code.iter().enumerate() {
            places.push(code.len());
            if !self.is_gone[at] {
                code.extend(&self.code[at..=at + usize::from(instruction.is_wide())]);
            }
        }
        for (target, &place) in self.targets.iter().zip(&places) {
            if let Some(&to) = target.as_ref() {
                let instruction: &mut Instruction = &mut code[place];
                *instruction =
                    instruction.with_distance(places[to] as isize - place as isize - 1)?;
            }
        }
        Some(Pruned { code, places, is_reached })
    }
}
