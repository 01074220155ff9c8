//! The CEL expressions of webhooks and policies.

use coracle_api::Result;
use coracle_cel::{Activation, Bindings, Budget, CompileError, Environment, EvalError, Program};
use coracle_json::Value;
use coracle_kinds::ValueExt;

/// A compiled expression with its source. A compilation error is reported when the expression is evaluated.
pub(super) struct Expression {
    pub(super) source: String,
    program: Result<Program, CompileError>,
}

impl Expression {
    pub(super) fn new(environment: &Environment, source: &str) -> Self {
        Self { source: source.to_owned(), program: environment.compile(source) }
    }

    /// Evaluates the expression. A runtime error quotes the source, except for [`EvalError::OutOfBudget`], which all
    /// the expressions that share the budget have caused together.
    pub(super) fn evaluate<'a>(
        &'a self,
        activation: &mut Activation<'a>,
        budget: &mut Budget,
    ) -> Result<Value, EvalError> {
        let program =
            self.program.as_ref().map_err(|error| EvalError::Failed(format!("compilation error: {error}")))?;
        activation.evaluate(program, budget).map_err(|error| match error {
            EvalError::OutOfBudget | EvalError::Internal(_) => error,
            _ => EvalError::Failed(format!("expression '{}' resulted in error: {error}", self.source)),
        })
    }
}

/// The `matchConditions` and `variables` of a policy of either kind.
pub(super) struct Composition {
    pub(super) conditions: MatchConditions,
    pub(super) variables: Vec<(String, Program)>,
}

impl Composition {
    /// Also returns the environment of the policy's other expressions.
    pub(super) fn compile(spec: &Value) -> (Self, Environment) {
        let mut environment = Environment::admission().with_authorizer();
        if spec.has("paramKind") {
            environment = environment.untyped("params");
        }
        let conditions = MatchConditions::compile(spec, &environment);
        let mut variables = Vec::new();
        for variable in spec.list("variables") {
            let name = variable.text("name");
            let program = environment.compile(variable.text("expression")).ok();
            environment.compose(name, program.as_ref());
            variables.extend(program.map(|program| (name.to_owned(), program)));
        }
        (Self { conditions, variables }, environment)
    }
}

/// A list of `matchConditions`.
pub(super) struct MatchConditions(Vec<Expression>);

impl MatchConditions {
    pub(super) fn compile(owner: &Value, environment: &Environment) -> Self {
        Self(
            owner
                .list("matchConditions")
                .iter()
                .map(|each| Expression::new(environment, each.text("expression")))
                .collect(),
        )
    }

    /// Returns whether all conditions are true. A false condition takes precedence over an error in another one, unless
    /// that error is an exhausted cost budget.
    pub(super) fn evaluate(&self, bindings: &Bindings) -> Result<bool, EvalError> {
        let mut budget = Budget::for_match_conditions();
        let mut activation = Activation::new(bindings);
        let mut result = Ok(true);
        for condition in &self.0 {
            match condition.evaluate(&mut activation, &mut budget) {
                Err(EvalError::OutOfBudget) => return Err(EvalError::OutOfBudget),
                Ok(Value::Bool(false)) => result = Ok(false),
                Err(error) if result == Ok(true) => result = Err(error),
                _ => {}
            }
        }
        result
    }
}
