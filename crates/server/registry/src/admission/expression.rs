//! The CEL expressions of webhooks and policies.

use coracle_api::Result;
use coracle_cel::{Activation, Bindings, Budget, CompileError, Environment, EvalError, Program};
use coracle_json::Value;
use coracle_kinds::ValueExt;

pub(super) struct Expression {
    pub(super) source: String,
    program: Result<Program, CompileError>,
}

impl Expression {
    pub(super) fn new(environment: &Environment, source: &str) -> Self {
        Self { source: source.to_owned(), program: environment.compile(source) }
    }

    /// Every failure but [`EvalError::OutOfBudget`] is this expression's own, and quotes it.
    pub(super) fn evaluate<'a>(
        &'a self,
        activation: &mut Activation<'a>,
        budget: &mut Budget,
    ) -> Result<Value, EvalError> {
        let program =
            self.program.as_ref().map_err(|error| EvalError::Failed(format!("compilation error: {error}")))?;
        activation.evaluate(program, budget).map_err(|error| match error {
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

    /// One that is false wins over another that fails, but not over running out of budget.
    pub(super) fn hold(&self, bindings: &Bindings) -> Result<bool, EvalError> {
        let mut budget = Budget::for_match_conditions();
        let mut activation = Activation::new(bindings);
        let mut verdict = Ok(true);
        for condition in &self.0 {
            match condition.evaluate(&mut activation, &mut budget) {
                Err(EvalError::OutOfBudget) => return Err(EvalError::OutOfBudget),
                Ok(Value::Bool(false)) => verdict = Ok(false),
                Err(error) if verdict == Ok(true) => verdict = Err(error),
                _ => {}
            }
        }
        verdict
    }
}
