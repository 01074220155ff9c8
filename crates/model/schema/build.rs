//! Generates a static `Schema` for each type in the field tables, so that nothing is parsed at start-up.
//!
//! Each version of Kubernetes has an index of its types, and so has the union of all versions. Equal types share one
//! static, so a version or a beta package costs only the types in which it differs.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

const TABLES: [&str; 3] = ["kubernetes-fields.tsv", "coracle-fields.tsv", "reply-fields.tsv"];
/// The gates of the fields whose markers in Kubernetes' source differ from what its server does.
const FIELD_GATES: &str = "field-gates.tsv";
const GATES: &str = "../api/feature-gates.tsv";

#[derive(Clone)]
struct Row<'a> {
    field: &'a str,
    protobuf: Option<u32>,
    field_type: &'a str,
    markers: &'a str,
    gates: Vec<&'a str>,
}

impl<'a> Row<'a> {
    fn has(&self, marker: &str) -> bool {
        self.markers.split(' ').any(|each| each == marker)
    }

    fn marker(&self, name: &str) -> Option<&'a str> {
        self.markers.split(' ').find_map(|each| each.strip_prefix(name)?.strip_prefix('='))
    }

    fn is_in(&self, version: &str) -> bool {
        self.marker("since").is_none_or(|since| since <= version)
            && self.marker("until").is_none_or(|until| version <= until)
    }

    fn patch_strategy_has(&self, strategy: &str) -> bool {
        self.marker("patchStrategy").is_some_and(|all| all.split(',').any(|each| each == strategy))
    }
}

type Table<'a> = BTreeMap<&'a str, Vec<Row<'a>>>;

/// Returns the name that a beta type would have in the stable version of its group.
fn stable_namesake(name: &str) -> Option<String> {
    let (package, rest) = name.split_once(".v1beta")?;
    Some(format!("{package}.v1.{}", rest.split_once('.')?.1))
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

/// The statics of all versions.
#[derive(Default)]
struct Output {
    code: String,
    /// Maps each expression to the name of the static that holds it.
    statics: HashMap<String, String>,
}

impl Output {
    fn intern(&mut self, expression: String) -> String {
        let next = format!("SCHEMA_{}", self.statics.len());
        let name = self.statics.entry(expression).or_insert_with_key(|expression| {
            self.code += &format!("static {next}: Schema = {};\n", expression.replace(ITSELF, &next));
            next
        });
        name.clone()
    }
}

/// Stands for the static of a type within its own expression, before that static has a name.
const ITSELF: &str = "ITSELF";

/// Generates the types of one version, or of the union.
struct Generator<'a> {
    table: &'a Table<'a>,
    union: &'a Table<'a>,
    output: &'a mut Output,
    /// The static of each type, by its name and by whether it is the granular form of an atomic type.
    generated: HashMap<(String, bool), String>,
}

impl Generator<'_> {
    /// Returns a `&Schema` expression for a field's type. The markers in `row` apply to the outermost list or map.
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
            format!("Schema::List(List {{ items: StaticOrArc::Static({items}), identity: Identity::{identity} }})")
        } else if let Some(value) = field_type.strip_prefix("{}") {
            let values = self.schema(value, None);
            let atomic = marker("map-type") == Some("atomic");
            format!("Schema::Map(Map {{ values: StaticOrArc::Static({values}), atomic: {atomic} }})")
        } else if let Some(expression) = special(field_type) {
            expression
        } else {
            return format!("&{}", self.structure(field_type, marker("map-type") == Some("granular")));
        };
        if expression.contains(ITSELF) {
            format!("&{expression}")
        } else {
            format!("&{}", self.output.intern(expression))
        }
    }

    fn field(&mut self, row: &Row, protobuf: Option<u32>) -> String {
        let inner =
            |text: Option<&str>| text.map_or("None".to_owned(), |text| format!("Some(StaticOrArc::Static({text:?}))"));
        format!(
            "Field {{ name: StaticOrArc::Static({:?}), schema: StaticOrArc::Static({}), protobuf: {protobuf:?}, omit_empty: {}, \
             omit_zero: {}, pointer: {}, required: {}, atomic: {}, default_json: {}, gates: &[{}], \
             patch: PatchRules {{ merge: {}, merge_key: {:?}, retain_keys: {}, replace: {} }} }}",
            row.field,
            self.schema(row.field_type, Some(row)),
            row.has("omitempty"),
            row.has("omitzero"),
            row.has("pointer"),
            row.has("required"),
            row.has("map-type=atomic"),
            inner(row.marker("default")),
            row.gates.iter().map(|gate| format!("Gate::{gate}")).collect::<Vec<_>>().join(", "),
            row.patch_strategy_has("merge"),
            row.marker("patchMergeKey"),
            row.patch_strategy_has("retainKeys"),
            row.patch_strategy_has("replace"),
        )
    }

    /// Returns the name of the static for a struct. A field can be marked `granular` although its type is atomic, which
    /// needs a second, non-atomic copy of the type.
    fn structure(&mut self, name: &str, is_granular: bool) -> String {
        let key = (name.to_owned(), is_granular);
        if let Some(generated) = self.generated.get(&key) {
            return generated.clone();
        }
        self.generated.insert(key.clone(), ITSELF.to_owned());
        let rows = self.table.get(name).map_or(&[][..], Vec::as_slice);
        let mut fields = Vec::new();
        flatten(self.table, name, true, &mut fields);
        fields.sort_by_key(|(row, _)| row.field);
        let fields: Vec<String> =
            fields.iter().map(|(row, own)| self.field(row, row.protobuf.filter(|_| *own))).collect();
        let inlined = rows.iter().filter(|row| row.field == "(inline)");
        let inlined: Vec<String> = inlined
            .filter_map(|row| Some(format!("({}, {})", row.protobuf?, self.schema(row.field_type, None))))
            .collect();
        let atomic = !is_granular && rows.iter().any(|row| row.field == "(self)" && row.has("map-type=atomic"));
        let generated = self.output.intern(format!(
            "Schema::Struct(Struct {{ name: Some({:?}), fields: StaticOrArc::Static(&[{}]), inlined: &[{}], \
             atomic: {atomic}, open: false, index: crate::FieldIndex::new() }})",
            shared_name(self.union, name),
            fields.join(", "),
            inlined.join(", "),
        ));
        self.generated.insert(key, generated.clone());
        generated
    }
}

/// Returns the name of a beta type's stable namesake if both have the same fields, and otherwise the type's own.
fn shared_name(union: &Table, name: &str) -> String {
    let fields = |name: &str| {
        let mut fields: Vec<&str> = union.get(name)?.iter().map(|row| row.field).collect();
        fields.sort_unstable();
        Some(fields)
    };
    stable_namesake(name).filter(|stable| fields(stable) == fields(name)).unwrap_or_else(|| name.to_owned())
}

/// Collects a type's JSON fields, each with whether it is the type's own or comes from an inlined type.
fn flatten<'a>(table: &'a Table<'a>, name: &str, own: bool, fields: &mut Vec<(&'a Row<'a>, bool)>) {
    for row in table.get(name).into_iter().flatten() {
        match row.field {
            "(self)" => {}
            "(inline)" => flatten(table, row.field_type, false, fields),
            _ => fields.push((row, own)),
        }
    }
}

fn columns<const N: usize>(line: &str) -> [&str; N] {
    let mut columns = line.split('\t');
    std::array::from_fn(|_| columns.next().unwrap_or_default())
}

/// Groups rows by their type. A field's row replaces that of an earlier version.
fn table_of<'a>(rows: impl Iterator<Item = &'a (&'a str, Row<'a>)>) -> Table<'a> {
    let mut table = Table::new();
    for (owner, row) in rows {
        let fields = table.entry(owner).or_default();
        fields.retain(|earlier| {
            earlier.field != row.field || (row.field == "(inline)" && earlier.field_type != row.field_type)
        });
        fields.push(row.clone());
        let inner = row.field_type.trim_start_matches(['[', ']', '{', '}']);
        if inner != "-" && special(inner).is_none() {
            table.entry(inner).or_default();
        }
    }
    table
}

fn main() -> Result<(), Box<dyn Error>> {
    let texts = TABLES.iter().map(fs::read_to_string).collect::<Result<Vec<_>, _>>()?;
    let field_gates = fs::read_to_string(FIELD_GATES)?;
    let field_gates: Vec<[&str; 3]> = field_gates.lines().skip(1).map(columns).collect();
    let gates = fs::read_to_string(GATES)?;
    let versions = gates.lines().take(1).flat_map(|header| header.split('\t').skip(1));
    // Markers still name gates that were locked or removed long ago.
    let can_be_off = |gate: &&str| {
        let cells = gates.lines().find_map(|line| line.strip_prefix(*gate)?.strip_prefix('\t'));
        cells.is_some_and(|cells| cells.split('\t').any(|cell| cell != "-" && !cell.contains("on locked")))
    };
    let mut rows = Vec::new();
    for line in texts.iter().flat_map(|text| text.lines().skip(1)) {
        let [owner, field, number, field_type, markers] = columns(line);
        let mut row = Row { field, protobuf: number.parse().ok(), field_type, markers, gates: Vec::new() };
        let stable = stable_namesake(owner).unwrap_or_default();
        let corrected = field_gates.iter().find(|[of, name, _]| *name == field && (*of == owner || *of == stable));
        let named = corrected.map(|[_, _, gates]| *gates).or(row.marker("gate")).unwrap_or_default();
        row.gates = named.split(',').filter(can_be_off).collect();
        rows.push((owner, row));
    }

    let union = table_of(rows.iter());
    let mut tables: Vec<Table> =
        versions.map(|version| table_of(rows.iter().filter(|(_, row)| row.is_in(version)))).collect();
    tables.push(union.clone());
    let mut output = Output::default();
    let mut indexes = Vec::new();
    for table in &tables {
        let mut generator = Generator { table, union: &union, output: &mut output, generated: HashMap::new() };
        let numbers = union.keys().map(|name| {
            let generated = table.contains_key(name).then(|| generator.structure(name, false));
            generated.map_or("ABSENT".to_owned(), |name| name.replace("SCHEMA_", ""))
        });
        indexes.push(numbers.collect::<Vec<_>>().join(", "));
    }
    let mut generator = Generator { table: &union, union: &union, output: &mut output, generated: HashMap::new() };
    let [object_meta, delete_options] = ["ObjectMeta", "DeleteOptions"]
        .map(|name| generator.structure(&format!("apimachinery.pkg.apis.meta.v1.{name}"), false));
    let Output { mut code, statics } = output;
    let all: Vec<String> = (0..statics.len()).map(|number| format!("&SCHEMA_{number}")).collect();
    writeln!(code, "static SCHEMAS: &[&Schema] = &[{}];", all.join(", "))?;
    writeln!(code, "static NAMES: &[&str] = &{:?};", union.keys().collect::<Vec<_>>())?;
    writeln!(code, "static INDEXES: &[[u16; {}]] = &[[{}]];", union.len(), indexes.join("], ["))?;
    writeln!(
        code,
        "static OBJECT_META: &Schema = &{object_meta};\nstatic DELETE_OPTIONS: &Schema = &{delete_options};"
    )?;

    fs::write(Path::new(&env::var("OUT_DIR")?).join("builtin.rs"), code)?;
    for table in TABLES.into_iter().chain([FIELD_GATES, GATES]) {
        println!("cargo::rerun-if-changed={table}");
    }
    Ok(())
}
