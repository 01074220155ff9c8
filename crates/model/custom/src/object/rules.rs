//! Evaluates `x-kubernetes-validations`.

use coracle_api::Cause;
use coracle_cel::{Bindings, Budget, EvalError};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use coracle_schema::Path;

use super::field;
use crate::node::{Node, Rule};

const MAX_MESSAGE_BYTES: usize = 5 << 10;

pub(crate) struct Verdict {
    pub causes: Vec<Cause>,
    /// Rules that fail for a value which the write did not change.
    pub ratcheted: Vec<Cause>,
    budget: Budget,
}

/// A value with its schema, and the value that it replaces.
#[derive(Clone, Copy)]
struct Subject<'a> {
    node: &'a Node,
    value: &'a Value,
    old: Option<&'a Value>,
}

/// No further rule is evaluated.
struct Exhausted;

/// With `ratchets`, a rule that does not read `oldSelf` may fail for a value that is as it was.
pub(crate) fn judge(node: &Node, value: &Value, old: Option<&Value>, ratchets: bool, path: &Path) -> Verdict {
    let mut verdict = Verdict { causes: Vec::new(), ratcheted: Vec::new(), budget: Budget::for_validation() };
    let root = Subject { node, value, old };
    let (Ok(()) | Err(Exhausted)) = verdict.visit(root, ratchets.then_some(root), path);
    verdict
}

impl Verdict {
    /// `correlated` is the nearest value that has a predecessor. An item of an atomic list has none, and counts as
    /// unchanged if the list does.
    fn visit<'a>(
        &mut self,
        subject: Subject<'a>,
        correlated: Option<Subject<'a>>,
        path: &Path,
    ) -> Result<(), Exhausted> {
        let Subject { node, value, old } = subject;
        if !node.leads_to_rules || value.is_null() {
            return Ok(());
        }
        let correlated = correlated.map(|ancestor| if old.is_some() { subject } else { ancestor });
        for rule in &node.rules {
            self.apply(rule, subject, correlated, path)?;
        }
        for (name, value) in value.map("") {
            if let Some(member) = node.member(name) {
                let member = Subject { node: member, value, old: old.and_then(|old| old.get(name)) };
                self.visit(member, correlated.filter(|_| super::may_ratchet(path, name)), &node.step(path, name))?;
            }
        }
        if let (Some(each), Value::Array(items)) = (&node.items, value) {
            for (index, (value, old)) in items.iter().zip(node.predecessors(items, old)).enumerate() {
                self.visit(Subject { node: each, value, old }, correlated, &Path::Index(path, index))?;
            }
        }
        Ok(())
    }

    fn apply(
        &mut self,
        rule: &Rule,
        subject: Subject,
        correlated: Option<Subject>,
        path: &Path,
    ) -> Result<(), Exhausted> {
        let node = subject.node;
        let old = subject.old.filter(|old| !old.is_null());
        let source = rule.written.text("rule").trim();
        let message = rule.written.text("message").trim();
        let test = match &rule.compiled().test {
            Ok(_) if rule.reads_old_self() && old.is_none() && !rule.has_optional_old_self() => return Ok(()),
            Ok(test) => test,
            Err(problem) => return self.failed(node, path, &EvalError::Failed(problem.clone()), source),
        };
        let bind = |old: Option<_>| {
            old.into_iter()
                .fold(Bindings::default().with("self", subject.value), |bound, old| bound.with("oldSelf", old))
        };
        match test.evaluate(&bind(old), &mut self.budget) {
            Ok(Value::Bool(true)) => return Ok(()),
            Ok(_) => {}
            Err(error) => return self.failed(node, path, &error, if message.is_empty() { source } else { message }),
        }
        // A message sees `oldSelf` only if one of the rules beside it reads that.
        let bindings = bind(old.filter(|_| node.rules.iter().any(Rule::reads_old_self))).unwrapping_optionals();
        let expression = rule.compiled().message.iter().flatten().next();
        let computed = match expression.map(|program| program.evaluate(&bindings, &mut self.budget)) {
            Some(Ok(computed)) => computed,
            Some(Err(EvalError::Failed(_))) | None => Value::Null,
            Some(Err(error)) => return self.failed(node, path, &error, rule.written.text("messageExpression")),
        };
        let detail = match computed.text("").trim() {
            computed if (1..=MAX_MESSAGE_BYTES).contains(&computed.len()) && !computed.contains('\n') => {
                computed.to_owned()
            }
            _ if message.is_empty() => format!("failed rule: {source}"),
            _ => message.to_owned(),
        };
        let place = place(node, rule, path);
        let cause = match rule.written.text("reason") {
            "FieldValueForbidden" => Cause::forbidden(place, &detail),
            "FieldValueRequired" => Cause::required(place, &detail),
            "FieldValueDuplicate" => Cause::duplicate(place, &node.r#type),
            _ => Cause::invalid(place, &node.r#type, &detail),
        };
        let is_unchanged = correlated.is_some_and(|Subject { node, value, old }| node.is_unchanged(value, old));
        if is_unchanged && !rule.reads_old_self() { &mut self.ratcheted } else { &mut self.causes }.push(cause);
        Ok(())
    }

    fn failed(&mut self, node: &Node, path: &Path, error: &EvalError, rule: &str) -> Result<(), Exhausted> {
        let detail = match error {
            EvalError::OutOfBudget => error.to_string(),
            EvalError::TooCostly => format!("'{error}': call cost exceeds limit for rule: {rule}"),
            _ => format!("{error} evaluating rule: {rule}"),
        };
        self.causes.push(Cause::invalid(field(path), &node.r#type, &detail));
        if matches!(error, EvalError::Failed(_)) { Ok(()) } else { Err(Exhausted) }
    }
}

/// Where a rule reports its failure.
fn place(node: &Node, rule: &Rule, path: &Path) -> String {
    let steps = node.follow(rule.written.text("fieldPath"), true).map(|(_, steps)| steps).unwrap_or_default();
    if steps.is_empty() {
        return field(path);
    }
    let below: String =
        steps.iter().map(|(name, is_key)| if *is_key { format!("[{name}]") } else { format!(".{name}") }).collect();
    Path::Field(path, below.strip_prefix('.').unwrap_or(&below)).to_string()
}
