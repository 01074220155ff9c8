//! Evaluates `x-kubernetes-validations`.

use coracle_api::{Cause, Profile, Version};
use coracle_cel::{Bindings, Budget, EvalError};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use coracle_schema::Path;

use super::cause_field;
use crate::structural::{Rule, Structural};

const MAX_MESSAGE_BYTES: usize = 5 << 10;

pub(crate) struct RuleResults {
    pub causes: Vec<Cause>,
    /// The failures of rules on values that the write did not change. They become warnings.
    pub ratcheted: Vec<Cause>,
    budget: Budget,
    profile: Profile,
}

/// A value with its schema and its old value.
#[derive(Clone, Copy)]
struct RuleInput<'a> {
    node: &'a Structural,
    value: &'a Value,
    old: Option<&'a Value>,
}

/// Signals that the cost budget has run out, so that no further rule is evaluated.
struct BudgetExhausted;

/// Evaluates all rules at and below `node`. With `ratchets`, a rule that does not read `oldSelf` may fail for an
/// unchanged value.
pub(crate) fn evaluate_rules(
    node: &Structural,
    value: &Value,
    old: Option<&Value>,
    ratchets: bool,
    path: &Path,
    profile: Profile,
) -> RuleResults {
    let mut results =
        RuleResults { causes: Vec::new(), ratcheted: Vec::new(), budget: Budget::for_validation(), profile };
    let root = RuleInput { node, value, old };
    let (Ok(()) | Err(BudgetExhausted)) = results.visit(root, ratchets.then_some(root), path);
    results
}

impl RuleResults {
    /// Evaluates the rules of one value and its descendants. `correlated` is the nearest enclosing value that has an
    /// old value. An item of an atomic list has none, and counts as unchanged if the list is.
    fn visit<'a>(
        &mut self,
        input: RuleInput<'a>,
        correlated: Option<RuleInput<'a>>,
        path: &Path,
    ) -> Result<(), BudgetExhausted> {
        let RuleInput { node, value, old } = input;
        if !node.has_rules_in_subtree || value.is_null() {
            return Ok(());
        }
        let correlated = correlated.map(|ancestor| if old.is_some() { input } else { ancestor });
        for rule in &node.rules {
            self.apply(rule, input, correlated, path)?;
        }
        for (name, value) in value.map("") {
            if let Some(member) = node.member(name) {
                let member = RuleInput { node: member, value, old: old.and_then(|old| old.get(name)) };
                self.visit(
                    member,
                    correlated.filter(|_| super::may_ratchet(path, name)),
                    &node.child_path(path, name),
                )?;
            }
        }
        if let (Some(each), Value::Array(items)) = (&node.items, value) {
            for (index, (value, old)) in items.iter().zip(node.correlate_items(items, old)).enumerate() {
                self.visit(RuleInput { node: each, value, old }, correlated, &Path::Index(path, index))?;
            }
        }
        Ok(())
    }

    fn apply(
        &mut self,
        rule: &Rule,
        input: RuleInput,
        correlated: Option<RuleInput>,
        path: &Path,
    ) -> Result<(), BudgetExhausted> {
        let node = input.node;
        let old = input.old.filter(|old| !old.is_null());
        let source = rule.declared.text("rule").trim();
        let message = rule.declared.text("message").trim();
        let test = match &rule.compiled().test {
            Ok(_) if rule.reads_old_self() && old.is_none() && !rule.has_optional_old_self() => return Ok(()),
            Ok(test) => test,
            Err(problem) => return self.failed(node, path, &EvalError::Failed(problem.clone()), source),
        };
        let bind = |old: Option<_>| {
            old.into_iter().fold(Bindings::default().with("self", input.value), |bound, old| bound.with("oldSelf", old))
        };
        match test.evaluate(&bind(old), &mut self.budget) {
            Ok(Value::Bool(true)) => return Ok(()),
            Ok(_) => {}
            Err(error) => return self.failed(node, path, &error, if message.is_empty() { source } else { message }),
        }
        // A `messageExpression` can read `oldSelf` only if some rule of the same schema does.
        let bindings = bind(old.filter(|_| node.rules.iter().any(Rule::reads_old_self))).unwrapping_optionals();
        let expression = rule.compiled().message.iter().flatten().next();
        let computed = match expression.map(|program| program.evaluate(&bindings, &mut self.budget)) {
            Some(Ok(computed)) => computed,
            Some(Err(EvalError::Failed(_))) | None => Value::Null,
            Some(Err(error)) => return self.failed(node, path, &error, rule.declared.text("messageExpression")),
        };
        let detail = match computed.text("").trim() {
            computed if (1..=MAX_MESSAGE_BYTES).contains(&computed.len()) && !computed.contains('\n') => {
                computed.to_owned()
            }
            _ if message.is_empty() => format!("failed rule: {source}"),
            _ => message.to_owned(),
        };
        let error_field = error_field(node, rule, path);
        // Kubernetes 1.34 shows the name of the type. Later versions show a scalar, and nothing for an object or a list.
        let shown = match &*node.r#type {
            name if !self.profile.is_at_least(Version::V1_35) => Some(Value::from(name)),
            "object" | "array" => None,
            _ => Some(input.value.clone()),
        };
        let cause = match (rule.declared.text("reason"), shown) {
            ("FieldValueForbidden", _) => Cause::forbidden(error_field, &detail),
            ("FieldValueRequired", _) => Cause::required(error_field, &detail),
            ("FieldValueDuplicate", Some(shown)) => Cause::duplicate(error_field, shown),
            ("FieldValueDuplicate", None) => Cause::new("FieldValueDuplicate", error_field, "Duplicate value"),
            (_, Some(shown)) => Cause::invalid(error_field, shown, &detail),
            (_, None) => Cause::new("FieldValueInvalid", error_field, format!("Invalid value: {detail}")),
        };
        let is_unchanged = correlated.is_some_and(|RuleInput { node, value, old }| node.is_unchanged(value, old));
        if is_unchanged && !rule.reads_old_self() { &mut self.ratcheted } else { &mut self.causes }.push(cause);
        Ok(())
    }

    fn failed(&mut self, node: &Structural, path: &Path, error: &EvalError, rule: &str) -> Result<(), BudgetExhausted> {
        let detail = match error {
            EvalError::OutOfBudget => error.to_string(),
            EvalError::TooCostly => format!("'{error}': call cost exceeds limit for rule: {rule}"),
            _ => format!("{error} evaluating rule: {rule}"),
        };
        self.causes.push(Cause::invalid(cause_field(path), &node.r#type, &detail));
        if matches!(error, EvalError::Failed(_)) { Ok(()) } else { Err(BudgetExhausted) }
    }
}

/// Returns the field on which a rule reports its failure, taking its `fieldPath` into account.
fn error_field(node: &Structural, rule: &Rule, path: &Path) -> String {
    let steps = node.resolve_path(rule.declared.text("fieldPath"), true).map(|(_, steps)| steps).unwrap_or_default();
    if steps.is_empty() {
        return cause_field(path);
    }
    let below: String =
        steps.iter().map(|(name, is_key)| if *is_key { format!("[{name}]") } else { format!(".{name}") }).collect();
    Path::Field(path, below.strip_prefix('.').unwrap_or(&below)).to_string()
}
