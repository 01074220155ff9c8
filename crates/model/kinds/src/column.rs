//! Builders for printer columns, and the formatting that their cells share.

use coracle_api::Time;
use coracle_json::Value;

use crate::validation::labels::parse_selector;
use crate::{Column, ValueExt};

pub(crate) const NAME: PrinterColumn =
    PrinterColumn { format: "name", ..field("Name", "The object's name.", "metadata.name") };
pub(crate) const AGE: PrinterColumn =
    timed("Age", "How long ago it was created.", |object, now| age_of(object, "metadata.creationTimestamp", now));
pub(crate) const CREATED_AT: PrinterColumn =
    field("Created At", "When it was created.", "metadata.creationTimestamp").typed("date");

/// A column of `kubectl get`, with the function that computes its cell.
#[derive(Clone, Copy)]
pub(crate) struct PrinterColumn {
    name: &'static str,
    description: &'static str,
    r#type: &'static str,
    format: &'static str,
    priority: i32,
    cell: Cell,
}

#[derive(Clone, Copy)]
enum Cell {
    Field(&'static str, &'static str),
    Count(&'static str),
    Flag(&'static str),
    Text(fn(&Value) -> String),
    Timed(fn(&Value, Time) -> String),
    Any(fn(&Value) -> Value),
}

const fn printed(name: &'static str, description: &'static str, cell: Cell) -> PrinterColumn {
    PrinterColumn { name, description, r#type: "string", format: "", priority: 0, cell }
}

/// A column that shows the string at `path`.
pub(crate) const fn field(name: &'static str, description: &'static str, path: &'static str) -> PrinterColumn {
    field_or(name, description, path, "")
}

/// A column that shows the string at `path`, or a placeholder such as `<none>` if that is empty.
pub(crate) const fn field_or(
    name: &'static str,
    description: &'static str,
    path: &'static str,
    absent: &'static str,
) -> PrinterColumn {
    printed(name, description, Cell::Field(path, absent))
}

/// A column that shows the number at `path`, or the length of the list or map there.
pub(crate) const fn count(name: &'static str, description: &'static str, path: &'static str) -> PrinterColumn {
    printed(name, description, Cell::Count(path)).typed("integer")
}

/// A column that shows the boolean at `path`.
pub(crate) const fn flag(name: &'static str, description: &'static str, path: &'static str) -> PrinterColumn {
    printed(name, description, Cell::Flag(path)).typed("boolean")
}

/// A Name column whose cell is computed, for example to add `(default)`.
pub(crate) const fn name_as(cell: fn(&Value) -> String) -> PrinterColumn {
    PrinterColumn { cell: Cell::Text(cell), ..NAME }
}

/// A column whose cell is computed from the object.
pub(crate) const fn text(name: &'static str, description: &'static str, cell: fn(&Value) -> String) -> PrinterColumn {
    printed(name, description, Cell::Text(cell))
}

/// A column whose cell is computed from the object and the current time.
pub(crate) const fn timed(
    name: &'static str,
    description: &'static str,
    cell: fn(&Value, Time) -> String,
) -> PrinterColumn {
    printed(name, description, Cell::Timed(cell))
}

/// A column whose cell may be any JSON value. Set its declared type with `typed`.
pub(crate) const fn any(name: &'static str, description: &'static str, cell: fn(&Value) -> Value) -> PrinterColumn {
    printed(name, description, Cell::Any(cell))
}

impl PrinterColumn {
    /// Makes the column appear only with `-o wide`.
    pub(crate) const fn wide(self) -> Self {
        Self { priority: 1, ..self }
    }

    pub(crate) const fn narrow(self) -> Self {
        Self { priority: 0, ..self }
    }

    pub(crate) const fn typed(self, r#type: &'static str) -> Self {
        Self { r#type, ..self }
    }

    pub(crate) fn heading(&self) -> Column {
        Column {
            name: self.name.into(),
            r#type: self.r#type.into(),
            format: self.format.into(),
            description: self.description.into(),
            priority: self.priority,
        }
    }

    pub(crate) fn cell(&self, object: &Value, now: Time) -> Value {
        match self.cell {
            Cell::Field(path, absent) => or(object.text(path), absent).into(),
            Cell::Count(path) => match object.at(path) {
                Value::Array(items) => items.len().into(),
                Value::Object(entries) => entries.len().into(),
                number => number.int("").into(),
            },
            Cell::Flag(path) => object.flag(path).into(),
            Cell::Text(cell) => cell(object).into(),
            Cell::Timed(cell) => cell(object, now).into(),
            Cell::Any(cell) => cell(object),
        }
    }
}

pub(crate) fn or(text: &str, empty: &str) -> String {
    if text.is_empty() { empty } else { text }.to_owned()
}

/// Joins the parts with commas, or returns `empty` if there are none.
pub(crate) fn joined(parts: impl Iterator<Item = impl AsRef<str>>, empty: &str) -> String {
    let mut text = String::new();
    for (index, part) in parts.enumerate() {
        text.push_str(if index == 0 { "" } else { "," });
        text.push_str(part.as_ref());
    }
    or(&text, empty)
}

/// Joins the first three parts, and says how many more there are.
pub(crate) fn first_few(parts: Vec<String>, empty: &str) -> String {
    let shown = joined(parts.iter().take(3), empty);
    if parts.len() > 3 { format!("{shown} + {} more...", parts.len() - 3) } else { shown }
}

/// Formats a map of labels as `a=b,c=d`.
pub(crate) fn labels(labels: &Value) -> String {
    joined(labels.map("").map(|(key, value)| format!("{key}={}", value.text(""))), "<none>")
}

/// Formats a LabelSelector in the syntax of the `labelSelector` query parameter.
pub(crate) fn selector(selector: &Value) -> String {
    match parse_selector(selector) {
        None if !selector.is_null() => "<error>".to_owned(),
        parsed => or(&parsed.unwrap_or_default().to_string(), "<none>"),
    }
}

pub(crate) fn age_of(object: &Value, path: &str, now: Time) -> String {
    object.time(path).map_or("<unknown>".to_owned(), |time| age(time, now))
}

/// Formats the time since `time` as kubectl does, to two or three figures: `90s`, `5m30s`, `3h`, `2y45d`.
pub fn age(time: Time, now: Time) -> String {
    const MINUTE: i64 = 60;
    const HOUR: i64 = 60 * MINUTE;
    const DAY: i64 = 24 * HOUR;
    const YEAR: i64 = 365 * DAY;
    let seconds = now.0.duration_since(time.0).as_secs();
    let one = |size: i64, unit: char| format!("{}{unit}", seconds / size);
    let two = |size: i64, unit: char, small: i64, small_unit: char| match seconds % size / small {
        0 => one(size, unit),
        rest => format!("{}{rest}{small_unit}", one(size, unit)),
    };
    match seconds {
        ..-1 => "<invalid>".to_owned(),
        -1 => "0s".to_owned(),
        _ if seconds < 2 * MINUTE => one(1, 's'),
        _ if seconds < 10 * MINUTE => two(MINUTE, 'm', 1, 's'),
        _ if seconds < 3 * HOUR => one(MINUTE, 'm'),
        _ if seconds < 8 * HOUR => two(HOUR, 'h', MINUTE, 'm'),
        _ if seconds < 2 * DAY => one(HOUR, 'h'),
        _ if seconds < 8 * DAY => two(DAY, 'd', HOUR, 'h'),
        _ if seconds < 2 * YEAR => one(DAY, 'd'),
        _ if seconds < 8 * YEAR => two(YEAR, 'y', DAY, 'd'),
        _ => one(YEAR, 'y'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_grow_coarser() {
        let cases =
            [(-2, "<invalid>"), (119, "119s"), (330, "5m30s"), (600, "10m"), (10_860, "3h1m"), (176_400, "2d1h")];
        for (seconds, shown) in cases {
            assert_eq!(age(Time::default(), Time::default().plus_seconds(seconds)), shown);
        }
    }
}
