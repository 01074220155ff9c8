//! Validates `x-kubernetes-validations`. Each rule must compile, and its estimated cost must be within the limits.

use coracle_api::{Cause, Profile};
use coracle_cel::Program;
use coracle_json::Value;
use coracle_kinds::Cursor;

use crate::structural::Structural;

const MAX_RULE_COST: u64 = 10_000_000;
const MAX_SCHEMA_COST: u64 = 100_000_000;
const REASONS: [&str; 4] = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

/// How often the values of a schema can occur in one object, and whether they have old values.
#[derive(Clone, Copy)]
pub(super) struct Occurrence {
    /// The maximum number of values, or `None` if an enclosing list or map is unbounded.
    max: Option<u64>,
    /// Whether each value can be correlated with its old value in an update, which `oldSelf` needs.
    is_correlatable: bool,
}

impl Occurrence {
    pub(super) const ROOT: Self = Self { max: Some(1), is_correlatable: true };

    pub(super) fn repeated(self, bound: &Value, keyed: bool) -> Self {
        let max = self.max.zip(bound.as_i64()).map(|(outer, inner)| outer.saturating_mul(inner.max(0).unsigned_abs()));
        Self { max, is_correlatable: self.is_correlatable && keyed }
    }
}

/// Validates the fields of a rule, without compiling its expressions.
pub(super) fn validate_fields(rule: Cursor, node: Option<&Structural>) {
    let is_blank = |text: Cursor| text.is_set() && text.text().trim().is_empty();
    let has_lines = |text: Cursor| text.text().trim().contains(['\n', '\r']);
    let [test, message, expression, path] =
        ["rule", "message", "messageExpression", "fieldPath"].map(|name| rule.field(name));
    if is_blank(test) {
        test.missing("rule is not specified");
    } else if is_blank(message) || has_lines(message) {
        message.invalid("must be one line, and not blank");
    } else if has_lines(test) && !message.is_set() {
        message.missing("message must be specified if rule contains line breaks");
    }
    expression.missing_if(is_blank(expression), "messageExpression must be non-empty if specified");
    rule.field("reason").one_of_if_set(&REASONS);
    path.invalid_if(is_blank(path) || has_lines(path), "must be one line, and not blank");
    if let Some(Err(problem)) = node.map(|node| node.resolve_path(path.text(), true)) {
        path.invalid(&format!("must be a valid path: {problem}"));
    }
}

/// The estimated cost of each expression of a schema, with its path.
#[derive(Default)]
pub(super) struct Costs(Vec<(u64, String)>);

impl Costs {
    pub(super) fn compile(&mut self, declared: Cursor, node: &Structural, occurrence: Occurrence) {
        for (at, rule) in declared.items().zip(&node.rules) {
            let Some(shape) = rule.shape() else {
                return declared.report(Cause::new(
                    "InternalError",
                    declared,
                    "Internal error: rules need a schema that gives a type",
                ));
            };
            let compiled = rule.compiled();
            let source = at.field("rule");
            let uses_old_self = rule.reads_old_self();
            let profile = declared.profile();
            let test = as_new(&compiled.test, profile);
            match &test {
                Ok(test) => self.add(
                    source,
                    test.estimated_cost().saturating_mul(occurrence.max.unwrap_or(shape.max_per_request())),
                ),
                Err(problem) => source.invalid(problem),
            }
            match compiled.message.as_ref().map(|message| as_new(message, profile)).filter(|_| test.is_ok()) {
                Some(Ok(message)) => self.add(at.field("messageExpression"), message.estimated_cost()),
                Some(Err(problem)) => at.field("messageExpression").invalid(&format!("messageExpression {problem}")),
                None => {}
            }
            source.invalid_if(
                uses_old_self && !occurrence.is_correlatable,
                "oldSelf cannot be used on the uncorrelatable portion of the schema",
            );
            at.if_set("optionalOldSelf", |optional| {
                optional.invalid_if(!uses_old_self, "may not be set if oldSelf is not used in rule")
            });
        }
    }

    fn add(&mut self, expression: Cursor, cost: u64) {
        if cost > MAX_RULE_COST {
            expression.forbidden(&over_budget_message("estimated rule cost", cost, MAX_RULE_COST));
        }
        self.0.push((cost, expression.to_string()));
    }

    pub(super) fn check_total(mut self, root: Cursor) {
        let total = self.0.iter().fold(0, |total, (cost, _)| cost.saturating_add(total));
        if total <= MAX_SCHEMA_COST {
            return;
        }
        self.0.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
        for (_, path) in self.0.iter().take(4).filter(|(cost, _)| *cost >= MAX_SCHEMA_COST / 100) {
            root.report(Cause::forbidden(
                path,
                "is one of the rules that take the schema's total estimated cost over its limit",
            ));
        }
        root.forbidden(&over_budget_message("the estimated cost of all the schema's rules", total, MAX_SCHEMA_COST));
    }
}

/// Returns a compiled expression, unless it uses a library that a new expression may not use in this profile.
fn as_new(compiled: &Result<Program, String>, profile: Profile) -> Result<&Program, String> {
    let program = compiled.as_ref().map_err(String::clone)?;
    program.check_available(profile).map(|()| program).map_err(|error| format!("compilation failed: {error}"))
}

fn over_budget_message(what: &str, cost: u64, limit: u64) -> String {
    let factor = cost as f64 / limit as f64;
    let factor = if factor > 100.0 {
        "more than 100".to_owned()
    } else {
        format!("{factor:.*}", if factor < 1.5 { 6 } else { 1 })
    };
    format!(
        "{what} exceeds budget by factor of {factor}x (bound what it reads with maxItems, maxProperties and maxLength)"
    )
}
