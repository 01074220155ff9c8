//! Validates a value against the OpenAPI keywords of its schema.

use std::cmp::Ordering;

use coracle_api::{Cause, Profile, Version};
use coracle_json::{Map, Number, Value};
use coracle_schema::Path;

use super::{ROOT_FIELD, cause_field, may_ratchet};
use crate::structural::{Additional, Format, Structural};

/// The largest integer up to which a double is exact.
const MAX_SAFE_INTEGER: f64 = ((1_u64 << 53) - 1) as f64;

/// Validates `value`. Errors in values that are unchanged from `old` are dropped without a warning. This ratcheting
/// lets a schema be tightened without blocking updates to existing objects.
pub(crate) fn check(
    node: &Structural,
    value: &Value,
    old: Option<&Value>,
    path: &Path,
    profile: Profile,
) -> Vec<Cause> {
    Validator { profile, ..Validator::default() }.run(node, value, old, path)
}

pub(crate) fn check_default(node: &Structural, value: &Value, path: &Path, profile: Profile) -> Vec<Cause> {
    Validator { in_default: true, profile, ..Validator::default() }.run(node, value, None, path)
}

#[derive(Default)]
struct Validator {
    causes: Vec<Cause>,
    /// The number of checks made, counted as Kubernetes does. If all options of a junctor fail, the errors of the one
    /// with the most checks are reported.
    checks: usize,
    in_default: bool,
    profile: Profile,
}

impl Validator {
    /// Runs the checks. Messages name a value by its path from `value`, while each cause's field is prefixed with
    /// `base`.
    fn run(mut self, node: &Structural, value: &Value, old: Option<&Value>, base: &Path) -> Vec<Cause> {
        self.visit(node, value, old, &Path::Root);
        let mut seen = std::collections::HashSet::new();
        self.causes.retain(|cause| seen.insert(cause.to_string()));
        for cause in &mut self.causes {
            cause.field =
                if cause.field == ROOT_FIELD { cause_field(base) } else { Path::Field(base, &cause.field).to_string() };
        }
        self.causes
    }

    fn format<'a>(&self, node: &'a Structural) -> Option<&'a Format> {
        let checks_all = self.in_default || self.profile.is_at_least(Version::V1_35);
        node.format.as_ref().filter(|format| checks_all || !format.only_in_defaults)
    }

    fn invalid(&mut self, path: &Path, value: impl Into<Value>, should: std::fmt::Arguments) {
        self.causes.push(Cause::invalid(cause_field(path), value.into(), &format!("{path} in body should {should}")));
    }

    fn wrong_type(&mut self, path: &Path, wanted: &str, found: &str) {
        self.causes.push(Cause::type_invalid(
            cause_field(path),
            found,
            &format!("{path} in body must be of type {wanted}: {found:?}"),
        ));
    }

    fn visit(&mut self, node: &Structural, value: &Value, old: Option<&Value>, path: &Path) {
        let before = self.causes.len();
        self.checks += match value {
            Value::Null => 0,
            Value::Bool(_) => 4,
            Value::String(_) | Value::Object(_) => 5,
            Value::Number(_) | Value::Array(_) => 6,
        };
        self.check_type(node, value, path);
        match value {
            Value::Null | Value::Bool(_) => {}
            Value::String(text) => self.check_string(node, text, path),
            Value::Number(number) => self.check_number(node, number, path),
            Value::Array(items) => self.check_array(node, items, old, path),
            Value::Object(entries) => self.check_object(node, entries, old, path),
        }
        if !value.is_null() {
            self.junctors(node, value, path);
        }
        // Kubernetes converts a number to the type of each `enum` entry before it compares, which can drop a fraction.
        let matches_entry = |allowed: &Value| match (allowed.as_i64(), value.as_f64()) {
            (Some(whole), Some(given)) if value.as_i64().is_none() => given as i64 == whole,
            (None, Some(given)) => allowed.as_f64() == Some(given),
            _ => allowed == value,
        };
        if !node.allowed.is_empty() && (value.is_null() || !node.allowed.iter().any(matches_entry)) {
            let text = |allowed: &Value| allowed.as_str().map_or_else(|| allowed.to_string(), str::to_owned);
            self.causes.push(Cause::not_supported(
                cause_field(path),
                value,
                &node.allowed.iter().map(text).collect::<Vec<_>>(),
            ));
        }
        if self.causes.len() > before && node.is_unchanged(value, old) {
            self.causes.truncate(before);
        }
    }

    fn check_type(&mut self, node: &Structural, value: &Value, path: &Path) {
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
        let is_valid = match value {
            // Kubernetes checks defaults against a schema in which int-or-string has no type.
            _ if wanted.is_empty() || (node.int_or_string && self.in_default) || wants(found) => true,
            Value::Number(number) => wants("number") || (wants("integer") && number.as_f64().is_some_and(is_integer)),
            // If there is a format, Kubernetes does not check the type of a string or a list.
            Value::String(_) | Value::Array(_) => self.format(node).is_some() && !wants("integer") && !wants("number"),
            _ => false,
        };
        match self.format(node) {
            // If there is a format but no type, Kubernetes rejects anything but a string or a list.
            Some(format) if wanted.is_empty() && !matches!(value, Value::Null | Value::String(_) | Value::Array(_)) => {
                self.wrong_type(path, &format.name, found);
            }
            _ if !is_valid => self.wrong_type(path, wanted, found),
            None if wanted.is_empty() && !value.is_null() => return,
            _ => self.checks += 1,
        }
        self.checks += usize::from(!value.is_null()) + usize::from(value.is_string() && self.format(node).is_some());
    }

    fn check_string(&mut self, node: &Structural, text: &str, path: &Path) {
        let length = || text.chars().count();
        if let Some(max) = count(node, "maxLength").filter(|max| length() > *max) {
            self.causes.push(Cause::too_long(cause_field(path), max));
        } else if let Some(min) = count(node, "minLength").filter(|min| length() < *min) {
            self.invalid(path, text, format_args!("be at least {min} chars long"));
        } else if let Some(pattern) = node.pattern.as_ref().filter(|pattern| !pattern.is_match(text)) {
            self.invalid(path, text, format_args!("match '{}'", pattern.source));
        }
        if let Some(format) = self.format(node).filter(|format| !(format.is_valid)(text)) {
            self.wrong_type(path, &format.name, text);
        }
    }

    fn check_number(&mut self, node: &Structural, number: &Number, path: &Path) {
        let bound = |name| node.bounds.get(name)?.as_f64();
        let given = number.as_f64().unwrap_or_default();
        if let Some(format) = node.numeric_format.filter(|_| self.profile.is_at_least(Version::V1_36)) {
            self.check_range(node, format, number, path);
        }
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

    /// Checks that a number fits its format. Kubernetes also refuses every number if one of the schema's bounds does not.
    fn check_range(&mut self, node: &Structural, format: &str, number: &Number, path: &Path) {
        let fits = |number: f64| match format {
            "int32" => number.fract() == 0.0 && (f64::from(i32::MIN)..=f64::from(i32::MAX)).contains(&number),
            "int64" => number.fract() == 0.0 && number.abs() < 2_f64.powi(63),
            "float" => (number as f32).is_finite(),
            _ => true,
        };
        let checked = number.as_f64().filter(|_| format != "int64" || !number.is_i64());
        let bound = |name| node.bounds.get(name)?.as_f64();
        for (subject, value) in [
            ("Checked", checked),
            ("MultipleOf", bound("multipleOf")),
            ("Minimum boundary", bound("minimum")),
            ("Maximum boundary", bound("maximum")),
        ] {
            if value.is_some_and(|value| !fits(value)) {
                let detail = format!("{subject} value must be of type {} with format {format} in {path}", node.r#type);
                self.causes.push(Cause::invalid(ROOT_FIELD, "", &detail));
            }
        }
    }

    fn check_size(&mut self, node: &Structural, size: usize, [min, max, unit]: [&str; 3], path: &Path) {
        if let Some(min) = count(node, min).filter(|min| size < *min) {
            self.invalid(path, size, format_args!("have at least {min} {unit}"));
        }
        self.causes.extend(
            count(node, max).filter(|max| size > *max).map(|max| Cause::too_many(cause_field(path), size, max)),
        );
    }

    fn check_array(&mut self, node: &Structural, items: &[Value], old: Option<&Value>, path: &Path) {
        if let Some(each) = &node.items {
            for (index, (item, old)) in items.iter().zip(node.correlate_items(items, old)).enumerate() {
                self.visit(each, item, old, &Path::Index(path, index));
            }
        }
        self.check_size(node, items.len(), ["minItems", "maxItems", "items"], path);
    }

    fn check_object(&mut self, node: &Structural, entries: &Map, old: Option<&Value>, path: &Path) {
        self.check_size(node, entries.len(), ["minProperties", "maxProperties", "properties"], path);
        for (name, value) in entries {
            if let Some(member) = node.member(name) {
                let old = old.filter(|_| may_ratchet(path, name)).and_then(|old| old.get(name));
                self.visit(member, value, old, &Path::Field(path, name));
            } else if matches!(node.additional, Additional::Allowed(false)) {
                self.causes.push(Cause::invalid(
                    cause_field(path),
                    name,
                    &format!("{path}.{name} in body is a forbidden property"),
                ));
            }
        }
        let missing = node.required.iter().filter(|name| !entries.contains_key(name));
        self.causes.extend(missing.map(|name| Cause::required(Path::Field(path, name), "")));
    }

    fn junctors(&mut self, node: &Structural, value: &Value, path: &Path) {
        let not = node.not.as_deref().map(std::slice::from_ref).unwrap_or_default();
        for (keyword, options) in
            [("anyOf", &*node.any_of), ("oneOf", &node.one_of), ("allOf", &node.all_of), ("not", not)]
        {
            if options.is_empty() {
                continue;
            }
            let tried = options.iter().map(|option| {
                let mut validator =
                    Validator { in_default: self.in_default, profile: self.profile, ..Validator::default() };
                validator.visit(option, value, None, path);
                validator
            });
            let (valid, mut failed): (Vec<Validator>, Vec<Validator>) =
                tried.partition(|validator| validator.causes.is_empty());
            let passed = valid.len();
            if keyword != "allOf" {
                failed.sort_by_key(|validator| std::cmp::Reverse(validator.checks));
                failed.truncate((passed == 0 && keyword != "not").into());
            }
            let counted = match (keyword, passed) {
                ("allOf", _) => passed,
                ("anyOf", _) | ("oneOf", 1) => 1,
                _ => 0,
            };
            self.checks += valid.iter().take(counted).chain(&failed).map(|validator| validator.checks).sum::<usize>();
            let (must, finding) = match (keyword, passed) {
                ("anyOf", 0) => ("validate at least one schema", String::new()),
                ("oneOf", 0) => ("validate one and only one schema", ". Found none valid".to_owned()),
                ("oneOf", 2..) => ("validate one and only one schema", format!(". Found {passed} valid alternatives")),
                ("allOf", 0) => ("validate all the schemas", ". None validated".to_owned()),
                ("allOf", _) if !failed.is_empty() => ("validate all the schemas", String::new()),
                ("not", 1) => ("not validate the schema", String::new()),
                _ => continue,
            };
            self.causes.push(Cause::invalid(ROOT_FIELD, "", &format!("\"{path}\" must {must} ({keyword}){finding}")));
            self.causes.extend(failed.into_iter().flat_map(|validator| validator.causes));
        }
    }
}

/// Returns whether Kubernetes counts the double as an integer, which it does within a relative error of a billionth.
fn is_integer(double: f64) -> bool {
    double.abs() <= MAX_SAFE_INTEGER
        && (double.fract() == 0.0 || (double - double.round()).abs() < 1e-9 * double.round().abs())
}

/// Converts a bound to an integer as Go does. On amd64, a bound that is out of range becomes `i64::MIN`.
fn whole_part(bound: f64) -> i64 {
    if bound.abs() < i64::MAX as f64 { bound as i64 } else { i64::MIN }
}

fn count(node: &Structural, bound: &str) -> Option<usize> {
    node.bounds.get(bound)?.as_i64().map(|count| count.try_into().unwrap_or(0))
}
