//! A place in an object under validation. It knows its path, and spells it out only to report a fault.

use std::cell::RefCell;
use std::fmt;

use coracle_api::Cause;
use coracle_json::Value;

use super::ValueExt;

/// Runs a check on an object, and returns the faults that it reported.
pub fn causes(object: &Value, check: impl FnOnce(At)) -> Vec<Cause> {
    causes_at("", object, &[], check)
}

/// The same for a value that stands at `path`, in a request that had these [`crate::Write::empty_fields`].
pub(super) fn causes_at(path: &str, value: &Value, empty_fields: &[String], check: impl FnOnce(At)) -> Vec<Cause> {
    let report = Report { steps: RefCell::new(Vec::with_capacity(256)), causes: RefCell::default(), empty_fields };
    check(At { value, step: None, report: &report }.field_as("", path));
    report.causes.take()
}

struct Report<'a> {
    /// Every step taken, with the index of the one before it.
    steps: RefCell<Vec<(Option<usize>, Step<'a>)>>,
    causes: RefCell<Vec<Cause>>,
    empty_fields: &'a [String],
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    Index(usize),
    Key(&'a str),
}

#[derive(Clone, Copy)]
pub struct At<'a> {
    /// Null if the field is absent.
    pub value: &'a Value,
    step: Option<usize>,
    report: &'a Report<'a>,
}

impl<'a> At<'a> {
    fn step(self, step: Step<'a>, value: &'a Value) -> Self {
        let mut steps = self.report.steps.borrow_mut();
        steps.push((self.step, step));
        Self { value, step: Some(steps.len() - 1), report: self.report }
    }

    /// Goes down a dotted path.
    pub fn field(self, path: &'a str) -> Self {
        self.step(Step::Field(path), self.value.at(path))
    }

    /// The field, if it is present.
    pub fn given(self, path: &'a str) -> Option<Self> {
        Some(self.value.at(path)).filter(|value| !value.is_null()).map(|value| self.step(Step::Field(path), value))
    }

    /// Checks the field, if it is present.
    pub fn when(self, path: &'a str, check: impl FnOnce(Self)) {
        if let Some(field) = self.given(path) {
            check(field);
        }
    }

    pub fn index(self, index: usize) -> Self {
        self.step(Step::Index(index), &self.value[index])
    }

    pub fn key(self, key: &'a str) -> Self {
        self.step(Step::Key(key), &self.value[key])
    }

    /// The items of the list at `path`. The empty path is this place.
    pub fn each(self, path: &'a str) -> impl Iterator<Item = Self> {
        let list = self.field(path);
        (0..list.len()).map(move |index| list.index(index))
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        self.each("")
    }

    /// The entries of this map, each at `[key]`.
    pub fn entries(self) -> impl Iterator<Item = (&'a str, Self)> {
        self.value.map("").map(move |(key, value)| (key, self.step(Step::Key(key), value)))
    }

    /// This value, reported under another place's path. Kubernetes often names a parent, or misspells a field.
    pub fn reported_at(self, place: Self) -> Self {
        Self { value: self.value, ..place }
    }

    /// The field at `path`, reported under the name `shown`.
    pub fn field_as(self, path: &str, shown: &'a str) -> Self {
        self.step(Step::Field(shown), self.value.at(path))
    }

    /// This value, with a path that starts afresh at `shown`.
    pub fn rooted(self, shown: &'a str) -> Self {
        Self { step: None, ..self }.field_as("", shown)
    }

    /// Checks a value that is derived from this one, as if it stood here.
    pub fn check_instead(self, value: &Value, check: impl FnOnce(At)) {
        let found = causes_at(&self.to_string(), value, self.report.empty_fields, check);
        self.report.causes.borrow_mut().extend(found);
    }

    /// Whether the request gave this list or map as `[]` or `{}`, which otherwise reads as absent.
    pub fn was_sent_empty(self) -> bool {
        !self.report.empty_fields.is_empty() && self.report.empty_fields.contains(&self.to_string())
    }

    pub fn report(self, cause: Cause) {
        self.report.causes.borrow_mut().push(cause);
    }

    /// Runs a check, and says whether it reported nothing.
    pub fn passes(self, check: impl FnOnce(Self)) -> bool {
        let before = self.report.causes.borrow().len();
        check(self);
        self.report.causes.borrow().len() == before
    }

    pub fn is_set(self) -> bool {
        !self.value.is_null()
    }

    pub fn has(self, path: &str) -> bool {
        self.value.has(path)
    }

    /// Absent, or an empty string, list or map.
    pub fn is_empty(self) -> bool {
        self.len() == 0 && !self.value.is_number() && !self.value.is_boolean()
    }

    /// The length of a list, map or string.
    pub fn len(self) -> usize {
        match self.value {
            Value::Array(items) => items.len(),
            Value::Object(entries) => entries.len(),
            _ => self.text().len(),
        }
    }

    pub fn text(self) -> &'a str {
        self.value.text("")
    }

    pub fn int(self) -> i64 {
        self.value.int("")
    }

    pub fn flag(self) -> bool {
        self.value.flag("")
    }
}

/// The path: `spec.containers[0].resources.limits[cpu]`.
impl fmt::Display for At<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = self.report.steps.borrow();
        let chain: Vec<usize> = std::iter::successors(self.step, |index| steps[*index].0).collect();
        let mut dot = "";
        for index in chain.into_iter().rev() {
            match steps[index].1 {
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
