//! Walks an object to apply each type's defaults, and to drop what is not stored, wherever that type occurs.

use std::sync::LazyLock;

use coracle_json::Value;
use coracle_schema::{Schema, Struct};
use foldhash::HashMap;

use crate::{ValueExt, groups};

type ByType = HashMap<String, fn(&mut Value)>;

static BY_TYPE: LazyLock<ByType> = LazyLock::new(|| {
    let mut by_type = HashMap::default();
    for group in groups::ALL {
        let defaults = group.rows.iter().flat_map(|row| row.defaults);
        by_type.extend(defaults.map(|(name, fill)| (format!("{}.{name}", group.package), *fill)));
    }
    by_type
});

/// Applies the defaults that the field table declares, and then those that the rows declare.
pub(crate) fn apply(schema: &Schema, object: &mut Value) {
    each_struct(schema, object, |structure, value| {
        for (name, json) in structure.fields.iter().filter_map(|each| Some((&each.name, each.default_json.as_ref()?))) {
            if !value.has(name) {
                value.put(name, json.parse::<Value>().unwrap_or_default());
            }
        }
        if let Some(fill) = structure.name.and_then(|name| BY_TYPE.get(name)) {
            fill(value);
        }
    });
}

/// Drops what Kubernetes accepts but does not store: fields behind disabled feature gates, and empty lists, which
/// become null.
pub(crate) fn trim(schema: &Schema, object: &mut Value) {
    each_struct(schema, object, |structure, value| {
        groups::disabled::drop_from(structure.name.unwrap_or_default(), value);
        null_empty_lists(structure, value);
    });
}

/// Turns empty lists into null, without dropping disabled fields.
pub(crate) fn trim_lists(schema: &Schema, object: &mut Value) {
    each_struct(schema, object, null_empty_lists);
}

fn null_empty_lists(structure: &Struct, value: &mut Value) {
    for (name, child) in value.fields_mut() {
        let is_list = || structure.field(name).is_some_and(|field| matches!(*field.schema, Schema::List(_)));
        if child.as_array().is_some_and(Vec::is_empty) && is_list() {
            *child = Value::Null;
        }
    }
}

/// Visits each struct, parents first. Parts that are unchanged since they were stored are skipped, because an earlier
/// write visited them.
fn each_struct(schema: &Schema, value: &mut Value, visit: fn(&Struct, &mut Value)) {
    match (schema, value) {
        (_, value) if value.is_as_stored() => {}
        (Schema::List(list), Value::Array(items)) => {
            items.iter_mut().for_each(|item| each_struct(&list.items, item, visit));
        }
        (Schema::Map(map), Value::Object(entries)) => {
            entries.values_mut().for_each(|entry| each_struct(&map.values, entry, visit));
        }
        (Schema::Struct(structure), value @ Value::Object(_)) => {
            visit(structure, value);
            for (name, child) in value.fields_mut() {
                if (child.is_object() || child.is_array())
                    && let Some(field) = structure.field(name)
                {
                    each_struct(&field.schema, child, visit);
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
