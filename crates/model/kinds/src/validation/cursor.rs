//! The cursor with which validation walks an object and reports errors.
//!
//! A rule treats an absent value as its zero value. To skip an absent one, write `spec.if_set("weight",
//! Cursor::positive)`.
//!
//! Many methods are `#[inline(never)]`. They have hundreds of callers, and inlining them makes release builds much
//! slower.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt;
use std::hash::Hash;
use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::ops::{Range, RangeInclusive};

use coracle_api::names::Check;
use coracle_api::{Cause, Profile};
use coracle_json::Value;

use super::syntax::is_dual_stack;
use crate::{ValueExt, Write};

/// Runs `check` on an object, and returns the errors that it reported.
pub fn causes_with(profile: Profile, object: &Value, check: impl FnOnce(Cursor)) -> Vec<Cause> {
    causes_at(Context { profile, stored: &Value::Null, empty_fields: &[] }, "", object, check)
}

/// Like [`causes_with`], for a check that is the same under every profile.
pub fn causes(object: &Value, check: impl FnOnce(Cursor)) -> Vec<Cause> {
    causes_with(Profile::default(), object, check)
}

/// Like [`causes_with`], for a check that also needs the stored object or the fields that were sent empty.
pub(crate) fn causes_of(write: Write, object: &Value, check: impl FnOnce(Cursor)) -> Vec<Cause> {
    let stored = write.old.unwrap_or(&Value::Null);
    causes_at(Context { profile: write.profile, stored, empty_fields: write.empty_fields }, "", object, check)
}

fn causes_at(context: Context, path: &str, value: &Value, check: impl FnOnce(Cursor)) -> Vec<Cause> {
    let report = Report { steps: RefCell::new(Vec::with_capacity(128)), causes: RefCell::default(), context };
    check(Cursor { value, step: None, report: &report }.field_as("", path));
    report.causes.take()
}

#[derive(Clone, Copy)]
struct Context<'a> {
    profile: Profile,
    stored: &'a Value,
    empty_fields: &'a [String],
}

struct Report<'a> {
    /// All steps that any cursor has taken, each with the number of its parent, counting from one. A path is only
    /// formatted when an error is reported.
    steps: RefCell<Vec<(Option<NonZeroUsize>, Step<'a>)>>,
    causes: RefCell<Vec<Cause>>,
    context: Context<'a>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    Index(usize),
    Key(&'a str),
}

/// A position in an object that is being validated. It combines the value there with its `field.Path` and the error
/// list.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    /// The value at this position, which is null if the field is absent.
    pub value: &'a Value,
    step: Option<NonZeroUsize>,
    report: &'a Report<'a>,
}

impl<'a> Cursor<'a> {
    #[inline(never)]
    fn step(self, step: Step<'a>, value: &'a Value) -> Self {
        let mut steps = self.report.steps.borrow_mut();
        steps.push((self.step, step));
        Self { value, step: NonZeroUsize::new(steps.len()), report: self.report }
    }

    /// Returns the version and the gates under which the object is validated.
    pub fn profile(self) -> Profile {
        self.report.context.profile
    }

    /// Returns the whole object that is stored, or null on a create.
    pub(crate) fn stored(self) -> &'a Value {
        self.report.context.stored
    }

    /// Moves to the field at a dotted path.
    #[inline(never)]
    pub fn field(self, path: &'a str) -> Self {
        self.step(Step::Field(path), self.value.at(path))
    }

    /// Moves to the field at a dotted path, if that field is present.
    #[inline(never)]
    pub fn field_if_set(self, path: &'a str) -> Option<Self> {
        Some(self.value.at(path)).filter(|value| !value.is_null()).map(|value| self.step(Step::Field(path), value))
    }

    /// Runs `check` on the field at a dotted path, if that field is present.
    pub fn if_set(self, path: &'a str, check: impl FnOnce(Self)) {
        if let Some(field) = self.field_if_set(path) {
            check(field);
        }
    }

    /// Moves to an item of this list.
    #[inline(never)]
    pub fn index(self, index: usize) -> Self {
        self.step(Step::Index(index), &self.value[index])
    }

    /// Moves to an entry of this map, whose path ends in `[key]`.
    #[inline(never)]
    pub fn key(self, key: &'a str) -> Self {
        self.step(Step::Key(key), &self.value[key])
    }

    /// Iterates over the items of the list at `path`.
    #[inline(never)]
    pub fn items_at(self, path: &'a str) -> impl Iterator<Item = Self> {
        let list = self.field_if_set(path);
        Items { list: list.unwrap_or(self), indexes: 0..list.map_or(0, Self::len) }
    }

    /// Iterates over the items of this list.
    pub fn items(self) -> impl Iterator<Item = Self> {
        self.items_at("")
    }

    /// Iterates over the entries of this map, whose paths end in `[key]`.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.value.map("").map(move |(key, value)| (key, self.step(Step::Key(key), value)))
    }

    /// Keeps this value but takes the path of `place`. Kubernetes often reports an error on a parent or a sibling.
    pub fn reported_at(self, place: Self) -> Self {
        Self { value: self.value, ..place }
    }

    /// Moves to the field at `path`, but reports errors under the name `shown`, for the cases in which Kubernetes does.
    #[inline(never)]
    pub fn field_as(self, path: &str, shown: &'a str) -> Self {
        self.step(Step::Field(shown), self.value.at(path))
    }

    /// Moves to the child `name` and shows it as a field, although the schema has no such field. Kubernetes reports some
    /// errors under map keys that are written as fields, and under names that do not exist. `name` is not split at dots.
    pub fn pseudo_field(self, name: &'a str) -> Self {
        self.step(Step::Field(name), &self.value[name])
    }

    /// Keeps this value but replaces its whole path with `shown`.
    #[inline(never)]
    pub fn with_root_path(self, shown: &'a str) -> Self {
        Self { step: None, ..self }.field_as("", shown)
    }

    /// Runs `check` on another value, such as a parsed annotation, as if that value were at this position.
    pub fn check_value(self, value: &Value, check: impl FnOnce(Cursor)) {
        let found = causes_at(self.report.context, &self.to_string(), value, check);
        self.report.causes.borrow_mut().extend(found);
    }

    /// Returns whether the request sent this list or map as `[]` or `{}`. After normalising, it looks absent.
    #[inline(never)]
    pub fn was_sent_empty(self) -> bool {
        let empty_fields = self.report.context.empty_fields;
        !empty_fields.is_empty() && empty_fields.contains(&self.to_string())
    }

    /// Adds an error to the list.
    #[inline(never)]
    pub fn report(self, cause: Cause) {
        self.report.causes.borrow_mut().push(cause);
    }

    /// Runs `check`, and returns whether it reported no error.
    pub fn passes(self, check: impl FnOnce(Self)) -> bool {
        let before = self.error_count();
        check(self);
        self.error_count() == before
    }

    #[inline(never)]
    fn error_count(self) -> usize {
        self.report.causes.borrow().len()
    }

    /// Returns whether the value is present.
    pub fn is_set(self) -> bool {
        !self.value.is_null()
    }

    /// Returns whether the field at a dotted path is present.
    pub fn has(self, path: &str) -> bool {
        self.value.has(path)
    }

    /// Returns whether the value is absent, or is an empty string, list or map.
    #[inline(never)]
    pub fn is_empty(self) -> bool {
        self.len() == 0 && !self.value.is_number() && !self.value.is_boolean()
    }

    /// Returns the length of a list, a map or a string.
    #[inline(never)]
    pub fn len(self) -> usize {
        match self.value {
            Value::Array(items) => items.len(),
            Value::Object(entries) => entries.len(),
            _ => self.text().len(),
        }
    }

    /// Returns the value as a string, which is empty for any other type.
    #[inline(never)]
    pub fn text(self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    /// Returns the value as an integer, which is zero for any other type.
    pub fn int(self) -> i64 {
        self.value.as_i64().unwrap_or_default()
    }

    /// Returns whether the value is `true`.
    pub fn flag(self) -> bool {
        self.value.as_bool().unwrap_or_default()
    }

    /// Reports that the value is invalid.
    #[inline(never)]
    pub fn invalid(self, detail: &str) {
        self.report(Cause::invalid(self, self.value, detail));
    }

    /// Reports that a value is required here.
    #[inline(never)]
    pub fn missing(self, detail: &str) {
        self.report(Cause::required(self, detail));
    }

    /// Reports that this field is forbidden.
    #[inline(never)]
    pub fn forbidden(self, detail: &str) {
        self.report(Cause::forbidden(self, detail));
    }

    /// Reports that the value is a duplicate.
    #[inline(never)]
    pub fn duplicate(self) {
        self.report(Cause::duplicate(self, self.value));
    }

    /// Reports that the value refers to something that does not exist.
    #[inline(never)]
    pub fn not_found(self) {
        self.report(Cause::not_found(self, self.value));
    }

    /// Reports that the value is not one of `supported`.
    #[inline(never)]
    pub fn unsupported(self, supported: &[&str]) {
        self.report(Cause::not_supported(self, self.text(), supported));
    }

    /// Reports a warning. Use it only in the functions that collect warnings, because elsewhere it would count as an
    /// error.
    #[inline(never)]
    pub fn warn(self, message: &str) {
        self.report(Cause::new("", self, message));
    }

    /// Reports that the value is invalid if `broken` is true.
    pub fn invalid_if(self, broken: bool, detail: &str) {
        if broken {
            self.invalid(detail);
        }
    }

    /// Reports that a value is required if `broken` is true.
    pub fn missing_if(self, broken: bool, detail: &str) {
        if broken {
            self.missing(detail);
        }
    }

    /// Reports that this field is forbidden if `broken` is true.
    pub fn forbidden_if(self, broken: bool, detail: &str) {
        if broken {
            self.forbidden(detail);
        }
    }

    /// Reports that this field is forbidden if it is present.
    #[inline(never)]
    pub fn forbid_if_set(self, detail: &str) {
        self.forbidden_if(self.is_set(), detail);
    }

    /// Reports that this field is forbidden if it was sent, even as `[]` or `{}`.
    #[inline(never)]
    pub fn forbid_if_sent(self, detail: &str) {
        self.forbidden_if(self.is_set() || self.was_sent_empty(), detail);
    }

    /// Returns this cursor, unless the value is absent or empty.
    pub fn nonempty(self) -> Option<Self> {
        (!self.is_empty()).then_some(self)
    }

    /// Like `nonempty`, but also reports an absent or empty value as required.
    #[inline(never)]
    pub fn required(self) -> Option<Self> {
        self.missing_if(self.is_empty(), "");
        self.nonempty()
    }

    /// Requires each of these fields to be non-empty.
    #[inline(never)]
    pub fn require_fields(self, fields: &[&'a str]) {
        for field in fields {
            self.field(field).required();
        }
    }

    /// Reports one error for each syntax rule that the value breaks.
    #[inline(never)]
    pub fn check_syntax(self, check: Check) {
        self.check_syntax_of(self.text(), check);
    }

    /// Like `check_syntax`, for other text that is reported at this position, such as a map key.
    #[inline(never)]
    pub fn check_syntax_of(self, text: &str, check: Check) {
        for error in check(text) {
            self.report(Cause::invalid(self, text, &error));
        }
    }

    /// Requires a non-empty value, and checks its syntax.
    #[inline(never)]
    pub fn require_syntax(self, check: Check) {
        self.missing_if(self.is_empty(), "");
        self.check_syntax_if_set(check);
    }

    /// Checks the syntax of the value, unless it is absent or empty.
    #[inline(never)]
    pub fn check_syntax_if_set(self, check: Check) {
        if !self.is_empty() {
            self.check_syntax(check);
        }
    }

    /// Requires the value to be one of `supported`.
    #[inline(never)]
    pub fn one_of(self, supported: &[&str]) {
        if !supported.contains(&self.text()) {
            self.unsupported(supported);
        }
    }

    /// Requires the value to be one of `supported`, unless it is absent.
    #[inline(never)]
    pub fn one_of_if_set(self, supported: &[&str]) {
        if self.is_set() {
            self.one_of(supported);
        }
    }

    /// Like `one_of`, but reports an empty value as required instead of unsupported.
    #[inline(never)]
    pub fn require_one_of(self, supported: &[&str]) {
        if self.required().is_some() {
            self.one_of(supported);
        }
    }

    /// Requires a number or a quantity to be at least zero.
    #[inline(never)]
    pub fn non_negative(self) {
        self.invalid_if(self.int() < 0 || self.text().starts_with('-'), "must be greater than or equal to 0");
    }

    /// Requires a number or a quantity to be above zero.
    #[inline(never)]
    pub fn positive(self) {
        let amount = self.value.quantity("");
        self.invalid_if(self.int() <= 0 && (amount.is_zero() || amount.is_negative()), "must be greater than zero");
    }

    /// Requires an integer to be within `range`.
    #[inline(never)]
    pub fn within(self, range: RangeInclusive<i64>) {
        if !range.contains(&self.int()) {
            self.invalid(&format!("must be between {} and {}, inclusive", range.start(), range.end()));
        }
    }

    /// Requires a valid port number.
    pub fn port(self) {
        self.within(1..=65535);
    }

    /// Requires a valid port number or port name.
    pub fn port_or_name(self) {
        if self.value.is_string() { self.check_syntax(super::syntax::port_name) } else { self.port() }
    }

    /// Requires a non-negative integer, or a percentage such as `25%`.
    pub fn count_or_percent(self) {
        if self.value.is_string() {
            self.invalid_if(self.percent().is_none(), "must be a whole number, or one followed by '%'");
        } else {
            self.non_negative();
        }
    }

    /// Requires a percentage not to exceed 100. An integer always passes.
    pub fn at_most_100_percent(self) {
        self.invalid_if(self.percent() > Some(100), "must not be greater than 100%");
    }

    /// Returns the number in a percentage such as `25%`.
    pub fn percent(self) -> Option<i64> {
        let digits = self.text().strip_suffix('%')?;
        (!digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit())).then(|| digits.parse().unwrap_or(i64::MAX))
    }

    /// Limits the length of a string.
    #[inline(never)]
    pub fn max_bytes(self, max: usize) {
        if self.len() > max {
            self.report(Cause::too_long(self, max));
        }
    }

    /// Limits the length of a list or a map.
    #[inline(never)]
    pub fn max_items(self, max: usize) {
        if self.len() > max {
            self.report(Cause::too_many(self, self.len(), max));
        }
    }

    /// Reports the value as a duplicate if `seen` already has `key`, and adds the key otherwise.
    #[inline(never)]
    pub fn unique_by<K: Eq + Hash>(self, key: K, seen: &mut HashSet<K>) {
        if !seen.insert(key) {
            self.duplicate();
        }
    }

    /// Reports a string as a duplicate if `seen` already has it, and adds it otherwise.
    #[inline(never)]
    pub fn unique(self, seen: &mut HashSet<&'a str>) {
        self.unique_by(self.text(), seen);
    }

    /// Requires each of these fields to be the same as in `old`, which is the old value at this position.
    #[inline(never)]
    pub fn check_immutable(self, old: &Value, fields: &[&'a str]) {
        for field in fields.iter().map(|path| (self.field(path), old.at(path))).filter(|(new, old)| new.value != *old) {
            self.report(Cause::immutable(field.0, field.0.value));
        }
    }

    /// Requires this list, which parsed to `addresses`, to have at most one address of each IP family. As in
    /// Kubernetes, an address that does not parse causes a second error.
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

    /// Parses this annotation as a JSON list of a built-in type, such as `api.core.v1.Taint`, and runs `check` on it.
    /// Returns false if it is not such a list.
    pub fn check_json_list(self, type_name: &str, check: impl FnOnce(Cursor)) -> bool {
        let Ok(mut parsed) = self.text().parse::<Value>() else { return false };
        let is_well_formed = |item: &mut Value| {
            coracle_schema::builtin::find(type_name)
                .is_some_and(|schema| coracle_schema::normalise(schema, item).is_ok())
        };
        let well_typed = match &mut parsed {
            Value::Null => true,
            Value::Array(items) => items.iter_mut().all(is_well_formed),
            _ => false,
        };
        if well_typed {
            self.check_value(&parsed, check);
        }
        well_typed
    }

    /// Returns the first of `members` that is present, and reports each further one as forbidden.
    pub fn union_member(self, members: &[&'a str]) -> Option<(&'a str, Self)> {
        let mut present = members.iter().filter_map(|name| Some((*name, self.field_if_set(name)?)));
        let first = present.next()?;
        present.for_each(|(_, extra)| extra.forbidden(&format!("may not be given together with {}", first.0)));
        Some(first)
    }

    /// Returns how many of these fields are present.
    #[inline(never)]
    pub fn count(self, fields: &[&str]) -> usize {
        fields.iter().filter(|field| self.has(field)).count()
    }
}

/// The iterator of [`Cursor::items_at`]. It is a named type, and not a closure, so that all loops share one `next`.
struct Items<'a> {
    list: Cursor<'a>,
    indexes: Range<usize>,
}

impl<'a> Iterator for Items<'a> {
    type Item = Cursor<'a>;

    #[inline(never)]
    fn next(&mut self) -> Option<Cursor<'a>> {
        self.indexes.next().map(|index| self.list.index(index))
    }
}

/// Displays the path, such as `spec.containers[0].resources.limits[cpu]`.
impl fmt::Display for Cursor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.report.steps.borrow();
        let chain: Vec<_> = std::iter::successors(self.step, |number| steps[number.get() - 1].0).collect();
        let mut dot = "";
        for number in chain.into_iter().rev() {
            match steps[number.get() - 1].1 {
                Step::Field("") => continue,
                Step::Field(name) => write!(f, "{dot}{name}")?,
                Step::Index(index) => write!(f, "[{index}]")?,
                Step::Key(key) => write!(f, "[{key}]")?,
            }
            dot = ".";
        }
        Ok(())
    }
}
