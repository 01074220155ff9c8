//! Checks a value against OpenAPI's keywords.

use std::cmp::Ordering;

use coracle_api::Cause;
use coracle_json::{Map, Number, Value};
use coracle_schema::Path;

use super::{NOWHERE, field, may_ratchet};
use crate::node::{Additional, Format, Node};

/// The integers that a double holds exactly.
const MAX_SAFE_INTEGER: f64 = ((1_u64 << 53) - 1) as f64;

/// Whatever is as it was in `old` passes without a warning, so that a schema can be tightened without freezing the
/// objects it has.
pub(crate) fn check(node: &Node, value: &Value, old: Option<&Value>, path: &Path) -> Vec<Cause> {
    Checker::default().run(node, value, old, path)
}

pub(crate) fn check_default(node: &Node, value: &Value, path: &Path) -> Vec<Cause> {
    Checker { in_default: true, ..Checker::default() }.run(node, value, None, path)
}

#[derive(Default)]
struct Checker {
    causes: Vec<Cause>,
    /// Kubernetes' count of the checks made. Of alternatives that all fail, the one that got furthest explains why.
    checks: usize,
    in_default: bool,
}

impl Checker {
    /// Messages name a value by its path from the one that is checked, and causes by the path from `base` on.
    fn run(mut self, node: &Node, value: &Value, old: Option<&Value>, base: &Path) -> Vec<Cause> {
        self.visit(node, value, old, &Path::Root);
        let mut seen = std::collections::HashSet::new();
        self.causes.retain(|cause| seen.insert(cause.to_string()));
        for cause in &mut self.causes {
            cause.field =
                if cause.field == NOWHERE { field(base) } else { Path::Field(base, &cause.field).to_string() };
        }
        self.causes
    }

    fn format<'a>(&self, node: &'a Node) -> Option<&'a Format> {
        node.format.as_ref().filter(|format| self.in_default || !format.only_in_defaults)
    }

    fn invalid(&mut self, path: &Path, value: impl Into<Value>, should: std::fmt::Arguments) {
        self.causes.push(Cause::invalid(field(path), value.into(), &format!("{path} in body should {should}")));
    }

    fn wrong_type(&mut self, path: &Path, wanted: &str, found: &str) {
        self.causes.push(Cause::type_invalid(
            field(path),
            found,
            &format!("{path} in body must be of type {wanted}: {found:?}"),
        ));
    }

    fn visit(&mut self, node: &Node, value: &Value, old: Option<&Value>, path: &Path) {
        let before = self.causes.len();
        self.checks += match value {
            Value::Null => 0,
            Value::Bool(_) => 4,
            Value::String(_) | Value::Object(_) => 5,
            Value::Number(_) | Value::Array(_) => 6,
        };
        self.of_type(node, value, path);
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::String(text) => self.text(node, text, path),
            Value::Number(number) => self.number(node, number, path),
            Value::Array(items) => self.list(node, items, old, path),
            Value::Object(entries) => self.object(node, entries, old, path),
        }
        if !value.is_null() {
            self.alternatives(node, value, path);
        }
        // Kubernetes converts a number to the type of each choice, which drops a fraction.
        let is_it = |allowed: &Value| match (allowed.as_i64(), value.as_f64()) {
            (Some(whole), Some(given)) if value.as_i64().is_none() => given as i64 == whole,
            (None, Some(given)) => allowed.as_f64() == Some(given),
            _ => allowed == value,
        };
        if !node.allowed.is_empty() && (value.is_null() || !node.allowed.iter().any(is_it)) {
            let text = |allowed: &Value| allowed.as_str().map_or_else(|| allowed.to_string(), str::to_owned);
            self.causes.push(Cause::not_supported(
                field(path),
                value,
                &node.allowed.iter().map(text).collect::<Vec<_>>(),
            ));
        }
        if self.causes.len() > before && node.is_unchanged(value, old) {
            self.causes.truncate(before);
        }
    }

    fn of_type(&mut self, node: &Node, value: &Value, path: &Path) {
        let found = match value {
            Value::Null if node.nullable => return,
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_i64() => "integer",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        let wanted = if node.int_or_string { "integer,string" } else { &node.r#type };
        let wants = |name| wanted.split(',').any(|each| each == name);
        let fits = match value {
            // A default is checked against a schema that has lost the types of int-or-string.
            _ if wanted.is_empty() || (node.int_or_string && self.in_default) || wants(found) => true,
            Value::Number(number) => wants("number") || (wants("integer") && number.as_f64().is_some_and(is_integer)),
            // With a format, Kubernetes does not look at the type of a string or a list.
            Value::String(_) | Value::Array(_) => self.format(node).is_some() && !wants("integer") && !wants("number"),
            _ => false,
        };
        match self.format(node) {
            // And it refuses any other value for a format that has no type beside it.
            Some(format) if wanted.is_empty() && !matches!(value, Value::Null | Value::String(_) | Value::Array(_)) => {
                self.wrong_type(path, &format.name, found);
            }
            _ if !fits => self.wrong_type(path, wanted, found),
            None if wanted.is_empty() && !value.is_null() => return,
            _ => self.checks += 1,
        }
        self.checks += usize::from(!value.is_null()) + usize::from(value.is_string() && self.format(node).is_some());
    }

    fn text(&mut self, node: &Node, text: &str, path: &Path) {
        let length = || text.chars().count();
        if let Some(most) = count(node, "maxLength").filter(|most| length() > *most) {
            self.causes.push(Cause::too_long(field(path), most));
        } else if let Some(least) = count(node, "minLength").filter(|least| length() < *least) {
            self.invalid(path, text, format_args!("be at least {least} chars long"));
        } else if let Some(pattern) = node.pattern.as_ref().filter(|pattern| !pattern.is_match(text)) {
            self.invalid(path, text, format_args!("match '{}'", pattern.source));
        }
        if let Some(format) = self.format(node).filter(|format| !(format.fits)(text)) {
            self.wrong_type(path, &format.name, text);
        }
    }

    fn number(&mut self, node: &Node, number: &Number, path: &Path) {
        let bound = |name| node.bounds.get(name)?.as_f64();
        let given = number.as_f64().unwrap_or_default();
        if let Some(factor) = bound("multipleOf") {
            let (factor, divides) = match number.as_i64() {
                Some(whole) => (whole_part(factor) as f64, whole.checked_rem(whole_part(factor)) == Some(0)),
                None => (factor, is_integer(if factor < 1.0 { 1.0 / factor * given } else { given / factor })),
            };
            if factor <= 0.0 {
                self.invalid(path, number.clone(), format_args!("have a positive multipleOf, and has {factor}"));
            } else if !divides {
                self.invalid(path, number.clone(), format_args!("be a multiple of {factor}"));
            }
        }
        for (name, exclusive, side, beyond) in [
            ("minimum", "exclusiveMinimum", "greater", Ordering::Less),
            ("maximum", "exclusiveMaximum", "less", Ordering::Greater),
        ] {
            let Some(bound) = bound(name) else { continue };
            let (order, bound) = match number.as_i64() {
                Some(whole) => (whole.cmp(&whole_part(bound)), whole_part(bound) as f64),
                None => (given.partial_cmp(&bound).unwrap_or(beyond), bound),
            };
            let exclusive = node.bounds.contains_key(exclusive);
            if order == beyond || (exclusive && order.is_eq()) {
                let or_equal = if exclusive { "" } else { " or equal to" };
                self.invalid(path, number.clone(), format_args!("be {side} than{or_equal} {bound}"));
            }
        }
    }

    fn size(&mut self, node: &Node, size: usize, [least, most, unit]: [&str; 3], path: &Path) {
        if let Some(least) = count(node, least).filter(|least| size < *least) {
            self.invalid(path, size, format_args!("have at least {least} {unit}"));
        }
        self.causes
            .extend(count(node, most).filter(|most| size > *most).map(|most| Cause::too_many(field(path), size, most)));
    }

    fn list(&mut self, node: &Node, items: &[Value], old: Option<&Value>, path: &Path) {
        if let Some(each) = &node.items {
            for (index, (item, old)) in items.iter().zip(node.predecessors(items, old)).enumerate() {
                self.visit(each, item, old, &Path::Index(path, index));
            }
        }
        self.size(node, items.len(), ["minItems", "maxItems", "items"], path);
    }

    fn object(&mut self, node: &Node, entries: &Map, old: Option<&Value>, path: &Path) {
        self.size(node, entries.len(), ["minProperties", "maxProperties", "properties"], path);
        for (name, value) in entries {
            if let Some(member) = node.member(name) {
                let old = old.filter(|_| may_ratchet(path, name)).and_then(|old| old.get(name));
                self.visit(member, value, old, &Path::Field(path, name));
            } else if matches!(node.additional, Additional::Allowed(false)) {
                self.causes.push(Cause::invalid(
                    field(path),
                    name,
                    &format!("{path}.{name} in body is a forbidden property"),
                ));
            }
        }
        let missing = node.required.iter().filter(|name| !entries.contains_key(name));
        self.causes.extend(missing.map(|name| Cause::required(Path::Field(path, name), "")));
    }

    fn alternatives(&mut self, node: &Node, value: &Value, path: &Path) {
        let not = node.not.as_deref().map(std::slice::from_ref).unwrap_or_default();
        for (keyword, options) in
            [("anyOf", &*node.any_of), ("oneOf", &node.one_of), ("allOf", &node.all_of), ("not", not)]
        {
            if options.is_empty() {
                continue;
            }
            let tried = options.iter().map(|option| {
                let mut checker = Checker { in_default: self.in_default, ..Checker::default() };
                checker.visit(option, value, None, path);
                checker
            });
            let (valid, mut failed): (Vec<Checker>, Vec<Checker>) =
                tried.partition(|checker| checker.causes.is_empty());
            let passed = valid.len();
            if keyword != "allOf" {
                failed.sort_by_key(|checker| std::cmp::Reverse(checker.checks));
                failed.truncate((passed == 0 && keyword != "not").into());
            }
            let counted = match (keyword, passed) {
                ("allOf", _) => passed,
                ("anyOf", _) | ("oneOf", 1) => 1,
                _ => 0,
            };
            self.checks += valid.iter().take(counted).chain(&failed).map(|checker| checker.checks).sum::<usize>();
            let (must, finding) = match (keyword, passed) {
                ("anyOf", 0) => ("validate at least one schema", String::new()),
                ("oneOf", 0) => ("validate one and only one schema", ". Found none valid".to_owned()),
                ("oneOf", 2..) => ("validate one and only one schema", format!(". Found {passed} valid alternatives")),
                ("allOf", 0) => ("validate all the schemas", ". None validated".to_owned()),
                ("allOf", _) if !failed.is_empty() => ("validate all the schemas", String::new()),
                ("not", 1) => ("not validate the schema", String::new()),
                _ => continue,
            };
            self.causes.push(Cause::invalid(NOWHERE, "", &format!("\"{path}\" must {must} ({keyword}){finding}")));
            self.causes.extend(failed.into_iter().flat_map(|checker| checker.causes));
        }
    }
}

/// Kubernetes takes a double to be an integer if it is within a billionth of one.
fn is_integer(double: f64) -> bool {
    double.abs() <= MAX_SAFE_INTEGER
        && (double.fract() == 0.0 || (double - double.round()).abs() < 1e-9 * double.round().abs())
}

/// What Go makes of a bound that it compares with an integer. On amd64, one that is out of range becomes the least.
fn whole_part(bound: f64) -> i64 {
    if bound.abs() < i64::MAX as f64 { bound as i64 } else { i64::MIN }
}

fn count(node: &Node, bound: &str) -> Option<usize> {
    node.bounds.get(bound)?.as_i64().map(|count| count.try_into().unwrap_or(0))
}
