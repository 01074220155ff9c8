//! Generates objects of a built-in type from the fuzzer's bytes.

use std::collections::HashSet;

use arbitrary::Unstructured;
use coracle_json::{Map, Value, json};
use coracle_schema::{Identity, Scalar, Schema};

const LEVELS: u8 = 9;
/// The list is short so that two objects often share a key. The last two words need escaping in managed fields and in
/// JSON pointers.
const WORDS: [&str; 5] = ["a", "b", "c", "f:\"é\"", "~/."];

/// A generator that takes all of its choices from the fuzzer's bytes.
pub struct Generator<'a>(Unstructured<'a>);

impl<'a> Generator<'a> {
    /// Creates a generator that consumes `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    /// Returns a number below `bound`, or zero once the bytes have run out.
    pub fn below(&mut self, bound: usize) -> usize {
        self.0.choose_index(bound).unwrap_or(0)
    }

    fn word(&mut self) -> &'static str {
        WORDS[self.below(WORDS.len())]
    }

    /// Generates a well-typed object without nulls or duplicate list keys. It tends to have the same fields as `like`.
    pub fn object(&mut self, schema: &Schema, like: &Value) -> Value {
        let mut object = self.value(schema, like, LEVELS);
        object["apiVersion"] = json!("v1");
        object["kind"] = json!("Thing");
        object["metadata"]["name"] = json!("thing");
        // Only the server may write these fields.
        if let Value::Object(metadata) = &mut object["metadata"] {
            metadata.retain(|name, _| !matches!(&**name, "managedFields" | "creationTimestamp"));
        }
        object
    }

    fn value(&mut self, schema: &Schema, like: &Value, remaining_depth: u8) -> Value {
        let count = if remaining_depth == 0 { 0 } else { self.below(4) };
        let remaining_depth = remaining_depth.saturating_sub(1);
        match schema {
            Schema::Any(_) => json!({"raw": count}),
            Schema::Scalar(scalar) => self.scalar(*scalar),
            Schema::Map(map) => (0..count)
                .map(|_| {
                    let key = self.word();
                    (key, self.value(&map.values, &like[key], remaining_depth))
                })
                .collect(),
            Schema::List(list) => {
                let mut items: Vec<Value> = Vec::new();
                for index in 0..count {
                    let mut item = self.value(&list.items, &like[index], remaining_depth);
                    let keys = if let Identity::Keys(keys) = &list.identity { &**keys } else { &[] };
                    for field in keys.iter().filter_map(|key| list.items.field(key)) {
                        item[&*field.name] = self.value(&field.schema, &Value::Null, 0);
                    }
                    let shares_a_key = |other: &Value| keys.iter().any(|key| other[&**key] == item[&**key]);
                    if !items.iter().any(|other| *other == item || shares_a_key(other)) {
                        items.push(item);
                    }
                }
                items.into()
            }
            Schema::Struct(structure) => {
                let fields = &*structure.fields;
                let mut chosen = Vec::from_iter(fields.iter().filter(|field| like.get(&field.name).is_some()));
                chosen.retain(|_| self.below(4) < 3);
                chosen.extend((0..count).filter_map(|_| fields.get(self.below(fields.len()))));
                let mut entries = Map::new();
                for field in chosen {
                    let mut value = self.value(&field.schema, &like[&*field.name], remaining_depth);
                    if let (Some(key), Value::Array(items)) = (field.patch.merge_key, &mut value) {
                        let mut seen = HashSet::new();
                        items.retain(|item| item.get(key).is_some_and(|key| seen.insert(key.clone())));
                    }
                    entries.insert(field.name.to_string(), value);
                }
                entries.into()
            }
        }
    }

    fn scalar(&mut self, scalar: Scalar) -> Value {
        let small = self.below(3);
        match scalar {
            Scalar::Bool => json!(small > 0),
            Scalar::Int32 => json!([1, 2, i32::MIN][small]),
            Scalar::Int64 => json!([1, 2, i64::MIN][small]),
            Scalar::Double => json!([0.5, -1.25, 1e300][small]),
            Scalar::String => json!(self.word()),
            Scalar::Bytes => json!(["YQ==", "Yg==", "//8="][small]),
            Scalar::Time => json!(format!("202{small}-01-02T03:04:05Z")),
            Scalar::MicroTime => json!(format!("202{small}-01-02T03:04:05.000006Z")),
            Scalar::Quantity => json!(["1", "500m", "1Gi"][small]),
            Scalar::IntOrString => [json!(1), json!(-2), json!("50%")][small].take(),
        }
    }

    /// Randomly inserts patch directives, nulls, duplicates and values of the wrong type.
    pub fn corrupt(&mut self, value: &mut Value) {
        match value {
            Value::Object(entries) => entries.values_mut().for_each(|entry| self.corrupt(entry)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.corrupt(item)),
            _ => {}
        }
        match (self.below(16), &mut *value) {
            (1, _) => {
                *value = [Value::Null, json!(0), json!(""), json!([]), json!({}), json!([[]])][self.below(6)].take()
            }
            (2, Value::Object(entries)) => {
                entries.insert("$patch", json!(["replace", "delete", "merge"][self.below(3)]));
            }
            (3, Value::Object(entries)) => {
                let kept = entries.keys().skip(self.below(2)).cloned().collect();
                entries.insert("$retainKeys", kept);
            }
            (choice @ (4 | 5), Value::Object(entries)) => {
                let directive = if choice == 4 { "$setElementOrder" } else { "$deleteFromPrimitiveList" };
                if let Some((name, list)) = entries.iter().find(|(_, entry)| entry.is_array()) {
                    entries.insert(format!("{directive}/{name}"), list.clone());
                }
            }
            (6, Value::Object(entries)) => drop(entries.remove("name")),
            (2, Value::Array(items)) => items.push(json!({"$patch": "replace"})),
            (3, Value::Array(items)) => items.extend(items.first().cloned()),
            (4, Value::Array(items)) => items.reverse(),
            _ => {}
        }
    }
}
