//! Warnings about overlapping ports in a pod, and overlapping paths in a volume.

use std::collections::HashSet;

use coracle_json::Value;

use crate::ValueExt;
use crate::groups::core::pod::{certificates, containers};
use crate::validation::Cursor;

/// Every pair of items is compared, so only this many items are considered.
const MAX_COMPARED: usize = 1000;
/// More warnings than this would not fit in a response.
const MAX_REPORTED: usize = 50;

/// Pairs each item with each item before it.
fn pairs<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> {
    let compared = items.iter().take(MAX_COMPARED).enumerate();
    compared.flat_map(|(index, later)| items[..index].iter().map(move |earlier| (later, earlier)))
}

pub(super) fn warn_about_ports(spec: Cursor) {
    let ports: Vec<Cursor> = containers(spec).flat_map(|container| container.items_at("ports")).collect();
    let mut names = HashSet::new();
    for port in &ports {
        if port.has("hostIP") && !port.has("hostPort") {
            port.warn("hostIP set without hostPort");
        }
        if port.has("name") && !names.insert(port.value.text("name")) {
            port.warn(&format!("duplicate port name {}: Services and probes use the first", port.value.at("name")));
        }
    }
    let overlapping =
        pairs(&ports).filter_map(|(port, other)| Some((port, overlap_kind(port.value, other.value)?, other)));
    for (port, overlap_kind, other) in overlapping.take(MAX_REPORTED) {
        port.warn(&format!("{overlap_kind} port definition with {other}"));
    }
}

fn overlap_kind(port: &Value, other: &Value) -> Option<&'static str> {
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

/// A file in a volume, with the type and the name of its source.
struct File<'a> {
    path: &'a str,
    source: &'a str,
    source_name: &'a str,
}

fn files<'a>(source: &'a str, projection: &'a Value) -> impl Iterator<Item = File<'a>> {
    let paths: Vec<&str> = match source {
        "serviceAccountToken" | "clusterTrustBundle" => vec![projection.text("path")],
        "podCertificate" => certificates::PATHS.iter().filter_map(|path| projection.at(path).as_str()).collect(),
        _ => projection.list("items").iter().map(|item| item.text("path")).collect(),
    };
    paths.into_iter().map(move |path| File {
        path: path.trim_end_matches('/'),
        source,
        source_name: projection.text("name"),
    })
}

pub(super) fn warn_about_paths(volume: Cursor) {
    let projected = volume.value.list("projected.sources");
    if projected.iter().any(|source| source.map("").next().is_none()) {
        volume.field("projected.sources").warn("has an entry with no source");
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
        volume.warn(&format!("overlapping paths: {file} with {other}"));
    }
}
