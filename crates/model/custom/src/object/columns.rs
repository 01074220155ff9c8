//! The printer columns of a custom resource, which `kubectl get` shows.

use coracle_api::{DateTime, Time};
use coracle_json::{Value, json};
use coracle_kinds::{Column, ValueExt, age};

use crate::json_path::JsonPath;

pub(crate) struct Columns(Vec<(Column, Option<JsonPath>)>);

impl Columns {
    /// Builds the Name column followed by `additional`, or by an Age column if there are no additional ones.
    pub(crate) fn new(additional: &[Value]) -> Self {
        let name = json!({"name": "Name", "type": "string", "format": "name", "description": "The object's name.", "jsonPath": ".metadata.name"});
        let age = [
            json!({"name": "Age", "type": "date", "description": "How long ago it was created.", "jsonPath": ".metadata.creationTimestamp"}),
        ];
        let all = [&name].into_iter().chain(if additional.is_empty() { &age } else { additional });
        Self(all.map(|column| (heading(column), JsonPath::parse(column.text("jsonPath")))).collect())
    }

    pub(crate) fn headings(&self) -> Vec<Column> {
        self.0.iter().map(|(heading, _)| heading.clone()).collect()
    }

    pub(crate) fn cells(&self, object: &Value, now: Time) -> Vec<Value> {
        let cells = self.0.iter().map(|(heading, path)| cell(&heading.r#type, path.as_ref()?.first(object)?, now));
        cells.map(Option::unwrap_or_default).collect()
    }
}

fn heading(column: &Value) -> Column {
    let text = |name| column.text(name).to_owned().into();
    let described = format!("Custom resource definition column (in JSONPath format): {}", column.text("jsonPath"));
    let description = if column.has("description") { text("description") } else { described.into() };
    let priority = column.int("priority").try_into().unwrap_or_default();
    Column { name: text("name"), r#type: text("type"), format: text("format"), description, priority }
}

fn cell(r#type: &str, value: &Value, now: Time) -> Option<Value> {
    Some(match (r#type, value) {
        ("string", Value::String(_)) | ("number", Value::Number(_)) | ("boolean", Value::Bool(_)) => value.clone(),
        ("string", Value::Null) => "<no value>".into(),
        ("string", _) => value.to_string().into(),
        ("integer", Value::Number(number)) => number.as_i64().or(number.as_f64().map(|double| double as i64)).into(),
        ("date", Value::String(text)) if text.is_empty() => "<unknown>".into(),
        ("date", Value::String(text)) => {
            DateTime::parse(text).map_or("<invalid>".to_owned(), |time| age(time.into(), now)).into()
        }
        _ => return None,
    })
}
