//! Warnings about two ports of a pod, or two files of a volume, that get in each other's way.

use std::collections::HashSet;

use coracle_json::Value;

use crate::groups::core::pod::containers;
use crate::toolkit::{At, ValueExt};

/// Every two items are compared, so a huge list has to be cut short.
const MAX_COMPARED: usize = 1000;
/// A response has no room for more.
const MAX_REPORTED: usize = 50;

/// Each item, with each one before it.
fn pairs<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> {
    let compared = items.iter().take(MAX_COMPARED).enumerate();
    compared.flat_map(|(index, later)| items[..index].iter().map(move |earlier| (later, earlier)))
}

pub(super) fn ports(spec: At) {
    let ports: Vec<At> = containers(spec).flat_map(|container| container.each("ports")).collect();
    let mut names = HashSet::new();
    for port in &ports {
        if port.has("hostIP") && !port.has("hostPort") {
            port.advise("hostIP set without hostPort");
        }
        if port.has("name") && !names.insert(port.value.text("name")) {
            port.advise(format!("duplicate port name {}: Services and probes use the first", port.value.at("name")));
        }
    }
    let clashes = pairs(&ports).filter_map(|(port, other)| Some((port, clash(port.value, other.value)?, other)));
    for (port, clash, other) in clashes.take(MAX_REPORTED) {
        port.advise(format!("{clash} port definition with {other}"));
    }
}

fn clash(port: &Value, other: &Value) -> Option<&'static str> {
    let same = |field| !port.differs(field, other);
    if !same("containerPort") || !same("protocol") {
        None
    } else if same("hostIP") && same("hostPort") {
        Some("duplicate")
    } else if !port.has("hostPort") || !other.has("hostPort") {
        Some("overlapping")
    } else {
        (same("hostPort") && port.has("hostIP") != other.has("hostIP")).then_some("ambiguous")
    }
}

/// A file of a volume, and the kind and the name of what it comes from.
struct File<'a> {
    path: &'a str,
    source: &'a str,
    source_name: &'a str,
}

fn files<'a>(source: &'a str, projection: &'a Value) -> impl Iterator<Item = File<'a>> {
    let items =
        if source == "serviceAccountToken" { std::slice::from_ref(projection) } else { projection.list("items") };
    let paths = items.iter().map(|item| item.text("path").trim_end_matches('/'));
    paths.map(move |path| File { path, source, source_name: projection.text("name") })
}

pub(super) fn paths(volume: At) {
    let projected = volume.value.list("projected.sources");
    if projected.iter().any(|source| source.map("").next().is_none()) {
        volume.field("projected.sources").advise("has an entry with no source");
    }
    let own = ["configMap", "secret", "downwardAPI"].map(|source| (source, volume.value.at(source)));
    let sources = own.into_iter().chain(projected.iter().flat_map(|source| source.map("")));
    let files: Vec<File> = sources.flat_map(|(source, projection)| files(source, projection)).collect();
    let is_within = |inner: &File, outer: &File| {
        inner.path.strip_prefix(outer.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let overlaps = pairs(&files).filter(|(file, other)| is_within(file, other) || is_within(other, file));
    for pair in overlaps.take(MAX_REPORTED) {
        let [file, other] = [pair.0, pair.1]
            .map(|it| format!("{:?} of {} {}", it.path, it.source, it.source_name).trim_end().to_owned());
        volume.advise(format!("overlapping paths: {file} with {other}"));
    }
}
