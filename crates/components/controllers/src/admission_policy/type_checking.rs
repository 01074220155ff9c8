//! Compiles a policy's validations against the type of each kind that it matches.

use std::sync::Arc;

use coracle_cel::{Environment, Shape};
use coracle_json::Value;
use serde_json::json;

use crate::discovery::ServedKind;

/// Returns the value of `status.typeChecking.expressionWarnings`. As in Kubernetes, a variable, a match condition or an
/// audit annotation gets no warning of its own.
pub(super) fn warnings(
    spec: &Value,
    objects: &[(&ServedKind, Arc<Shape>)],
    params: Option<&Arc<Shape>>,
) -> Vec<serde_json::Value> {
    let environments: Vec<_> = objects.iter().map(|(kind, object)| (kind, environment(spec, object, params))).collect();
    let mut warnings = Vec::new();
    for (position, validation) in spec["validations"].items().iter().enumerate() {
        for field in ["expression", "messageExpression"] {
            let Some(source) = validation[field].as_str() else { continue };
            let mut errors = Vec::new();
            for (ServedKind { resource, name, .. }, environment) in &environments {
                if let Err(error) = environment.compile(source) {
                    let error = error.with_excerpt(source);
                    errors.push(format!("{}/{}, Kind={name}: {error}\n", resource.group, resource.version));
                }
            }
            if !errors.is_empty() {
                let field_ref = format!("spec.validations[{position}].{field}");
                warnings.push(json!({"fieldRef": field_ref, "warning": errors.join("\n")}));
            }
        }
    }
    warnings
}

fn environment(spec: &Value, object: &Arc<Shape>, params: Option<&Arc<Shape>>) -> Environment {
    let mut environment = Environment::admission().typed("object", object).typed("oldObject", object).with_authorizer();
    if let Some(params) = params {
        environment = environment.typed("params", params);
    }
    for variable in spec["variables"].items() {
        let program = environment.compile(variable["expression"].as_str().unwrap_or_default()).ok();
        environment.compose(variable["name"].as_str().unwrap_or_default(), program.as_ref());
    }
    environment
}
