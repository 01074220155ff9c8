//! Evaluates `x-kubernetes-validations`.

use coracle_api::Cause;
use coracle_cel::{Bindings, Budget, EvalError};
use coracle_json::Value;
use coracle_kinds::Json;
use coracle_schema::Path;

use super::field;
use crate::node::{Node, Rule};

const MAX_MESSAGE_BYTES: usize = 5 << 10;

pub(crate) struct Verdict {
    pub causes: Vec<Cause>,
    /// Rules that fail for a value which the write did not change.
    pub excused: Vec<Cause>,
    budget: Budget,
}

/// No further rule is evaluated.
struct Exhausted;

pub(crate) fn judge(node: &Node, value: &Value, old: Option<&Value>, path: &Path) -> Verdict {
    let mut verdict = Verdict { causes: Vec::new(), excused: Vec::new(), budget: Budget::for_validation() };
    let (Ok(()) | Err(Exhausted)) = verdict.visit(node, value, old, false, path);
    verdict
}

impl Verdict {
    fn visit(
        &mut self,
        node: &Node,
        value: &Value,
        old: Option<&Value>,
        unchanged: bool,
        path: &Path,
    ) -> Result<(), Exhausted> {
        if !node.leads_to_rules || value.is_null() {
            return Ok(());
        }
        let old = old.filter(|old| !old.is_null());
        let unchanged = unchanged || old == Some(value);
        for rule in &node.rules {
            self.apply(node, rule, value, old, unchanged, path)?;
        }
        for (name, value) in value.map("") {
            if let Some(member) = node.member(name) {
                self.visit(member, value, old.and_then(|old| old.get(name)), unchanged, &node.step(path, name))?;
            }
        }
        if let (Some(each), Value::Array(items)) = (&node.items, value) {
            for (index, (item, old)) in items.iter().zip(node.predecessors(items, old)).enumerate() {
                self.visit(each, item, old, unchanged, &Path::Index(path, index))?;
            }
        }
        Ok(())
    }

    fn apply(
        &mut self,
        node: &Node,
        rule: &Rule,
        value: &Value,
        old: Option<&Value>,
        unchanged: bool,
        path: &Path,
    ) -> Result<(), Exhausted> {
        let (compiled, message, source) =
            (rule.compiled(), rule.written.text("message").trim(), rule.written.text("rule").trim());
        let test = match &compiled.test {
            Ok(test) if test.uses("oldSelf") && old.is_none() && !rule.has_optional_old_self() => return Ok(()),
            Ok(test) => test,
            Err(problem) => return self.failed(node, path, &EvalError::Failed(problem.clone()), source),
        };
        let bindings =
            old.into_iter().fold(Bindings::default().with("self", value), |bound, old| bound.with("oldSelf", old));
        match test.evaluate(&bindings, &mut self.budget) {
            Ok(Value::Bool(true)) => return Ok(()),
            Ok(_) => {}
            Err(error) => return self.failed(node, path, &error, if message.is_empty() { source } else { message }),
        }
        let computed =
            match compiled.message.iter().flatten().next().map(|program| program.evaluate(&bindings, &mut self.budget))
            {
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
        if unchanged && !test.uses("oldSelf") { &mut self.excused } else { &mut self.causes }.push(cause);
        Ok(())
    }

    fn failed(&mut self, node: &Node, path: &Path, error: &EvalError, rule: &str) -> Result<(), Exhausted> {
        self.causes.push(Cause::invalid(field(path), &node.r#type, &format!("{error} evaluating rule: {rule}")));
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
