//! Compiles the syntax tree of a pattern to the instructions of a Thompson automaton.

use super::parse::{Kind, Node, Test};

pub(super) struct Program {
    pub instructions: Vec<Instruction>,
    pub start: usize,
}

/// One instruction. Each `usize` is the index of an instruction to continue with.
pub(super) enum Instruction {
    Match,
    Test(Test, usize),
    /// Continues with both instructions, preferring the first.
    Split(usize, usize),
}

impl Program {
    pub(super) fn new(root: &Node) -> Self {
        let mut program = Self { instructions: vec![Instruction::Match], start: 0 };
        program.start = program.compile(root, 0);
        program
    }

    fn push(&mut self, instruction: Instruction) -> usize {
        self.instructions.push(instruction);
        self.instructions.len() - 1
    }

    /// Adds the instructions that match `node` and then go to `next`. Returns the first of them.
    fn compile(&mut self, node: &Node, next: usize) -> usize {
        crate::with_stack_growth(|| match &node.kind {
            Kind::Test(test) => self.push(Instruction::Test(test.clone(), next)),
            Kind::Concat(parts) => parts.iter().rev().fold(next, |next, part| self.compile(part, next)),
            Kind::Alternate(parts) => {
                let starts: Vec<usize> = parts.iter().map(|part| self.compile(part, next)).collect();
                starts
                    .into_iter()
                    .rev()
                    .reduce(|later, start| self.push(Instruction::Split(start, later)))
                    .unwrap_or(next)
            }
            Kind::Repeat { node, min, max, greedy } => self.repeat(node, *min, *max, *greedy, next),
        })
    }

    fn repeat(&mut self, node: &Node, min: u32, max: Option<u32>, greedy: bool, next: usize) -> usize {
        let again_or_on =
            |again| if greedy { Instruction::Split(again, next) } else { Instruction::Split(next, again) };
        let (required, tail) = if let Some(max) = max {
            let optional = (min..max).fold(next, |later, _| {
                let start = self.compile(node, later);
                self.push(again_or_on(start))
            });
            (min, optional)
        } else {
            let split = self.push(Instruction::Match);
            let start = self.compile(node, split);
            self.instructions[split] = again_or_on(start);
            // `x*` is compiled as `(x+)?`, which keeps the order of preference when `x` can match the empty string.
            if min == 0 { (0, self.push(again_or_on(start))) } else { (min - 1, start) }
        };
        (0..required).fold(tail, |later, _| self.compile(node, later))
    }
}
