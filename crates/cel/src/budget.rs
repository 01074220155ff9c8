//! The bound on what an evaluation may do.

/// Work that Kubernetes does not price, such as one element of a deep comparison, is counted in these.
const STEPS_PER_UNIT: u64 = 10;
const EXPRESSION_UNITS: u64 = 1_000_000;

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
}

pub(crate) type Outcome<T> = Result<T, EvalError>;

pub(crate) fn fail<T>(problem: impl ToString) -> Outcome<T> {
    Err(EvalError::Failed(problem.to_string()))
}

/// What several evaluations may cost together, in Kubernetes' units.
#[derive(Debug)]
pub struct Budget {
    steps: u64,
    expression_steps: u64,
}

impl Budget {
    /// For all the rules of one object, or all the validations of one policy binding.
    pub fn for_validation() -> Self {
        Self::of(10_000_000)
    }

    pub fn for_match_conditions() -> Self {
        Self::of(2_500_000)
    }

    fn of(units: u64) -> Self {
        Self { steps: units * STEPS_PER_UNIT, expression_steps: 0 }
    }

    pub(crate) fn begin_expression(&mut self) {
        self.expression_steps = EXPRESSION_UNITS * STEPS_PER_UNIT;
    }

    pub(crate) fn spend(&mut self, units: u64) -> Outcome<()> {
        self.step(usize::try_from(units.saturating_mul(STEPS_PER_UNIT)).unwrap_or(usize::MAX))
    }

    pub(crate) fn step(&mut self, count: usize) -> Outcome<()> {
        let count = count as u64;
        self.expression_steps = self.expression_steps.checked_sub(count).ok_or(EvalError::TooCostly)?;
        self.steps = self.steps.checked_sub(count).ok_or(EvalError::OutOfBudget)?;
        Ok(())
    }

    /// For reading or copying text.
    pub(crate) fn scan(&mut self, bytes: usize) -> Outcome<()> {
        self.step(1 + bytes / 32)
    }
}
