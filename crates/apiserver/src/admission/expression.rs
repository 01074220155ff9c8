//! The CEL expressions of webhooks and policies.

use coracle_cel::{Bindings, Budget, CompileError, Environment, EvalError, Program};
use coracle_json::Value;
use coracle_kinds::Json;

pub(super) struct Expression {
    pub(super) source: String,
    program: Result<Program, CompileError>,
}

impl Expression {
    pub(super) fn new(environment: &Environment, source: &str) -> Self {
        Self { source: source.to_owned(), program: environment.compile(source) }
    }

    /// Every failure but [`EvalError::OutOfBudget`] is this expression's own, and quotes it.
    pub(super) fn evaluate(&self, bindings: &Bindings, budget: &mut Budget) -> Result<Value, EvalError> {
        let program =
            self.program.as_ref().map_err(|error| EvalError::Failed(format!("compilation error: {error}")))?;
        program.evaluate(bindings, budget).map_err(|error| match error {
            EvalError::OutOfBudget => error,
            _ => EvalError::Failed(format!("expression '{}' resulted in error: {error}", self.source)),
        })
    }
}

/// A list of `matchConditions`.
pub(super) struct Conditions(Vec<Expression>);

impl Conditions {
    pub(super) fn of(owner: &Value, environment: &Environment) -> Self {
        Self(
            owner
                .list("matchConditions")
                .iter()
                .map(|each| Expression::new(environment, each.text("expression")))
                .collect(),
        )
    }

    /// One that is false wins over another that fails.
    pub(super) fn hold(&self, bindings: &Bindings) -> Result<bool, EvalError> {
        let (mut budget, mut verdict) = (Budget::for_match_conditions(), Ok(true));
        for condition in &self.0 {
            match condition.evaluate(bindings, &mut budget) {
                Ok(Value::Bool(false)) => return Ok(false),
                Ok(_) => {}
                Err(error) => verdict = verdict.and(Err(error)),
            }
        }
        verdict
    }
}
