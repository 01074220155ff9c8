//! The error of an expression that does not compile.

/// The reason that an expression does not compile, with its position.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("ERROR: <input>:{line}:{column}: {problem}")]
pub struct CompileError {
    line: usize,
    column: usize,
    problem: String,
}

impl CompileError {
    /// Describes a problem at the byte offset `at` of `source`.
    pub(crate) fn new(source: &str, at: usize, problem: String) -> Self {
        let before = source.get(..at).unwrap_or_default();
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        Self { line: before.matches('\n').count() + 1, column, problem }
    }

    /// Returns the error, followed by the line of `source` that it is on and a mark under its column.
    pub fn with_excerpt(&self, source: &str) -> String {
        let line = source.lines().nth(self.line - 1).unwrap_or_default();
        format!("{self}\n | {line}\n | {}^", ".".repeat(self.column - 1))
    }
}
