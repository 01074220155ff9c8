//! Compiles a policy's expressions, and evaluates them for one request with one set of parameters.

use coracle_api::{Reason, Result};
use coracle_cel::{Activation, Bindings, Budget, EvalError};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use serde::Deserialize;

use crate::admission::expression::{Composition, Expression};

/// The result of a `messageExpression` is ignored if it is longer than this.
const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

/// The compiled expressions of one policy.
pub(super) struct Validator {
    ignore_failure: bool,
    composition: Composition,
    validations: Vec<Validation>,
    annotations: Vec<(String, Expression)>,
}

struct Validation {
    check: Expression,
    message_expression: Option<Expression>,
    message: String,
    reason: Reason,
}

/// A validation that was false, or an error that the failure policy does not ignore.
pub(super) struct Failure {
    pub(super) message: String,
    pub(super) reason: Reason,
}

/// The outcome of one evaluation of a policy.
#[derive(Default)]
pub(super) struct PolicyResult {
    pub(super) failures: Vec<Failure>,
    pub(super) annotations: Vec<(String, String)>,
    /// An error in an audit annotation. It denies the request regardless of the binding's actions.
    pub(super) annotation_failure: Option<Failure>,
}

impl Validator {
    pub(super) fn compile(spec: &Value) -> Self {
        let (composition, environment) = Composition::compile(spec);
        let compile = |source: &str| Expression::new(&environment, source);
        let validation = |each: &Value| Validation {
            check: compile(each.text("expression")),
            message_expression: each["messageExpression"].as_str().map(compile),
            message: each.text("message").trim().to_owned(),
            reason: Reason::deserialize(&each["reason"]).unwrap_or(Reason::Invalid),
        };
        let annotation = |each: &Value| (each.text("key").to_owned(), compile(each.text("valueExpression")));
        Self {
            ignore_failure: spec["failurePolicy"] == "Ignore",
            validations: spec.list("validations").iter().map(validation).collect(),
            annotations: spec.list("auditAnnotations").iter().map(annotation).collect(),
            composition,
        }
    }

    /// Turns an error into a failure, unless the `failurePolicy` is `Ignore`.
    pub(super) fn apply_failure_policy(&self, why: impl ToString) -> Option<Failure> {
        (!self.ignore_failure).then(|| Failure { message: why.to_string(), reason: Reason::Invalid })
    }

    pub(super) fn evaluate<'a>(&'a self, bindings: Bindings<'a>, namespace: &'a Value) -> PolicyResult {
        let result = self.composition.conditions.evaluate(&bindings).and_then(|is_match| {
            let bindings = bindings.with("namespaceObject", namespace).variables(&self.composition.variables);
            if is_match { self.validate(&bindings) } else { Ok(PolicyResult::default()) }
        });
        result.unwrap_or_else(|error| PolicyResult {
            failures: Vec::from_iter(self.apply_failure_policy(error)),
            ..PolicyResult::default()
        })
    }

    /// Evaluates the validations, the messages and the audit annotations in three passes. Each pass evaluates the
    /// variables that it reads again, and only the first pass can use the authorizer.
    fn validate(&self, bindings: &Bindings) -> Result<PolicyResult, EvalError> {
        let mut budget = Budget::for_validation();
        let checks = self.validations.iter().map(|validation| Some(&validation.check));
        let results = evaluate_all(checks, bindings, &mut budget)?;
        let bindings = &bindings.clone().without_authorizer();
        // The messages of successful validations are evaluated too, and count against the budget.
        let expressions = self.validations.iter().map(|validation| validation.message_expression.as_ref());
        let messages = evaluate_all(expressions, bindings, &mut budget);
        let mut result = PolicyResult::default();
        for (index, (validation, outcome)) in self.validations.iter().zip(results).enumerate() {
            result.failures.extend(match (outcome, &messages) {
                (Err(error), _) => self.apply_failure_policy(error),
                (_, Err(error)) => self.apply_failure_policy(format_args!("failed messageExpression: {error}")),
                (Ok(Value::Bool(true)), _) => None,
                (_, Ok(messages)) => Some(validation.failure(messages[index].as_ref().unwrap_or(&Value::Null))),
            });
        }
        let expressions = self.annotations.iter().map(|(_, expression)| Some(expression));
        let values = evaluate_all(expressions, bindings, &mut Budget::for_validation())?;
        for ((key, _), value) in self.annotations.iter().zip(values) {
            match value.as_ref().map(|value| value.text("").trim()) {
                Ok("") => {}
                Ok(text) => {
                    result
                        .annotations
                        .push((key.clone(), text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)].into()));
                }
                Err(error) => {
                    result.annotation_failure = result.annotation_failure.or(self.apply_failure_policy(error))
                }
            }
        }
        Ok(result)
    }
}

/// Returns the result of each expression, or null for an absent one. The whole call fails only if the budget runs out.
fn evaluate_all<'a>(
    expressions: impl Iterator<Item = Option<&'a Expression>>,
    bindings: &'a Bindings<'a>,
    budget: &mut Budget,
) -> Result<Vec<Result<Value, EvalError>>, EvalError> {
    let mut activation = Activation::new(bindings);
    let results = expressions.map(|each| each.map_or(Ok(Value::Null), |each| each.evaluate(&mut activation, budget)));
    results
        .map(|result| if result == Err(EvalError::OutOfBudget) { Err(EvalError::OutOfBudget) } else { Ok(result) })
        .collect()
}

impl Validation {
    fn failure(&self, computed_message: &Value) -> Failure {
        let message = match computed_message.text("").trim() {
            computed if !computed.is_empty() && computed.len() <= MAX_MESSAGE_BYTES && !computed.contains('\n') => {
                computed.to_owned()
            }
            _ if !self.message.is_empty() => self.message.clone(),
            _ => format!("failed expression: {}", self.check.source.trim()),
        };
        Failure { message, reason: self.reason.clone() }
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    fn messages(spec: &Value) -> Vec<String> {
        let validator = Validator::compile(spec);
        let object = json!({"size": 4});
        let result = validator.evaluate(Bindings::default().with("object", &object), &Value::Null);
        result.failures.into_iter().map(|failure| failure.message).collect()
    }

    #[test]
    fn a_message_falls_back_from_its_expression_to_its_text_to_the_rule() {
        for (message_expression, message, expected) in [
            (json!("'size ' + string(variables.size)"), "text", "size 4"),
            (json!("string(object.missing)"), "text", "text"),
            (json!("'two\\nlines'"), "text", "text"),
            (json!("' '"), "", "failed expression: false"),
            (Value::Null, "text", "text"),
        ] {
            let spec = json!({
                "variables": [{"name": "size", "expression": "object.size"}],
                "validations": [{"expression": "false", "message": message, "messageExpression": message_expression}],
            });
            assert_eq!(messages(&spec), [expected]);
        }
    }

    #[test]
    fn the_failure_policy_decides_about_errors_but_not_about_false_rules() {
        let broken = json!({"expression": "object.missing == 1"});
        let no = json!({"expression": "false"});
        for (policy, conditions, failures) in [
            ("Fail", json!([]), 2),
            ("Ignore", json!([]), 1),
            ("Fail", json!([broken]), 1),
            ("Ignore", json!([broken]), 0),
            ("Fail", json!([broken, no]), 0),
        ] {
            let spec = json!({"failurePolicy": policy, "matchConditions": conditions, "validations": [broken, no]});
            assert_eq!(messages(&spec).len(), failures, "{spec}");
        }
    }
}
