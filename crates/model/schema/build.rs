//! Turns the field tables into statics, so that start-up parses nothing.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const TABLES: [&str; 3] = ["kubernetes-fields.tsv", "coracle-fields.tsv", "reply-fields.tsv"];

struct Row<'a> {
    field: &'a str,
    protobuf: Option<u32>,
    holds: &'a str,
    facts: &'a str,
}

impl<'a> Row<'a> {
    fn has(&self, fact: &str) -> bool {
        self.facts.split(' ').any(|each| each == fact)
    }

    fn fact(&self, name: &str) -> Option<&'a str> {
        self.facts.split(' ').find_map(|each| each.strip_prefix(name)?.strip_prefix('='))
    }

    fn patch_strategy_has(&self, strategy: &str) -> bool {
        self.fact("patchStrategy").is_some_and(|all| all.split(',').any(|each| each == strategy))
    }
}

type Table<'a> = BTreeMap<&'a str, Vec<Row<'a>>>;

fn identifier(type_name: &str) -> String {
    type_name.replace(['.', '-'], "_").to_uppercase()
}

/// The expression for a type with an encoding of its own.
fn special(holds: &str) -> Option<String> {
    let short = holds.rsplit('.').next()?;
    let scalar = match short {
        "bool" => "Bool",
        "int32" => "Int32",
        "int64" => "Int64",
        "double" => "Double",
        "string" => "String",
        "bytes" => "Bytes",
        "Time" | "MicroTime" | "Quantity" | "IntOrString" => short,
        "RawExtension" | "FieldsV1" | "JSON" => return Some(format!("Schema::Any(Some({holds:?}))")),
        _ if short.starts_with("JSONSchemaPropsOr") => return Some(format!("Schema::Any(Some({holds:?}))")),
        _ => return None,
    };
    Some(format!("Schema::Scalar(Scalar::{scalar})"))
}

#[derive(Default)]
struct Output {
    code: String,
    /// The expression of each unnamed schema, and the static that holds it.
    unnamed: BTreeMap<String, String>,
}

impl Output {
    /// The static for what a field holds. `row` has the facts about the outermost list or map.
    fn schema(&mut self, holds: &str, row: Option<&Row>) -> String {
        let fact = |name| row.and_then(|row| row.fact(name));
        let expression = if let Some(item) = holds.strip_prefix("[]") {
            let identity = match (fact("list-type"), fact("list-map-keys").or(fact("patchMergeKey"))) {
                (Some("atomic"), _) => "Atomic".to_owned(),
                (_, Some(keys)) => {
                    let keys: Vec<String> =
                        keys.split(',').map(|key| format!("StaticOrArc::Static({key:?})")).collect();
                    format!("Keys(StaticOrArc::Static(&[{}]))", keys.join(", "))
                }
                (Some("set"), _) => "Value".to_owned(),
                _ => "Atomic".to_owned(),
            };
            let items = self.schema(item, None);
            format!("Schema::List(List {{ items: StaticOrArc::Static(&{items}), identity: Identity::{identity} }})")
        } else if let Some(value) = holds.strip_prefix("{}") {
            let (values, atomic) = (self.schema(value, None), fact("map-type") == Some("atomic"));
            format!("Schema::Map(Map {{ values: StaticOrArc::Static(&{values}), atomic: {atomic} }})")
        } else if let Some(expression) = special(holds) {
            expression
        } else if fact("map-type") == Some("granular") {
            return format!("GRANULAR_{}", identifier(holds));
        } else {
            return identifier(holds);
        };
        let next = format!("UNNAMED_{}", self.unnamed.len());
        self.unnamed.entry(expression).or_insert(next).clone()
    }

    fn field(&mut self, row: &Row, protobuf: Option<u32>) -> String {
        let held =
            |text: Option<&str>| text.map_or("None".to_owned(), |text| format!("Some(StaticOrArc::Static({text:?}))"));
        format!(
            "Field {{ name: StaticOrArc::Static({:?}), schema: StaticOrArc::Static(&{}), protobuf: {protobuf:?}, omit_empty: {}, \
             omit_zero: {}, pointer: {}, required: {}, atomic: {}, default_json: {}, \
             patch: PatchRules {{ merge: {}, merge_key: {:?}, retain_keys: {}, replace: {} }} }}",
            row.field,
            self.schema(row.holds, Some(row)),
            row.has("omitempty"),
            row.has("omitzero"),
            row.has("pointer"),
            row.has("required"),
            row.has("map-type=atomic"),
            held(row.fact("default")),
            row.patch_strategy_has("merge"),
            row.fact("patchMergeKey"),
            row.patch_strategy_has("retainKeys"),
            row.patch_strategy_has("replace"),
        )
    }

    fn structure(&mut self, table: &Table, name: &str) -> std::fmt::Result {
        let rows = &table[name];
        let mut fields = Vec::new();
        flatten(table, name, true, &mut fields);
        fields.sort_by_key(|(row, _)| row.field);
        let fields: Vec<String> =
            fields.iter().map(|(row, own)| self.field(row, row.protobuf.filter(|_| *own))).collect();
        let inlined = rows.iter().filter(|row| row.field == "(inline)");
        let inlined: Vec<String> =
            inlined.filter_map(|row| Some(format!("({}, &{})", row.protobuf?, identifier(row.holds)))).collect();
        let atomic = rows.iter().any(|row| row.field == "(self)" && row.has("map-type=atomic"));
        // A field may say that its parts have owners of their own, although its type is atomic elsewhere.
        let overridden = table.values().flatten().any(|row| row.holds == name && row.has("map-type=granular"));
        for (prefix, atomic) in [("", atomic)].into_iter().chain(overridden.then_some(("GRANULAR_", false))) {
            writeln!(
                self.code,
                "static {prefix}{}: Schema = Schema::Struct(Struct {{ name: Some({name:?}), \
                 fields: StaticOrArc::Static(&[{}]), inlined: &[{}], atomic: {atomic}, open: false }});",
                identifier(name),
                fields.join(", "),
                inlined.join(", "),
            )?;
        }
        Ok(())
    }
}

/// Collects a type's JSON fields, each with whether it is the type's own or comes from an inlined type.
fn flatten<'a>(table: &'a Table<'a>, name: &str, own: bool, fields: &mut Vec<(&'a Row<'a>, bool)>) {
    for row in &table[name] {
        match row.field {
            "(self)" => {}
            "(inline)" => flatten(table, row.holds, false, fields),
            _ => fields.push((row, own)),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let texts = TABLES.iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
    let mut table = Table::new();
    for line in texts.iter().flat_map(|text| text.lines().skip(1)) {
        let mut columns = line.split('\t');
        let [owner, field, number, holds, facts] = std::array::from_fn(|_| columns.next().unwrap_or_default());
        table.entry(owner).or_default().push(Row { field, protobuf: number.parse().ok(), holds, facts });
        let held = holds.trim_start_matches(['[', ']', '{', '}']);
        if held != "-" && special(held).is_none() {
            table.entry(held).or_default();
        }
    }

    let mut output = Output::default();
    for name in table.keys() {
        output.structure(&table, name)?;
    }
    let Output { mut code, unnamed } = output;
    for (expression, name) in unnamed {
        writeln!(code, "static {name}: Schema = {expression};")?;
    }
    let index: Vec<String> = table.keys().map(|name| format!("({name:?}, &{})", identifier(name))).collect();
    writeln!(code, "static TYPES: &[(&str, &Schema)] = &[{}];", index.join(", "))?;

    fs::write(Path::new(&env::var("OUT_DIR")?).join("builtin.rs"), code)?;
    for table in TABLES {
        println!("cargo::rerun-if-changed={table}");
    }
    Ok(())
}
