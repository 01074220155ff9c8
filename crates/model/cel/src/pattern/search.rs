//! Matches a pattern with Pike's algorithm: all threads advance through the text together, in order of preference.

use std::ops::Range;

use super::compile::{Instruction, Program};
use super::parse::Test;

/// The successive matches of a pattern in a text.
pub(crate) struct Matches<'a> {
    program: &'a Program,
    text: &'a str,
    /// The byte offset at which the next search starts.
    position: usize,
    previous_end: Option<usize>,
    /// For each instruction, the last round in which a thread reached it. There is a round for each character read.
    visited: Vec<u32>,
    round: u32,
    pending: Vec<usize>,
    steps: u64,
    max_steps: u64,
}

/// One candidate match: its next instruction, and the offset at which it started.
#[derive(Clone, Copy)]
struct Thread {
    instruction: usize,
    start: usize,
}

impl<'a> Matches<'a> {
    pub(super) fn new(program: &'a Program, text: &'a str, max_steps: u64) -> Self {
        let visited = vec![0; program.instructions.len()];
        let steps = visited.len() as u64 / 64;
        Self {
            program,
            text,
            position: 0,
            previous_end: None,
            visited,
            round: 0,
            pending: Vec::new(),
            steps,
            max_steps,
        }
    }

    /// Returns the work done so far. If that exceeds the maximum, the search gave up and its result is meaningless.
    pub(crate) fn steps(&self) -> u64 {
        self.steps
    }

    /// Returns whether there is a match, which is faster than finding where it ends.
    pub(crate) fn has_match(&mut self) -> bool {
        self.search(true).is_some()
    }

    fn search(&mut self, stop_at_any: bool) -> Option<Range<usize>> {
        let program = self.program;
        let is_anchored = matches!(program.instructions[program.start], Instruction::Test(Test::TextStart, _));
        let mut position = self.position;
        let mut before = self.text.get(..position)?.chars().next_back();
        let mut threads = Vec::new();
        let mut advanced = Vec::new();
        let mut found = None;
        loop {
            if found.is_none() && (position == 0 || !is_anchored) {
                threads.push(Thread { instruction: program.start, start: position });
            }
            if threads.is_empty() || self.steps > self.max_steps {
                return found;
            }
            let character = self.text[position..].chars().next();
            self.round = self.round.wrapping_add(1);
            // A thread that matches discards all less preferred threads.
            if let Some(matched) = threads.drain(..).find(|thread| self.run(*thread, before, character, &mut advanced))
            {
                found = Some(matched.start..position);
            }
            let Some(character) = character.filter(|_| !stop_at_any || found.is_none()) else { return found };
            std::mem::swap(&mut threads, &mut advanced);
            position += character.len_utf8();
            before = Some(character);
        }
    }

    /// Runs a thread up to `character`, and adds its branches that consume the character to `advanced`. Returns whether
    /// a branch matched without consuming it.
    fn run(
        &mut self,
        thread: Thread,
        before: Option<char>,
        character: Option<char>,
        advanced: &mut Vec<Thread>,
    ) -> bool {
        self.pending.clear();
        self.pending.push(thread.instruction);
        while let Some(index) = self.pending.pop() {
            if std::mem::replace(&mut self.visited[index], self.round) == self.round {
                continue;
            }
            self.steps += 1;
            match &self.program.instructions[index] {
                Instruction::Match => return true,
                Instruction::Split(first, second) => self.pending.extend([*second, *first]),
                Instruction::Test(test, _) if !passes(test, before, character) => {}
                Instruction::Test(Test::CodePoint(_) | Test::Class(_), next) => {
                    advanced.push(Thread { instruction: *next, ..thread });
                }
                Instruction::Test(_, next) => self.pending.push(*next),
            }
        }
        false
    }
}

fn passes(test: &Test, before: Option<char>, after: Option<char>) -> bool {
    let is_word = |side: Option<char>| side.is_some_and(|c| c.is_ascii_alphanumeric() || c == '_');
    match test {
        Test::CodePoint(code) => after.map(u32::from) == Some(*code),
        Test::Class(class) => after.is_some_and(|character| class.contains(character)),
        Test::TextStart => before.is_none(),
        Test::TextEnd => after.is_none(),
        Test::LineStart => matches!(before, None | Some('\n')),
        Test::LineEnd => matches!(after, None | Some('\n')),
        Test::WordBoundary(wanted) => (is_word(before) != is_word(after)) == *wanted,
    }
}

impl<'a> Iterator for Matches<'a> {
    type Item = &'a str;

    /// As in Go, an empty match directly after another match is skipped.
    fn next(&mut self) -> Option<&'a str> {
        loop {
            let found = self.search(false)?;
            let width = self.text[found.end..].chars().next().map_or(1, char::len_utf8);
            self.position = if found.is_empty() { found.end + width } else { found.end };
            if self.previous_end.replace(found.end) != Some(found.start) || !found.is_empty() {
                return Some(&self.text[found]);
            }
        }
    }
}
