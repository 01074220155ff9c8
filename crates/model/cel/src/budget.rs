//! The limits on an evaluation.
//!
//! Cost is counted exactly as Kubernetes counts it. But Kubernetes charges almost nothing for some slow operations,
//! such as comparing nested lists, and relies on the request's timeout to stop them. So this module also limits work
//! and memory, separately from cost.

use std::fmt::Display;

/// The cost limit of a single expression, as in Kubernetes.
const MAX_EXPRESSION_COST: u64 = 1_000_000;
/// The limit on work. A step is about one value visited, one regular expression instruction, or 32 bytes of text read.
const MAX_STEPS: u64 = 1_000_000_000;
const MAX_BYTES: u64 = 256 << 20;

/// The reason that an evaluation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    /// The expression itself failed, for example on a missing key or an overflow.
    #[error("{0}")]
    Failed(String),
    /// One expression exceeded the cost limit for a single evaluation.
    #[error("operation cancelled: actual cost limit exceeded")]
    TooCostly,
    /// The evaluations that share a [`Budget`] have used it up.
    #[error("validation failed due to running out of cost budget, no further validation rules will be run")]
    OutOfBudget,
    /// The evaluation exceeded the limit on `time` or `memory`.
    #[error("operation cancelled: the evaluation takes too much {0}")]
    LimitExceeded(&'static str),
    /// The result is one with which Kubernetes fails the whole request, whatever the failure policy.
    #[error("{0}")]
    Internal(&'static str),
}

pub(crate) type EvalResult<T> = Result<T, EvalError>;

pub(crate) fn fail<T>(problem: impl Display) -> EvalResult<T> {
    Err(failure(&problem))
}

/// The part of [`fail`] that is not generic. It has many callers, so it stays out of line.
#[cold]
#[inline(never)]
fn failure(problem: &dyn Display) -> EvalError {
    EvalError::Failed(problem.to_string())
}

/// The cost that several evaluations may have in total, in Kubernetes' cost units.
#[derive(Debug)]
pub struct Budget {
    remaining: u64,
    /// The cost so far of the expression that is being evaluated.
    pub(crate) cost: u64,
    pub(crate) steps_left: u64,
    /// The bytes of the values that the expression has built and may still hold.
    pub(crate) allocated: u64,
    /// The bytes that cached `variables` hold.
    pub(crate) retained: u64,
}

impl Budget {
    /// Returns the budget for all the rules of one object, or for all the validations of one policy binding.
    pub fn for_validation() -> Self {
        Self::of(10_000_000)
    }

    /// Returns the budget for the match conditions of one webhook or policy.
    pub fn for_match_conditions() -> Self {
        Self::of(2_500_000)
    }

    fn of(remaining: u64) -> Self {
        Self { remaining, cost: 0, steps_left: MAX_STEPS, allocated: 0, retained: 0 }
    }

    /// Returns the cost that has not been spent.
    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// Subtracts the cost of a finished expression from the budget, whether or not it succeeded.
    pub(crate) fn deduct(&mut self, cost: u64) -> EvalResult<()> {
        self.remaining = self.remaining.checked_sub(cost).ok_or(EvalError::OutOfBudget)?;
        Ok(())
    }

    pub(crate) fn spend(&mut self, cost: u64) -> EvalResult<()> {
        self.cost = self.cost.saturating_add(cost);
        if self.cost > MAX_EXPRESSION_COST { Err(EvalError::TooCostly) } else { Ok(()) }
    }

    pub(crate) fn step(&mut self, count: usize) -> EvalResult<()> {
        self.steps_left = self.steps_left.checked_sub(count as u64).ok_or(EvalError::LimitExceeded("time"))?;
        Ok(())
    }

    /// Counts the work of reading this many bytes of text.
    pub(crate) fn scan(&mut self, bytes: usize) -> EvalResult<()> {
        self.step(1 + bytes / 32)
    }

    /// Counts the work of parsing this many bytes, which is much slower than reading them.
    pub(crate) fn parse(&mut self, bytes: usize) -> EvalResult<()> {
        self.step(bytes / 2)
    }

    /// Fails if a value of this size would exceed the memory limit. Call it before building the value.
    pub(crate) fn check_room(&self, bytes: usize) -> EvalResult<()> {
        let total = self.allocated.saturating_add(self.retained).saturating_add(bytes as u64);
        if total > MAX_BYTES { Err(EvalError::LimitExceeded("memory")) } else { Ok(()) }
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> EvalResult<()> {
        self.check_room(bytes)?;
        self.allocated += bytes as u64;
        self.scan(bytes)
    }
}
