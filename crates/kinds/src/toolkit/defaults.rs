//! Applies each type's defaults wherever the type stands in an object.

use std::collections::HashMap;
use std::sync::LazyLock;

use coracle_schema::Schema;
use serde_json::Value;

use super::Json;
use crate::groups;

/// A type's name within its group's package, and what fills it in and drops its disabled fields.
pub(crate) type Defaults = &'static [(&'static str, fn(&mut Value))];

type ByType = HashMap<String, fn(&mut Value)>;

static BY_TYPE: LazyLock<ByType> = LazyLock::new(|| {
    let mut by_type = HashMap::new();
    for group in groups::ALL {
        let defaults = group.rows.iter().flat_map(|row| row.defaults);
        by_type.extend(defaults.map(|(name, fill)| (format!("{}.{name}", group.package), *fill)));
    }
    by_type
});

/// A parent is filled before its children. The defaults that the field table gives need no code.
pub(crate) fn apply(schema: &Schema, value: &mut Value) {
    match (schema, value) {
        (Schema::List(list), Value::Array(items)) => items.iter_mut().for_each(|item| apply(&list.items, item)),
        (Schema::Map(map), Value::Object(entries)) => entries.values_mut().for_each(|entry| apply(&map.values, entry)),
        (Schema::Struct(structure), value @ Value::Object(_)) => {
            for (name, json) in
                structure.fields.iter().filter_map(|each| Some((&each.name, each.default_json.as_ref()?)))
            {
                if !value.has(name) {
                    value.put(name, json.parse::<Value>().unwrap_or_default());
                }
            }
            if let Some(fill) = structure.name.and_then(|name| BY_TYPE.get(name)) {
                fill(value);
            }
            for (name, child) in value.as_object_mut().into_iter().flatten() {
                if (child.is_object() || child.is_array())
                    && let Some(field) = structure.field(name)
                {
                    apply(&field.schema, child);
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_is_for_a_type_that_exists_and_has_no_other() {
        for name in BY_TYPE.keys() {
            assert!(coracle_schema::builtin::find(name).is_some(), "{name}");
        }
        let rows = groups::ALL.iter().flat_map(|group| group.rows);
        assert_eq!(BY_TYPE.len(), rows.map(|row| row.defaults.len()).sum::<usize>());
    }
}
