//! Generates a static `Schema` for each type in the field tables, so that nothing is parsed at start-up.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const TABLES: [&str; 3] = ["kubernetes-fields.tsv", "coracle-fields.tsv", "reply-fields.tsv"];

struct Row<'a> {
    field: &'a str,
    protobuf: Option<u32>,
    field_type: &'a str,
    markers: &'a str,
}

impl<'a> Row<'a> {
    fn has(&self, marker: &str) -> bool {
        self.markers.split(' ').any(|each| each == marker)
    }

    fn marker(&self, name: &str) -> Option<&'a str> {
        self.markers.split(' ').find_map(|each| each.strip_prefix(name)?.strip_prefix('='))
    }

    fn patch_strategy_has(&self, strategy: &str) -> bool {
        self.marker("patchStrategy").is_some_and(|all| all.split(',').any(|each| each == strategy))
    }
}

type Table<'a> = BTreeMap<&'a str, Vec<Row<'a>>>;

fn identifier(type_name: &str) -> String {
    type_name.replace(['.', '-'], "_").to_uppercase()
}

/// Returns the `Schema` expression for a scalar or another type with a custom encoding, or `None` for an ordinary
/// struct.
fn special(field_type: &str) -> Option<String> {
    let short = field_type.rsplit('.').next()?;
    let scalar = match short {
        "bool" => "Bool",
        "int32" => "Int32",
        "int64" => "Int64",
        "double" => "Double",
        "string" => "String",
        "bytes" => "Bytes",
        "Time" | "MicroTime" | "Quantity" | "IntOrString" => short,
        "RawExtension" | "FieldsV1" | "JSON" => return Some(format!("Schema::Any(Some({field_type:?}))")),
        _ if short.starts_with("JSONSchemaPropsOr") => return Some(format!("Schema::Any(Some({field_type:?}))")),
        _ => return None,
    };
    Some(format!("Schema::Scalar(Scalar::{scalar})"))
}

#[derive(Default)]
struct Output {
    code: String,
    /// Maps the expression of each list, map or scalar schema to the name of the static that holds it.
    unnamed: BTreeMap<String, String>,
}

impl Output {
    /// Returns the name of the static for a field's type. The markers in `row` apply to the outermost list or map.
    fn schema(&mut self, field_type: &str, row: Option<&Row>) -> String {
        let marker = |name| row.and_then(|row| row.marker(name));
        let expression = if let Some(item) = field_type.strip_prefix("[]") {
            let identity = match (marker("list-type"), marker("list-map-keys").or(marker("patchMergeKey"))) {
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
        } else if let Some(value) = field_type.strip_prefix("{}") {
            let values = self.schema(value, None);
            let atomic = marker("map-type") == Some("atomic");
            format!("Schema::Map(Map {{ values: StaticOrArc::Static(&{values}), atomic: {atomic} }})")
        } else if let Some(expression) = special(field_type) {
            expression
        } else if marker("map-type") == Some("granular") {
            return format!("GRANULAR_{}", identifier(field_type));
        } else {
            return identifier(field_type);
        };
        let next = format!("UNNAMED_{}", self.unnamed.len());
        self.unnamed.entry(expression).or_insert(next).clone()
    }

    fn field(&mut self, row: &Row, protobuf: Option<u32>) -> String {
        let inner =
            |text: Option<&str>| text.map_or("None".to_owned(), |text| format!("Some(StaticOrArc::Static({text:?}))"));
        format!(
            "Field {{ name: StaticOrArc::Static({:?}), schema: StaticOrArc::Static(&{}), protobuf: {protobuf:?}, omit_empty: {}, \
             omit_zero: {}, pointer: {}, required: {}, atomic: {}, default_json: {}, \
             patch: PatchRules {{ merge: {}, merge_key: {:?}, retain_keys: {}, replace: {} }} }}",
            row.field,
            self.schema(row.field_type, Some(row)),
            row.has("omitempty"),
            row.has("omitzero"),
            row.has("pointer"),
            row.has("required"),
            row.has("map-type=atomic"),
            inner(row.marker("default")),
            row.patch_strategy_has("merge"),
            row.marker("patchMergeKey"),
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
            inlined.filter_map(|row| Some(format!("({}, &{})", row.protobuf?, identifier(row.field_type)))).collect();
        let atomic = rows.iter().any(|row| row.field == "(self)" && row.has("map-type=atomic"));
        // A field can be marked `granular` although its type is atomic. That needs a second, non-atomic copy of the
        // type.
        let overridden = table.values().flatten().any(|row| row.field_type == name && row.has("map-type=granular"));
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
            "(inline)" => flatten(table, row.field_type, false, fields),
            _ => fields.push((row, own)),
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let texts = TABLES.iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
    let mut table = Table::new();
    for line in texts.iter().flat_map(|text| text.lines().skip(1)) {
        let mut columns = line.split('\t');
        let [owner, field, number, field_type, markers] = std::array::from_fn(|_| columns.next().unwrap_or_default());
        table.entry(owner).or_default().push(Row { field, protobuf: number.parse().ok(), field_type, markers });
        let inner = field_type.trim_start_matches(['[', ']', '{', '}']);
        if inner != "-" && special(inner).is_none() {
            table.entry(inner).or_default();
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
