//! Checks a value against OpenAPI's keywords.

use coracle_api::Cause;
use coracle_json::{Map, Number, Value};
use coracle_schema::Path;

use super::{NOWHERE, field};
use crate::node::{Additional, Node};

/// Whatever is as it was in `old` passes, so that a schema can be tightened without freezing the objects it has.
pub(crate) fn check(node: &Node, value: &Value, old: Option<&Value>, path: &Path) -> Vec<Cause> {
    let mut checker = Checker::default();
    checker.visit(node, value, old, path);
    let mut seen = std::collections::HashSet::new();
    checker.causes.retain(|cause| seen.insert(cause.to_string()));
    checker.causes
}

#[derive(Default)]
struct Checker {
    causes: Vec<Cause>,
    /// Of alternatives that all fail, the one that got furthest explains why.
    checks: usize,
}

impl Checker {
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
        self.checks += 1;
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
        let is_it = |allowed: &Value| {
            allowed == value
                || (allowed.as_number().is_some_and(|it| it.is_f64()) && allowed.as_f64() == value.as_f64())
        };
        if !node.allowed.is_empty() && (value.is_null() || !node.allowed.iter().any(is_it)) {
            let text = |allowed: &Value| allowed.as_str().map_or_else(|| allowed.to_string(), str::to_owned);
            self.causes.push(Cause::not_supported(
                field(path),
                value,
                &node.allowed.iter().map(text).collect::<Vec<_>>(),
            ));
        }
        if self.causes.len() > before && old == Some(value) {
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
        match (&*node.r#type, found) {
            (_, "integer" | "string") if node.int_or_string => {}
            _ if node.int_or_string => self.wrong_type(path, "integer,string", found),
            ("", _) | ("number", "integer") => {}
            (wanted, _) if wanted == found => {}
            (wanted, _) => self.wrong_type(path, wanted, found),
        }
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
        if let Some(format) = node.format.as_ref().filter(|format| !(format.fits)(text)) {
            self.wrong_type(path, &format.name, text);
        }
    }

    fn number(&mut self, node: &Node, number: &Number, path: &Path) {
        // Kubernetes compares an integer with the whole part of a bound.
        let bound =
            |name| node.bounds.get(name)?.as_f64().map(|bound| if number.is_i64() { bound.trunc() } else { bound });
        let given = number.as_f64().unwrap_or_default();
        if let Some(factor) = bound("multipleOf") {
            let times = given / factor;
            let divides = match number.as_i64() {
                Some(whole) => whole.checked_rem(factor as i64) == Some(0),
                None => (times - times.round()).abs() <= 1e-9 * times.abs(),
            };
            if factor <= 0.0 {
                self.invalid(path, number.clone(), format_args!("have a positive multipleOf, and has {factor}"));
            } else if !divides {
                self.invalid(path, number.clone(), format_args!("be a multiple of {factor}"));
            }
        }
        for (name, exclusive, side, sign) in
            [("minimum", "exclusiveMinimum", "greater", 1.0), ("maximum", "exclusiveMaximum", "less", -1.0)]
        {
            let exclusive = node.bounds.contains_key(exclusive);
            if let Some(bound) =
                bound(name).filter(|bound| given * sign < bound * sign || (exclusive && given == *bound))
            {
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
                self.visit(member, value, old.and_then(|old| old.get(name)), &Path::Field(path, name));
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
                let mut checker = Checker::default();
                checker.visit(option, value, None, path);
                checker
            });
            let mut failed: Vec<Checker> = tried.filter(|checker| !checker.causes.is_empty()).collect();
            let passed = options.len() - failed.len();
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
            if keyword != "allOf" {
                failed.sort_by_key(|checker| std::cmp::Reverse(checker.checks));
                failed.truncate((passed == 0).into());
            }
            self.causes.extend(failed.into_iter().flat_map(|checker| checker.causes));
        }
    }
}

fn count(node: &Node, bound: &str) -> Option<usize> {
    node.bounds.get(bound)?.as_i64().map(|count| count.try_into().unwrap_or(0))
}
