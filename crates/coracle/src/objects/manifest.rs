//! Reads manifests, and keeps each object's file and line for error messages.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use coracle_escape::escape_line;
use coracle_schema::text::{Document, documents};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields::text;
use super::kustomize;

const STANDARD_INPUT: &str = "standard input";
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];
/// The server sets these fields. They are dropped, so that the output of `kubectl get` can be applied to another cluster.
const SERVER_FIELDS: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

/// One object of a file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// `FILE:LINE`.
    pub location: String,
    /// The object, without the fields that a server sets.
    pub object: Value,
}

/// Reads the objects of these files, and of the files directly in these folders.
///
/// A kustomization is rendered, and the path `-` stands for standard input.
pub fn read_all(paths: &[impl AsRef<Path>]) -> anyhow::Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let before = manifests.len();
        for file in files(path).with_context(|| format!("cannot read {}", path.display()))? {
            let (name, bytes) = read_source(&file)?;
            manifests.extend(parse(&name, &decode_file(&name, &bytes)?)?);
        }
        let name = if is_standard_input(path) { STANDARD_INPUT.into() } else { path.to_string_lossy() };
        ensure!(manifests.len() > before, "{name} has no objects in YAML or JSON");
    }
    Ok(manifests)
}

/// Reads the documents of one file as they are, whether or not they are objects.
pub fn read_documents(file: &Path) -> anyhow::Result<Vec<Manifest>> {
    let name = file.display().to_string();
    let text = decode_file(&name, &fs::read(file).with_context(|| format!("cannot read {name}"))?)?;
    let convert = |Document { line, value, .. }| {
        Ok(Manifest { location: format!("{name}:{line}"), object: serde_json::to_value(value)? })
    };
    parse_documents(&name, &text)?.into_iter().map(convert).collect()
}

/// Whether the path is `-`.
pub fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Returns the name by which errors refer to a result of [`files`], and its contents.
fn read_source(path: &Path) -> anyhow::Result<(String, Vec<u8>)> {
    if is_standard_input(path) {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
        return Ok((STANDARD_INPUT.to_owned(), bytes));
    }
    let name = path.display().to_string();
    match kustomize::folder(path) {
        Some(folder) => Ok((format!("{name} (rendered)"), kustomize::render(folder)?)),
        None => Ok((name.clone(), fs::read(path).with_context(|| format!("cannot read {name}"))?)),
    }
}

fn decode_file(name: &str, bytes: &[u8]) -> anyhow::Result<String> {
    decode(bytes).map_err(|valid_start| anyhow!("{name}:{}: this is not UTF-8", valid_start.matches('\n').count() + 1))
}

/// Decodes UTF-8, or UTF-16 with a byte order mark, which Windows PowerShell writes. The error is the text before the
/// first invalid byte.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let (bytes, to_unit): (_, fn([u8; 2]) -> u16) = match bytes {
        [0xff, 0xfe, rest @ ..] => (rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => (rest, u16::from_be_bytes),
        _ => {
            let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
            let valid_start = bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()).to_owned();
            return if valid_start.len() == bytes.len() { Ok(valid_start) } else { Err(valid_start) };
        }
    };
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(to_unit)) {
        let Ok(character) = character else { return Err(text) };
        text.push(character);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(text) }
}

/// The file itself, or the YAML and JSON files directly in a folder, by name. A kustomization counts as one file.
pub fn files(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() || kustomize::folder(path).is_some() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let stem = file.file_stem().unwrap_or_default();
        let extension = file.extension().unwrap_or_default();
        EXTENSIONS.iter().any(|each| extension.eq_ignore_ascii_case(each))
            && stem != "kustomization"
            && !stem.as_encoded_bytes().starts_with(b".")
            && !file.is_dir()
    });
    files.sort();
    Ok(files)
}

fn parse_documents(file: &str, source: &str) -> anyhow::Result<Vec<Document>> {
    let documents = documents(source).map_err(|(line, error)| anyhow!("{file}:{line}: {error}"))?;
    for Document { line, duplicates, .. } in &documents {
        for path in duplicates {
            eprintln!(
                "warning: {}",
                escape_line(format_args!("{file}:{line}: {path} is given twice, and the last one counts"))
            );
        }
    }
    Ok(documents)
}

pub(super) fn parse(file: &str, source: &str) -> anyhow::Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for Document { line, item_lines, value, .. } in parse_documents(file, source)? {
        let mut value = serde_json::to_value(value)?;
        // A custom kind may be called AllowList and have `items`. Unlike a real list, it has a name.
        let is_list = value.get("items").is_some() && text(&value, "/metadata/name").is_empty();
        let of_list = text(&value, "/kind").strip_suffix("List").filter(|_| is_list);
        let Some(kind) = of_list.map(str::to_owned) else {
            manifests.push(Manifest::new(format!("{file}:{line}"), value)?);
            continue;
        };
        let items: Option<Vec<Value>> = serde_json::from_value(value["items"].take())
            .with_context(|| format!("{file}:{line}: items is not a list"))?;
        for (index, mut item) in items.into_iter().flatten().enumerate() {
            // The items of a PodList, say, do not repeat their type.
            if let Some(fields) = item.as_object_mut().filter(|_| !kind.is_empty()) {
                fields.entry("kind").or_insert_with(|| kind.clone().into());
                fields.entry("apiVersion").or_insert_with(|| value["apiVersion"].clone());
            }
            manifests.push(Manifest::new(format!("{file}:{}", item_lines.get(index).unwrap_or(&line)), item)?);
        }
    }
    Ok(manifests)
}

impl Manifest {
    fn new(location: String, mut object: Value) -> anyhow::Result<Self> {
        ensure!(object.is_object(), "{location}: expected an object with apiVersion, kind and metadata");
        for field in ["apiVersion", "kind"] {
            ensure!(object[field].is_string(), "{location}: the object has no {field}");
        }
        for field in ["name", "namespace"] {
            let value = &object["metadata"][field];
            ensure!(
                value.is_string() || value.is_null(),
                "{location}: metadata.{field} is {value}, which is not a string"
            );
        }
        let is_named = ["/metadata/name", "/metadata/generateName"].iter().any(|name| !text(&object, name).is_empty());
        ensure!(is_named, "{location}: the object has no metadata.name");
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.retain(|field, _| !SERVER_FIELDS.contains(&field.as_str()));
        }
        Ok(Self { location, object })
    }

    /// Whether the object has this type.
    pub fn is(&self, api_version: &str, kind: &str) -> bool {
        self.object["apiVersion"] == api_version && self.object["kind"] == kind
    }

    /// The namespace that the object goes to, if its kind is namespaced.
    pub fn namespace(&self) -> &str {
        self.namespace_or("default")
    }

    pub(super) fn namespace_or<'a>(&'a self, default: &'a str) -> &'a str {
        Some(text(&self.object, "/metadata/namespace")).filter(|name| !name.is_empty()).unwrap_or(default)
    }

    /// Empty if the object has only a `generateName`.
    pub fn name(&self) -> &str {
        text(&self.object, "/metadata/name")
    }
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding_and_invalid_bytes_are_located() {
        for bytes in [&b"a\xc3\xa9"[..], b"\xef\xbb\xbfa\xc3\xa9", b"\xff\xfea\0\xe9\0", b"\xfe\xff\0a\0\xe9"] {
            assert_eq!(decode(bytes), Ok("aé".to_owned()));
        }
        for bytes in [&b"a\xe9b"[..], b"\xff\xfea\0b", b"\xff\xfea\0\0\xd8b\0"] {
            assert_eq!(decode(bytes), Err("a".to_owned()));
        }
    }
}
