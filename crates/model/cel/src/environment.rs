//! Declares the variables that expressions may use, and compiles expressions against them.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use coracle_api::Profile;
use coracle_json::{Value as Json, json};

use crate::check::{Extensions, check};
use crate::eval::Variable;
use crate::library::REQUEST_RESOURCE;
use crate::syntax::{Issue, parse};
use crate::types::Type;
use crate::{CompileError, Program, Shape};

/// The variables that expressions may use.
#[derive(Clone, Default)]
pub struct Environment {
    variables: BTreeMap<&'static str, Variable>,
    /// The types of the fields of `variables`.
    composed: HashMap<String, Type>,
    extensions: Extensions,
}

impl Environment {
    /// Declares `object`, `oldObject`, `request` (an AdmissionRequest) and `namespaceObject`.
    pub fn admission() -> Self {
        let declared = Self::default().untyped("object").untyped("oldObject");
        let typed = [("request", &REQUEST), ("namespaceObject", &NAMESPACE)];
        typed.into_iter().fold(declared, |declared, (name, shape)| {
            declared.declare(name, shape.as_ref().map_or(Type::Dyn, Type::of_shape), None)
        })
    }

    /// Declares a variable that holds any JSON, such as `params`.
    pub fn untyped(self, name: &'static str) -> Self {
        self.declare(name, Type::Dyn, None)
    }

    /// Declares a variable whose type comes from a schema.
    pub fn typed(self, name: &'static str, shape: &Arc<Shape>) -> Self {
        self.declare(name, Type::of_shape(shape), Some(shape))
    }

    /// Declares a variable of an optional type, which is empty unless the variable is bound.
    pub fn optional(self, name: &'static str, shape: &Arc<Shape>) -> Self {
        self.declare(name, Type::of_shape(shape).optional(), Some(shape))
    }

    /// Declares `authorizer` and `authorizer.requestResource`: see [`crate::Bindings::authorizer`].
    pub fn with_authorizer(self) -> Self {
        let declared = self.declare("authorizer", Type::Simple("Authorizer"), None);
        declared.declare(REQUEST_RESOURCE, Type::Simple("ResourceCheck"), None)
    }

    /// Declares the macro `cel.bind`.
    pub(crate) fn with_bind(self) -> Self {
        Self { extensions: Extensions { bind: true, ..self.extensions }, ..self }
    }

    /// Declares what a mutation needs: the types `Object`, `Object.FIELD` and `JSONPatch`, and `jsonpatch.escapeKey`.
    pub fn with_patch_types(self) -> Self {
        Self { extensions: Extensions { patch_types: true, ..self.extensions }, ..self }
    }

    /// Declares `variables.NAME` as the result of a program, or untyped if its expression did not compile:
    /// see [`crate::Bindings::variables`].
    pub fn compose(&mut self, name: &str, program: Option<&Program>) {
        self.composed.insert(name.to_owned(), program.map_or(Type::Dyn, |program| program.result.of_variable()));
    }

    fn declare(mut self, name: &'static str, ty: Type, shape: Option<&Arc<Shape>>) -> Self {
        self.variables.insert(name, Variable { ty, shape: shape.cloned() });
        self
    }

    /// Parses and type-checks a stored expression, and estimates its cost. It may use the libraries of every version.
    pub fn compile(&self, source: &str) -> Result<Program, CompileError> {
        parse(source)
            .and_then(|root| check(&self.variables, &self.composed, self.extensions, source, root))
            .map_err(|Issue { at, problem }| CompileError::new(source, at, problem))
    }

    /// Like [`Self::compile`], for an expression that is being written to a cluster with this profile.
    pub fn compile_new(&self, source: &str, profile: Profile) -> Result<Program, CompileError> {
        let program = self.compile(source)?;
        program.check_available(profile).map(|()| program)
    }
}

/// Builds the schema of an object that has the space-separated string fields `strings` and the properties `others`.
fn record(strings: &str, mut others: Json) -> Json {
    strings.split_whitespace().for_each(|name| others[name] = json!({"type": "string"}));
    json!({"type": "object", "properties": others})
}

static REQUEST: LazyLock<Option<Arc<Shape>>> = LazyLock::new(|| {
    let kind = record("group version kind", json!({}));
    let resource = record("group version resource", json!({}));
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
    let whole = json!({"type": "integer"});
    let time = json!({"type": "string", "format": "date-time"});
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
