//! The one-line rules that validation is written in.
//!
//! A rule judges an absent value as its zero. To skip an absent one: `spec.when("weight", At::positive)`.

use std::collections::HashSet;
use std::hash::Hash;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use coracle_api::Cause;
use coracle_api::names::Check;
use coracle_json::Value;

use super::syntax::is_dual_stack;
use super::{At, ValueExt};

impl<'a> At<'a> {
    pub fn invalid(self, detail: &str) {
        self.report(Cause::invalid(self, self.value, detail));
    }

    pub fn missing(self, detail: &str) {
        self.report(Cause::required(self, detail));
    }

    pub fn forbidden(self, detail: &str) {
        self.report(Cause::forbidden(self, detail));
    }

    pub fn duplicate(self) {
        self.report(Cause::duplicate(self, self.value));
    }

    pub fn not_found(self) {
        self.report(Cause::not_found(self, self.value));
    }

    pub fn unsupported(self, supported: &[&str]) {
        self.report(Cause::not_supported(self, self.text(), supported));
    }

    /// A warning, for `Row::warn`.
    pub fn advise(self, advice: impl Into<String>) {
        self.report(Cause::new("", self, advice));
    }

    pub fn invalid_if(self, broken: bool, detail: &str) {
        if broken {
            self.invalid(detail);
        }
    }

    pub fn missing_if(self, broken: bool, detail: &str) {
        if broken {
            self.missing(detail);
        }
    }

    pub fn forbidden_if(self, broken: bool, detail: &str) {
        if broken {
            self.forbidden(detail);
        }
    }

    /// Forbidden if present.
    pub fn absent(self, detail: &str) {
        self.forbidden_if(self.is_set(), detail);
    }

    /// Forbidden if present, even as `[]` or `{}`.
    pub fn omitted(self, detail: &str) {
        self.forbidden_if(self.is_set() || self.was_sent_empty(), detail);
    }

    /// This place, unless it is absent or empty.
    pub fn nonempty(self) -> Option<Self> {
        (!self.is_empty()).then_some(self)
    }

    /// Like `nonempty`, and reports what is not.
    pub fn required(self) -> Option<Self> {
        self.missing_if(self.is_empty(), "");
        self.nonempty()
    }

    /// Each of these fields must not be empty.
    pub fn requires(self, fields: &[&'a str]) {
        for field in fields {
            self.field(field).required();
        }
    }

    /// One fault for each rule that the text breaks.
    pub fn syntax(self, check: Check) {
        self.syntax_of(self.text(), check);
    }

    /// The same for other text, such as a key, that is reported here.
    pub fn syntax_of(self, text: &str, check: Check) {
        for fault in check(text) {
            self.report(Cause::invalid(self, text, &fault));
        }
    }

    /// Required, and well formed.
    pub fn needs(self, check: Check) {
        self.missing_if(self.is_empty(), "");
        self.may_be(check);
    }

    /// Empty, or well formed.
    pub fn may_be(self, check: Check) {
        if !self.is_empty() {
            self.syntax(check);
        }
    }

    pub fn one_of(self, supported: &[&str]) {
        if !supported.contains(&self.text()) {
            self.unsupported(supported);
        }
    }

    /// Absent, or one of these.
    pub fn maybe_one_of(self, supported: &[&str]) {
        if self.is_set() {
            self.one_of(supported);
        }
    }

    /// Required, and one of these.
    pub fn needs_one_of(self, supported: &[&str]) {
        if self.required().is_some() {
            self.one_of(supported);
        }
    }

    /// For a number or a quantity.
    pub fn non_negative(self) {
        self.invalid_if(self.int() < 0 || self.text().starts_with('-'), "must be greater than or equal to 0");
    }

    /// For a number or a quantity.
    pub fn positive(self) {
        let amount = self.value.quantity("");
        self.invalid_if(self.int() <= 0 && (amount.is_zero() || amount.is_negative()), "must be greater than zero");
    }

    pub fn within(self, range: RangeInclusive<i64>) {
        if !range.contains(&self.int()) {
            self.invalid(&format!("must be between {} and {}, inclusive", range.start(), range.end()));
        }
    }

    pub fn port(self) {
        self.within(1..=65535);
    }

    /// A port's number or name.
    pub fn port_or_name(self) {
        if self.value.is_string() { self.syntax(super::syntax::port_name) } else { self.port() }
    }

    /// A count that is not negative, or a text such as `25%`.
    pub fn count_or_percent(self) {
        if self.value.is_string() {
            self.invalid_if(self.percent().is_none(), "must be a whole number, or one followed by '%'");
        } else {
            self.non_negative();
        }
    }

    pub fn at_most_100_percent(self) {
        self.invalid_if(self.percent() > Some(100), "must not be greater than 100%");
    }

    pub fn percent(self) -> Option<i64> {
        let digits = self.text().strip_suffix('%')?;
        (!digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit())).then(|| digits.parse().unwrap_or(i64::MAX))
    }

    pub fn max_bytes(self, most: usize) {
        if self.len() > most {
            self.report(Cause::too_long(self, most));
        }
    }

    pub fn max_items(self, most: usize) {
        if self.len() > most {
            self.report(Cause::too_many(self, self.len(), most));
        }
    }

    /// A duplicate if `seen` already has the key.
    pub fn unique_by<K: Eq + Hash>(self, key: K, seen: &mut HashSet<K>) {
        if !seen.insert(key) {
            self.duplicate();
        }
    }

    pub fn unique(self, seen: &mut HashSet<&'a str>) {
        self.unique_by(self.text(), seen);
    }

    /// Each of these fields must be as it is in `old`, the former value of this place.
    pub fn keeps(self, old: &Value, fields: &[&'a str]) {
        for field in fields.iter().map(|path| (self.field(path), old.at(path))).filter(|(new, old)| new.value != *old) {
            self.report(Cause::immutable(field.0, field.0.value));
        }
    }

    /// For a list of these addresses. One that does not parse gets a second cause, as in Kubernetes.
    pub fn one_of_each_family(self, addresses: &[Option<IpAddr>]) {
        if addresses.len() > 1 {
            if addresses.contains(&None) {
                self.report(Cause::new(
                    "InternalError",
                    self,
                    "Internal error: cannot tell the family of each address",
                ));
            }
            self.invalid_if(
                !is_dual_stack(addresses.iter().copied()),
                "may specify no more than one for each IP family",
            );
        }
    }

    /// Checks the JSON in this annotation as a list of a built-in type, such as `api.core.v1.Taint`. Returns false if
    /// it is not one.
    pub fn check_json_list(self, type_name: &str, check: impl FnOnce(At)) -> bool {
        let Ok(mut parsed) = self.text().parse::<Value>() else { return false };
        let fits = |item: &mut Value| {
            coracle_schema::builtin::find(type_name)
                .is_some_and(|schema| coracle_schema::normalise(schema, item).is_ok())
        };
        let well_typed = match &mut parsed {
            Value::Null => true,
            Value::Array(items) => items.iter_mut().all(fits),
            _ => false,
        };
        if well_typed {
            self.check_instead(&parsed, check);
        }
        well_typed
    }

    /// The member of a union that is present. Each one after the first is forbidden.
    pub fn choice(self, members: &[&'a str]) -> Option<(&'a str, Self)> {
        let mut present = members.iter().filter_map(|name| Some((*name, self.given(name)?)));
        let first = present.next()?;
        present.for_each(|(_, extra)| extra.forbidden(&format!("may not be given together with {}", first.0)));
        Some(first)
    }

    /// How many of these fields are present.
    pub fn count(self, fields: &[&str]) -> usize {
        fields.iter().filter(|field| self.has(field)).count()
    }
}
