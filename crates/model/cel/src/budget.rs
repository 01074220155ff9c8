//! The bounds on what an evaluation may do.
//!
//! Cost is counted exactly as Kubernetes counts it. But Kubernetes prices some long operations at next to nothing, such
//! as comparing nested lists, and relies on the request's timeout. So work and memory are counted apart from cost.

const MAX_EXPRESSION_COST: u64 = 1_000_000;
/// A step is about one value visited, one instruction of a pattern, or 32 bytes of text read.
const MAX_STEPS: u64 = 1_000_000_000;
const MAX_BYTES: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    #[error("{0}")]
    Failed(String),
    /// One evaluation cost more than any may.
    #[error("operation cancelled: actual cost limit exceeded")]
    TooCostly,
    /// The evaluations that share a budget have used it up.
    #[error("validation failed due to running out of cost budget, no further validation rules will be run")]
    OutOfBudget,
    #[error("operation cancelled: the evaluation takes too much {0}")]
    Runaway(&'static str),
}

pub(crate) type Outcome<T> = Result<T, EvalError>;

pub(crate) fn fail<T>(problem: impl ToString) -> Outcome<T> {
    Err(EvalError::Failed(problem.to_string()))
}

/// What several evaluations may cost together, in Kubernetes' units.
#[derive(Debug)]
pub struct Budget {
    remaining: u64,
    /// Of the expression that is being evaluated.
    pub(crate) cost: u64,
    pub(crate) steps_left: u64,
    /// The bytes of the values that the expression has built and may still hold.
    pub(crate) allocated: u64,
    /// The bytes that cached `variables` hold.
    pub(crate) retained: u64,
}

impl Budget {
    /// For all the rules of one object, or all the validations of one policy binding.
    pub fn for_validation() -> Self {
        Self::of(10_000_000)
    }

    pub fn for_match_conditions() -> Self {
        Self::of(2_500_000)
    }

    fn of(remaining: u64) -> Self {
        Self { remaining, cost: 0, steps_left: MAX_STEPS, allocated: 0, retained: 0 }
    }

    pub fn remaining(&self) -> u64 {
        self.remaining
    }

    /// Takes the cost of an expression that has ended, well or not, out of the budget.
    pub(crate) fn deduct(&mut self, cost: u64) -> Outcome<()> {
        self.remaining = self.remaining.checked_sub(cost).ok_or(EvalError::OutOfBudget)?;
        Ok(())
    }

    pub(crate) fn spend(&mut self, cost: u64) -> Outcome<()> {
        self.cost = self.cost.saturating_add(cost);
        if self.cost > MAX_EXPRESSION_COST { Err(EvalError::TooCostly) } else { Ok(()) }
    }

    pub(crate) fn step(&mut self, count: usize) -> Outcome<()> {
        self.steps_left = self.steps_left.checked_sub(count as u64).ok_or(EvalError::Runaway("time"))?;
        Ok(())
    }

    /// For reading text.
    pub(crate) fn scan(&mut self, bytes: usize) -> Outcome<()> {
        self.step(1 + bytes / 32)
    }

    /// For taking text apart, which is much slower than reading it.
    pub(crate) fn parse(&mut self, bytes: usize) -> Outcome<()> {
        self.step(bytes / 2)
    }

    /// Fails before a value of this size is built, if there is no room for it.
    pub(crate) fn check_room(&self, bytes: usize) -> Outcome<()> {
        let total = self.allocated.saturating_add(self.retained).saturating_add(bytes as u64);
        if total > MAX_BYTES { Err(EvalError::Runaway("memory")) } else { Ok(()) }
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> Outcome<()> {
        self.check_room(bytes)?;
        self.allocated += bytes as u64;
        self.scan(bytes)
    }
}
