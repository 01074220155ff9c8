//! The inputs of the interpreter: a compiled expression, and the values of its variables.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::Profile;
use coracle_json::Value as Json;

use super::Activation;
use crate::library::Authorize;
use crate::syntax::Node;
use crate::types::Type;
use crate::{Budget, CompileError, EvalError, Shape};

/// The declaration of a variable.
#[derive(Clone)]
pub(crate) struct Variable {
    pub ty: Type,
    pub shape: Option<Arc<Shape>>,
}

/// A name in an expression that only some profiles declare.
pub(crate) struct Requirement {
    pub is_met: fn(Profile) -> bool,
    /// The error in the other profiles.
    pub error: CompileError,
}

/// A type-checked expression that is ready to evaluate.
pub struct Program {
    pub(crate) root: Node,
    pub(crate) result: Type,
    pub(crate) cost: u64,
    pub(crate) used: BTreeMap<&'static str, Variable>,
    pub(crate) requirements: Vec<Requirement>,
}

impl Program {
    /// Fails if the expression uses something that a new expression may not use in this profile.
    pub fn check_available(&self, profile: Profile) -> Result<(), CompileError> {
        let unmet = self.requirements.iter().find(|requirement| !(requirement.is_met)(profile));
        unmet.map_or(Ok(()), |requirement| Err(requirement.error.clone()))
    }

    /// Returns the type of the result, such as `bool`, `string`, `null` or `list(int)`, or `dyn` if it is known only at
    /// run time. Kubernetes rejects `dyn` where it expects a `bool` or a `string`. A device's attribute has the type
    /// `any`.
    pub fn result_type(&self) -> String {
        self.result.to_string()
    }

    /// Returns Kubernetes' estimate of the maximum cost of one evaluation, given the sizes that the variables' schemas
    /// allow.
    pub fn estimated_cost(&self) -> u64 {
        self.cost
    }

    /// Returns whether the expression reads the variable.
    pub fn uses(&self, variable: &str) -> bool {
        self.used.contains_key(variable)
    }

    /// Evaluates the expression in a new [`Activation`], and deducts its cost from `budget`.
    pub fn evaluate(&self, bindings: &Bindings, budget: &mut Budget) -> Result<Json, EvalError> {
        Activation::new(bindings).evaluate(self, budget)
    }
}

/// The values of the variables. Reading a declared variable that is not bound gives null, or an error if it has a
/// schema.
#[derive(Clone, Default)]
pub struct Bindings<'a> {
    values: Vec<(&'static str, &'a Json)>,
    pub(crate) composed: &'a [(String, Program)],
    pub(crate) authorize: Option<Authorize<'a>>,
    pub(crate) unwraps_optionals: bool,
}

impl<'a> Bindings<'a> {
    /// Binds a variable to a value.
    pub fn with(mut self, name: &'static str, value: &'a Json) -> Self {
        self.values.push((name, value));
        self
    }

    /// Binds the fields of `variables`. Each is evaluated when an expression first needs it.
    pub fn variables(self, composed: &'a [(String, Program)]) -> Self {
        Self { composed, ..self }
    }

    /// Sets the function that answers authorization checks. `authorizer.requestResource` is read from the variable
    /// `request`.
    pub fn authorizer(self, authorize: Authorize<'a>) -> Self {
        Self { authorize: Some(authorize), ..self }
    }

    /// Makes every check of `authorizer` fail.
    pub fn without_authorizer(self) -> Self {
        Self { authorize: None, ..self }
    }

    /// Makes variables that were declared optional read as their plain values, as Kubernetes does in a
    /// `messageExpression`.
    pub fn unwrapping_optionals(self) -> Self {
        Self { unwraps_optionals: true, ..self }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a Json> {
        self.values.iter().rev().find(|(bound, _)| *bound == name).map(|(_, value)| *value)
    }
}
