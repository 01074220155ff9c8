//! Puts differences into words.

use serde::Serialize;

use super::redactor::{HIDDEN, Redactor};
use crate::compare::{Change, Difference};
use crate::state::{self, UID};

/// A longer value is cut to the part around its first difference.
const MAX_VALUE_CHARS: usize = 160;

/// One difference, as a pair of lines of a diff.
#[derive(Debug, Serialize)]
pub(crate) struct DiffEntry {
    /// Empty if the difference is that the controller ended.
    pub(crate) object: String,
    /// Empty if the difference is about the whole object.
    pub(crate) field: String,
    /// What an undisturbed run has. `None` if it has no such field.
    pub(crate) expected: Option<String>,
    /// What this run has.
    pub(crate) actual: Option<String>,
    /// The difference in a few words, for a title.
    pub(crate) summary: String,
}

impl DiffEntry {
    pub(super) fn new(difference: &Difference, redactor: &Redactor) -> Self {
        let Difference { object, path, change } = difference;
        let pair = |expected: &str, actual: &str| (Some(expected.to_owned()), Some(actual.to_owned()));
        let (summary, (expected, actual)) = match change {
            Change::Count { expected, actual } => {
                let summary = match (expected, actual) {
                    (_, 0) => format!("{object} is missing"),
                    (0, _) => format!("{object} is there and should not be"),
                    _ => format!("there are {actual} of {object}, not {expected}"),
                };
                (summary, pair(&count(*expected), &count(*actual)))
            }
            Change::Value { expected, actual } => {
                let hide = |value: &String| {
                    if state::is_secret_data(object, path) { HIDDEN.to_owned() } else { redactor.hide(value) }
                };
                let expected = expected.as_ref().map(hide);
                let actual = actual.as_ref().map(hide);
                let clipped =
                    (clip(expected.as_deref(), actual.as_deref()), clip(actual.as_deref(), expected.as_deref()));
                (format!("{path} of {object} is wrong"), clipped)
            }
            Change::Unlinked { origin: (origin, origin_path) } => (
                format!("{path} of {object} does not match {origin}"),
                pair(&format!("the same as {origin_path} of {origin}"), "another value"),
            ),
            Change::Replaced if path == UID => (
                format!("{object} was deleted and made again"),
                pair("the uid that it had", "a new uid, so it is another object"),
            ),
            Change::Replaced => {
                (format!("{path} of {object} was replaced"), pair("the value that it had", "a new value"))
            }
            Change::Creates { expected, actual } => (
                format!("{object} was created too often"),
                pair(&format!("created {}", times(*expected)), &format!("created {}", times(*actual))),
            ),
            Change::StuckDeleting { finalizers } => (
                format!("{object} is never deleted"),
                pair(
                    "does not exist",
                    &format!("is being deleted, and is kept by the finalizers [{}]", finalizers.join(", ")),
                ),
            ),
            Change::KeepsChanging { times: writes } => (
                format!("the controller never rests: {object} keeps changing"),
                pair("stops changing", &format!("still changes, after {writes} writes")),
            ),
            Change::Exited { status } => {
                ("the controller ended".to_owned(), pair("keeps running", &format!("ended ({status})")))
            }
        };
        Self { object: object.clone(), field: path.clone(), expected, actual, summary }
    }
}

fn count(objects: usize) -> String {
    match objects {
        0 => "does not exist".to_owned(),
        1 => "exists".to_owned(),
        many => format!("exists {many} times"),
    }
}

fn times(count: usize) -> String {
    if count == 1 { "once".to_owned() } else { format!("{count} times") }
}

fn clip(value: Option<&str>, other: Option<&str>) -> Option<String> {
    let value = value?;
    if value.chars().count() <= MAX_VALUE_CHARS {
        return Some(value.to_owned());
    }
    let shared = value.chars().zip(other.unwrap_or_default().chars()).take_while(|(left, right)| left == right).count();
    let start = shared.saturating_sub(MAX_VALUE_CHARS / 4);
    let part = String::from_iter(value.chars().skip(start).take(MAX_VALUE_CHARS));
    Some(format!("{}{part}…", if start > 0 { "…" } else { "" }))
}
