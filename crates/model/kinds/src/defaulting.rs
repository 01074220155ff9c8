//! Walks an object to apply each type's defaults, and to drop what is not stored, wherever that type occurs.

use std::cell::RefCell;
use std::sync::LazyLock;

use coracle_api::{Gate, Profile};
use coracle_json::Value;
use coracle_schema::{Schema, Struct};
use foldhash::HashMap;

use crate::groups::core::pod;
use crate::groups::resource::claim;
use crate::{ValueExt, Write, groups};

/// A type's entries in `Row::defaults` and in `Row::profile_defaults`.
type Fill = (Option<fn(&mut Value)>, Option<fn(&mut Value, Profile)>);

static BY_TYPE: LazyLock<HashMap<String, Fill>> = LazyLock::new(|| {
    let mut by_type = HashMap::<String, Fill>::default();
    for group in groups::ALL {
        for (name, fill) in group.rows.iter().flat_map(|row| row.defaults) {
            by_type.entry(format!("{}.{name}", group.package)).or_default().0 = Some(*fill);
        }
        for (name, fill) in group.rows.iter().flat_map(|row| row.profile_defaults) {
            by_type.entry(format!("{}.{name}", group.package)).or_default().1 = Some(*fill);
        }
    }
    by_type
});

/// Applies the defaults that the field table declares, and then those that the rows declare.
pub(crate) fn apply(schema: &Schema, object: &mut Value, profile: Profile) {
    each_struct(schema, object, &|structure, value| {
        for (name, default) in structure.defaults() {
            if !value.has(name) {
                value.put(name, default.clone());
            }
        }
        if let Some((fill, fill_for_profile)) = structure.name.and_then(|name| BY_TYPE.get(name)) {
            fill.inspect(|fill| fill(value));
            fill_for_profile.inspect(|fill| fill(value, profile));
        }
    });
}

/// Drops what Kubernetes accepts but does not store: fields behind disabled feature gates, and empty lists, which
/// become null. If the old object uses a gate, the fields of that gate are kept.
pub(crate) fn trim(schema: &Schema, object: &mut Value, write: Write) {
    // Searching the old object once for each field would take quadratic time.
    let searched = RefCell::new(HashMap::default());
    let is_used_outside_table = |gate, old| match gate {
        Gate::DRAConsumableCapacity => claim::has_distinct_attribute(old),
        _ => pod::gates::is_used(gate, old),
    };
    let is_used = |gate| write.allows(gate) || write.old.is_some_and(|old| is_used_outside_table(gate, old));
    let keeps =
        |gate: Gate| write.profile.has(gate) || *searched.borrow_mut().entry(gate).or_insert_with(|| is_used(gate));
    each_struct(schema, object, &|structure, value| {
        if structure.name == Some("api.core.v1.PodSpec") {
            pod::gates::drop_disabled(value, &keeps);
        }
        for field in structure.gated().filter(|field| !field.gates.iter().all(|gate| write.profile.has(*gate))) {
            if value.has(&field.name) && !field.gates.iter().all(|gate| keeps(*gate)) {
                value.remove_field(&field.name);
            }
        }
        null_empty_lists(structure, value);
    });
}

/// Turns empty lists into null, without dropping disabled fields.
pub(crate) fn trim_lists(schema: &Schema, object: &mut Value) {
    each_struct(schema, object, &null_empty_lists);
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
fn each_struct(schema: &Schema, value: &mut Value, visit: &dyn Fn(&Struct, &mut Value)) {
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
        assert_eq!(
            BY_TYPE.values().filter(|(fill, _)| fill.is_some()).count(),
            rows.map(|row| row.defaults.len()).sum::<usize>()
        );
    }
}
