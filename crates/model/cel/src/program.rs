//! Declaring variables, compiling, and evaluating.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use coracle_json::{Value as Json, json};

use crate::check::check;
use crate::library::{Authorize, REQUEST_RESOURCE};
use crate::syntax::{Fault, Node, parse};
use crate::types::Type;
use crate::{Activation, Budget, EvalError, Shape};

/// Why an expression was refused, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("ERROR: <input>:{line}:{column}: {problem}")]
pub struct CompileError {
    line: usize,
    column: usize,
    problem: String,
}

#[derive(Clone)]
pub(crate) struct Variable {
    pub of: Type,
    pub shape: Option<Arc<Shape>>,
}

/// The variables that expressions may use.
#[derive(Clone, Default)]
pub struct Environment {
    pub(crate) variables: BTreeMap<&'static str, Variable>,
    /// The fields of `variables`.
    pub(crate) composed: BTreeMap<String, Type>,
}

impl Environment {
    /// Declares `object`, `oldObject`, `request` (an AdmissionRequest) and `namespaceObject`.
    pub fn admission() -> Self {
        let declared = Self::default().untyped("object").untyped("oldObject");
        let typed = [("request", &REQUEST), ("namespaceObject", &NAMESPACE)];
        typed.into_iter().fold(declared, |declared, (name, shape)| {
            declared.declare(name, shape.as_ref().map_or(Type::Dyn, Shape::static_type), None)
        })
    }

    /// Declares a variable that holds any JSON, such as `params`.
    pub fn untyped(self, name: &'static str) -> Self {
        self.declare(name, Type::Dyn, None)
    }

    pub fn typed(self, name: &'static str, shape: &Arc<Shape>) -> Self {
        self.declare(name, shape.static_type(), Some(shape))
    }

    /// Declares an optional, which is empty unless the variable is bound.
    pub fn optional(self, name: &'static str, shape: &Arc<Shape>) -> Self {
        self.declare(name, shape.static_type().optional(), Some(shape))
    }

    /// Declares `authorizer` and `authorizer.requestResource`: see [`Bindings::authorizer`].
    pub fn with_authorizer(self) -> Self {
        let declared = self.declare("authorizer", Type::Simple("Authorizer"), None);
        declared.declare(REQUEST_RESOURCE, Type::Simple("ResourceCheck"), None)
    }

    /// Declares `variables.NAME` as the result of a program, or untyped if its expression did not compile:
    /// see [`Bindings::variables`].
    pub fn compose(&mut self, name: &str, program: Option<&Program>) {
        self.composed.insert(name.to_owned(), program.map_or(Type::Dyn, |program| program.result.of_variable()));
    }

    fn declare(mut self, name: &'static str, of: Type, shape: Option<&Arc<Shape>>) -> Self {
        self.variables.insert(name, Variable { of, shape: shape.cloned() });
        self
    }

    pub fn compile(&self, source: &str) -> Result<Program, CompileError> {
        parse(source).and_then(|root| check(self, root)).map_err(|Fault { at, problem }| {
            let before = source.get(..at).unwrap_or_default();
            let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
            CompileError { line: before.matches('\n').count() + 1, column, problem }
        })
    }
}

/// A checked expression.
pub struct Program {
    pub(crate) root: Node,
    pub(crate) result: Type,
    pub(crate) cost: u64,
    pub(crate) used: BTreeMap<&'static str, Variable>,
}

impl Program {
    /// The type of its result: `bool`, `string`, `null`, `list(int)`, or `dyn` if only evaluation can tell.
    /// Kubernetes refuses `dyn` where it wants a `bool` or a `string`.
    pub fn result_type(&self) -> String {
        self.result.to_string()
    }

    /// Kubernetes' estimate of the most that one evaluation can cost, given the sizes that the variables' schemas allow.
    pub fn estimated_cost(&self) -> u64 {
        self.cost
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.used.contains_key(variable)
    }

    pub fn evaluate(&self, bindings: &Bindings, budget: &mut Budget) -> Result<Json, EvalError> {
        Activation::new(bindings).evaluate(self, budget)
    }
}

/// The values of variables. One that is declared and not bound is null, or an error if it has a schema.
#[derive(Clone, Default)]
pub struct Bindings<'a> {
    values: Vec<(&'static str, &'a Json)>,
    pub(crate) composed: &'a [(String, Program)],
    pub(crate) authorize: Option<Authorize<'a>>,
    pub(crate) unwraps_optionals: bool,
}

impl<'a> Bindings<'a> {
    pub fn with(mut self, name: &'static str, value: &'a Json) -> Self {
        self.values.push((name, value));
        self
    }

    /// Gives the fields of `variables`. Each is evaluated when an expression first needs it.
    pub fn variables(self, composed: &'a [(String, Program)]) -> Self {
        Self { composed, ..self }
    }

    /// Answers the checks that expressions make. `authorizer.requestResource` is read from `request`.
    pub fn authorizer(self, authorize: Authorize<'a>) -> Self {
        Self { authorize: Some(authorize), ..self }
    }

    /// Makes every check of `authorizer` fail.
    pub fn without_authorizer(self) -> Self {
        Self { authorize: None, ..self }
    }

    /// Gives a variable that was declared optional its bare value, as Kubernetes does in a `messageExpression`.
    pub fn unwrapping_optionals(self) -> Self {
        Self { unwraps_optionals: true, ..self }
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a Json> {
        self.values.iter().rev().find(|(each, _)| *each == name).map(|(_, value)| *value)
    }
}

/// The schema of an object with these string fields and those others.
fn record(strings: &str, mut others: Json) -> Json {
    strings.split_whitespace().for_each(|name| others[name] = json!({"type": "string"}));
    json!({"type": "object", "properties": others})
}

static REQUEST: LazyLock<Option<Arc<Shape>>> = LazyLock::new(|| {
    let (kind, resource) = (record("group version kind", json!({})), record("group version resource", json!({})));
    let strings = json!({"type": "array", "items": {"type": "string"}});
    let user = json!({"groups": strings, "extra": {"type": "object", "additionalProperties": strings}});
    let others = json!({
        "kind": kind, "resource": resource, "requestKind": kind, "requestResource": resource,
        "userInfo": record("username uid", user), "dryRun": {"type": "boolean"},
        "options": {"x-kubernetes-int-or-string": true},
    });
    Shape::of(&record("subResource requestSubResource name namespace operation", others), false)
});

static NAMESPACE: LazyLock<Option<Arc<Shape>>> = LazyLock::new(|| {
    let (whole, time) = (json!({"type": "integer"}), json!({"type": "string", "format": "date-time"}));
    let strings = json!({"type": "array", "items": {"type": "string"}});
    let labels = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let metadata = json!({
        "labels": labels, "annotations": labels, "finalizers": strings, "generation": whole,
        "deletionGracePeriodSeconds": whole, "creationTimestamp": time, "deletionTimestamp": time,
    });
    let condition = record("status type message reason", json!({"lastTransitionTime": time}));
    let parts = json!({
        "metadata": record("name generateName namespace UID resourceVersion", metadata),
        "spec": record("", json!({"finalizers": strings})),
        "status": record("phase", json!({"conditions": {"type": "array", "items": condition}})),
    });
    Shape::of(&record("", parts), false)
});
