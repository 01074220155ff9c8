//! A policy's expressions, and what they make of one write with one set of parameters.

use coracle_api::{Reason, Result};
use coracle_cel::{Activation, Bindings, Budget, Environment, EvalError, Program};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use serde::Deserialize;

use crate::admission::expression::{Conditions, Expression};

/// A longer result of a `messageExpression` is not used.
const MAX_MESSAGE_BYTES: usize = 5 << 10;
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

pub(super) struct Rules {
    ignore_failure: bool,
    conditions: Conditions,
    variables: Vec<(String, Program)>,
    validations: Vec<Validation>,
    annotations: Vec<(String, Expression)>,
}

struct Validation {
    check: Expression,
    message_expression: Option<Expression>,
    message: String,
    reason: Reason,
}

pub(super) struct Failure {
    pub(super) message: String,
    pub(super) reason: Reason,
}

#[derive(Default)]
pub(super) struct Verdict {
    pub(super) failures: Vec<Failure>,
    pub(super) annotations: Vec<(String, String)>,
    /// This denies the write whatever the binding's actions are.
    pub(super) annotation_fault: Option<Failure>,
}

impl Rules {
    pub(super) fn of(spec: &Value) -> Self {
        let mut environment = Environment::admission().with_authorizer();
        if spec.has("paramKind") {
            environment = environment.untyped("params");
        }
        let conditions = Conditions::of(spec, &environment);
        let mut variables = Vec::new();
        for variable in spec.list("variables") {
            let (name, program) = (variable.text("name"), environment.compile(variable.text("expression")).ok());
            environment.compose(name, program.as_ref());
            variables.extend(program.map(|program| (name.to_owned(), program)));
        }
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
            conditions,
            variables,
        }
    }

    /// What the failure policy makes of something that went wrong.
    pub(super) fn fault(&self, why: impl ToString) -> Option<Failure> {
        (!self.ignore_failure).then(|| Failure { message: why.to_string(), reason: Reason::Invalid })
    }

    pub(super) fn evaluate<'a>(&'a self, bindings: Bindings<'a>, namespace: &'a Value) -> Verdict {
        let verdict = self.conditions.hold(&bindings).and_then(|hold| {
            let bindings = bindings.with("namespaceObject", namespace).variables(&self.variables);
            if hold { self.validate(&bindings) } else { Ok(Verdict::default()) }
        });
        verdict.unwrap_or_else(|error| Verdict { failures: Vec::from_iter(self.fault(error)), ..Verdict::default() })
    }

    /// Validations, messages and annotations are three rounds, and each round evaluates the variables that it reads
    /// anew. Only the first has an authorizer.
    fn validate(&self, bindings: &Bindings) -> Result<Verdict, EvalError> {
        let mut budget = Budget::for_validation();
        let checks = self.validations.iter().map(|validation| Some(&validation.check));
        let results = evaluate_all(checks, bindings, &mut budget)?;
        let bindings = &bindings.clone().without_authorizer();
        // The messages of validations that hold are evaluated too, and can use up the budget.
        let expressions = self.validations.iter().map(|validation| validation.message_expression.as_ref());
        let messages = evaluate_all(expressions, bindings, &mut budget);
        let mut verdict = Verdict::default();
        for (index, (validation, result)) in self.validations.iter().zip(results).enumerate() {
            verdict.failures.extend(match (result, &messages) {
                (Err(error), _) => self.fault(error),
                (_, Err(error)) => self.fault(format_args!("failed messageExpression: {error}")),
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
                    verdict
                        .annotations
                        .push((key.clone(), text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)].into()));
                }
                Err(error) => verdict.annotation_fault = verdict.annotation_fault.or(self.fault(error)),
            }
        }
        Ok(verdict)
    }
}

/// The result of each expression, or null where there is none. It fails as a whole only when the budget runs out.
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
            made if !made.is_empty() && made.len() <= MAX_MESSAGE_BYTES && !made.contains('\n') => made.to_owned(),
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
        let (rules, object) = (Rules::of(spec), json!({"size": 4}));
        let verdict = rules.evaluate(Bindings::default().with("object", &object), &Value::Null);
        verdict.failures.into_iter().map(|failure| failure.message).collect()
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
        let (broken, no) = (json!({"expression": "object.missing == 1"}), json!({"expression": "false"}));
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
