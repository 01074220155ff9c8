//! Rules must compile, and must not be able to cost too much.

use coracle_api::Cause;
use coracle_json::Value;
use coracle_kinds::At;

use crate::node::Node;

const RULE_COST_LIMIT: u64 = 10_000_000;
const SCHEMA_COST_LIMIT: u64 = 100_000_000;
const REASONS: [&str; 4] = ["FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired"];

/// How a schema's values occur in an object.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// How many there can be, unless a list or map above has no bound.
    most: Option<u64>,
    /// Each can be paired with its value before an update.
    has_past: bool,
}

impl Place {
    pub(super) const ROOT: Self = Self { most: Some(1), has_past: true };

    pub(super) fn repeated(self, bound: &Value, keyed: bool) -> Self {
        let most =
            self.most.zip(bound.as_i64()).map(|(outer, inner)| outer.saturating_mul(inner.max(0).unsigned_abs()));
        Self { most, has_past: self.has_past && keyed }
    }
}

/// Checks all of a rule but its expressions.
pub(super) fn wording(rule: At, node: Option<&Node>) {
    let is_blank = |text: At| text.is_set() && text.text().trim().is_empty();
    let has_lines = |text: At| text.text().trim().contains(['\n', '\r']);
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
    rule.field("reason").maybe_one_of(&REASONS);
    path.invalid_if(is_blank(path) || has_lines(path), "must be one line, and not blank");
    if let Some(Err(problem)) = node.map(|node| node.follow(path.text(), true)) {
        path.invalid(&format!("must be a valid path: {problem}"));
    }
}

/// The estimated cost of each expression of a schema, with its path.
#[derive(Default)]
pub(super) struct Costs(Vec<(u64, String)>);

impl Costs {
    pub(super) fn compile(&mut self, written: At, node: &Node, place: Place) {
        for (at, rule) in written.items().zip(&node.rules) {
            let Some(shape) = rule.shape() else {
                return written.report(Cause::new(
                    "InternalError",
                    written,
                    "Internal error: rules need a schema that gives a type",
                ));
            };
            let (compiled, source) = (rule.compiled(), at.field("rule"));
            let uses_past = rule.reads_old_self();
            match &compiled.test {
                Ok(test) => self
                    .add(source, test.estimated_cost().saturating_mul(place.most.unwrap_or(shape.max_per_request()))),
                Err(problem) => source.invalid(problem),
            }
            match compiled.message.as_ref().filter(|_| compiled.test.is_ok()) {
                Some(Ok(message)) => self.add(at.field("messageExpression"), message.estimated_cost()),
                Some(Err(problem)) => at.field("messageExpression").invalid(&format!("messageExpression {problem}")),
                None => {}
            }
            source.invalid_if(
                uses_past && !place.has_past,
                "oldSelf cannot be used on the uncorrelatable portion of the schema",
            );
            at.when("optionalOldSelf", |optional| {
                optional.invalid_if(!uses_past, "may not be set if oldSelf is not used in rule")
            });
        }
    }

    fn add(&mut self, expression: At, cost: u64) {
        if cost > RULE_COST_LIMIT {
            expression.forbidden(&excess("estimated rule cost", cost, RULE_COST_LIMIT));
        }
        self.0.push((cost, expression.to_string()));
    }

    pub(super) fn check_total(mut self, root: At) {
        let total = self.0.iter().fold(0, |total, (cost, _)| cost.saturating_add(total));
        if total <= SCHEMA_COST_LIMIT {
            return;
        }
        self.0.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
        for (_, path) in self.0.iter().take(4).filter(|(cost, _)| *cost >= SCHEMA_COST_LIMIT / 100) {
            root.report(Cause::forbidden(
                path,
                "is one of the rules that take the schema's total estimated cost over its limit",
            ));
        }
        root.forbidden(&excess("the estimated cost of all the schema's rules", total, SCHEMA_COST_LIMIT));
    }
}

fn excess(what: &str, cost: u64, limit: u64) -> String {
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
