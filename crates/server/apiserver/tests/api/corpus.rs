//! Replays generated requests of every built-in kind, and expects the answers that Kubernetes gave.
//!
//! `tools/differential/corpus.py` records them, and `scenario.py` and `mask.py` beside it define their form.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};

use coracle_scenario::{RestResponse, TestCluster, condition, items};
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::{Value, json};

const NAMESPACE: &str = "differential";
/// In a recorded response, this matches any value that the server generated.
const CHOSEN: &str = "<chosen>";
/// In a recorded response, this matches any value, including a missing one.
const IGNORED: &str = "<ignored>";
/// In a request, this prefix and a JSON pointer are replaced by that value of the stored object.
const STORED: &str = "<stored>";

/// The numbers of the objects for which Coracle's response is known to differ. `docs/compatibility.md` lists the
/// reasons.
const KNOWN_DIFFERENCES: &[u32] = &[
    184, 590, 880, 1402, 3084, 3432, // the causes of an invalid CustomResourceDefinition
    2025, // a `fieldRef` that is no JSONPath
];

/// The requests about one object.
#[derive(Deserialize)]
struct Recording {
    number: u32,
    collection: String,
    name: String,
    /// If present, this object is created first, and the steps are dry runs against it.
    sample: Option<Value>,
    steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Step {
    /// `create`, `update` or a subresource.
    route: String,
    dry_run: bool,
    request: Value,
    outcome: Value,
}

/// The first line of a corpus that was recorded with other flags than the default ones.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flags {
    feature_gates: String,
    runtime_config: String,
}

fn lines(compressed: &[u8]) -> impl Iterator<Item = String> {
    BufReader::new(GzDecoder::new(compressed)).lines().map(Result::unwrap)
}

fn corpus() -> impl Iterator<Item = Recording> {
    lines(include_bytes!("corpus.jsonl.gz")).map(|line| serde_json::from_str(&line).unwrap())
}

fn resolve(value: &Value, stored: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| resolve(item, stored)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), resolve(field, stored))).collect(),
        Value::String(text) => {
            let pointer = text.strip_prefix(STORED).filter(|pointer| pointer.starts_with('/'));
            pointer.and_then(|pointer| stored.pointer(pointer)).unwrap_or(value).clone()
        }
        _ => value.clone(),
    }
}

/// Converts a response to the format of a recorded one.
fn outcome(response: &RestResponse) -> Value {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let (mut body, failure) =
        if response.code < 300 { (response.body.clone(), &Value::Null) } else { (Value::Null, &response.body) };
    if let Some(Value::Array(managers)) = body.pointer_mut("/metadata/managedFields") {
        managers
            .sort_by_key(|entry| ["manager", "operation", "subresource", "apiVersion"].map(|name| text(&entry[name])));
    }
    let details = &failure["details"];
    let reason: Vec<_> =
        [&failure["reason"], &details["group"], &details["kind"]].into_iter().filter_map(Value::as_str).collect();
    let mut causes: Vec<_> = items(&details["causes"])
        .iter()
        .map(|cause| format!("{} {}", text(&cause["field"]), text(&cause["reason"])))
        .collect();
    causes.sort();
    let warnings = response.headers.get_all("warning").iter().count();
    json!({"code": response.code, "reason": reason.join(" "), "causes": causes, "warnings": warnings, "body": body})
}

/// Describes the first difference between two values. An argument of `None` is a missing value.
fn difference(recorded: Option<&Value>, actual: Option<&Value>) -> Option<String> {
    match (recorded, actual) {
        (Some(mask), _) if mask == IGNORED || (mask == CHOSEN && actual.is_some_and(|actual| !actual.is_null())) => {
            None
        }
        (Some(Value::Object(recorded)), Some(Value::Object(actual))) => {
            let within = |name: &String| Some(format!(".{name}{}", difference(recorded.get(name), actual.get(name))?));
            recorded
                .keys()
                .find_map(within)
                .or_else(|| actual.keys().filter(|name| !recorded.contains_key(*name)).find_map(within))
        }
        (Some(Value::Array(recorded)), Some(Value::Array(actual))) if recorded.len() == actual.len() => (0..actual
            .len())
            .find_map(|index| Some(format!("[{index}]{}", difference(recorded.get(index), actual.get(index))?))),
        _ if recorded == actual => None,
        _ => {
            let [recorded, actual] =
                [recorded, actual].map(|value| value.map_or("nothing".to_owned(), Value::to_string));
            Some(format!(": Kubernetes gave {recorded}, and Coracle {actual}"))
        }
    }
}

async fn send(api: &TestCluster, method: &str, path: &str, body: &Value) -> RestResponse {
    let media_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    api.request(method, path).user_agent("differential").body(media_type, body.to_string()).send().await
}

/// Replays a recording, and describes the first step whose response differs.
async fn replay(api: &TestCluster, recording: &Recording) -> Option<String> {
    let Recording { number, collection, name, sample, steps } = recording;
    let object = format!("{collection}/{name}");
    let mut stored = Value::Null;
    if let Some(sample) = sample {
        send(api, "POST", collection, sample).await;
        let is_definition = sample["kind"] == "CustomResourceDefinition";
        stored = api
            .wait_for(&object, |actual| !is_definition || condition(actual, "Established")["status"] == "True")
            .await;
    }
    let mut failure = None;
    for Step { route, dry_run, request, outcome: recorded } in steps {
        let (method, path) = match route.as_str() {
            "create" => ("POST", collection.clone()),
            "update" => ("PUT", object.clone()),
            subresource => ("PUT", format!("{object}/{subresource}")),
        };
        let path = path + if *dry_run { "?dryRun=All" } else { "" };
        let response = send(api, method, &path, &resolve(request, &stored)).await;
        let actual = outcome(&response);
        if let Some(place) = ["code", "reason", "causes", "warnings", "body"]
            .into_iter()
            .find_map(|part| Some(format!("{part}{}", difference(recorded.get(part), actual.get(part))?)))
        {
            failure =
                Some(format!("#{number} {method} {path}\n  {place}\n  sent {request}\n  said {}", response.message()));
            break;
        }
        if response.code < 300 && !dry_run {
            stored = response.body;
        }
    }
    // Delete each Service, so that later recordings can use its cluster IP and node ports.
    if collection.ends_with("/services") {
        send(api, "DELETE", &object, &json!({})).await;
        send(api, "PATCH", &object, &json!({"metadata": {"finalizers": null}})).await;
    }
    failure
}

async fn assert_matches(api: &TestCluster, recordings: impl Iterator<Item = Recording>, known_differences: &[u32]) {
    api.create("/api/v1/namespaces", json!({"metadata": {"name": NAMESPACE}})).await;
    let mut failures = Vec::new();
    for recording in recordings {
        match (replay(api, &recording).await, known_differences.contains(&recording.number)) {
            (Some(failure), false) => failures.push(failure),
            (None, true) => failures.push(format!("#{} agrees now: take it off KNOWN_DIFFERENCES", recording.number)),
            _ => {}
        }
    }
    assert!(failures.is_empty(), "{} objects differ:\n{}", failures.len(), failures.join("\n"));
}

/// Replays a corpus against a server with the flags that it was recorded with.
async fn assert_matches_with_flags(compressed: &[u8]) {
    let mut lines = lines(compressed);
    let flags: Flags = serde_json::from_str(&lines.next().unwrap()).unwrap();
    let api = TestCluster::start_with(|config| {
        config.disable_admission_plugins.push("ServiceAccount".to_owned());
        config.profile.feature_gates = vec![flags.feature_gates];
        config.profile.runtime_config = vec![flags.runtime_config];
    })
    .await;
    assert_matches(&api, lines.map(|line| serde_json::from_str(&line).unwrap()), &[]).await;
}

#[tokio::test]
async fn every_response_matches_the_one_recorded_from_kubernetes() {
    assert_matches(&TestCluster::start().await, corpus(), KNOWN_DIFFERENCES).await;
}

#[tokio::test]
async fn responses_match_with_the_gates_that_are_off_by_default_turned_on() {
    assert_matches_with_flags(include_bytes!("corpus-gates-on.jsonl.gz")).await;
}

#[tokio::test]
async fn responses_match_with_the_gates_that_are_on_by_default_turned_off() {
    assert_matches_with_flags(include_bytes!("corpus-gates-off.jsonl.gz")).await;
}

#[tokio::test]
async fn every_route_of_every_kind_has_a_valid_and_an_invalid_request() {
    let mut recorded = BTreeSet::new();
    for Recording { collection, steps, .. } in corpus() {
        let collection = collection.replace(&format!("/namespaces/{NAMESPACE}/"), "/");
        for Step { route, outcome, .. } in steps {
            let verdict = match outcome["code"].as_u64() {
                Some(200 | 201) => "valid",
                Some(422) => "invalid",
                _ => continue,
            };
            recorded.insert(format!("{verdict} {route} of {collection}"));
        }
    }

    let api = TestCluster::start().await;
    let groups = api.get("/apis").await;
    let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
    let roots = versions.map(|version| format!("/apis/{}", version["groupVersion"].as_str().unwrap()));
    let mut needed = BTreeSet::new();
    for root in roots.chain(["/api/v1".to_owned()]) {
        for resource in items(&api.get(&root).await["resources"]) {
            let name = resource["name"].as_str().unwrap();
            let (plural, routes) = match name.split_once('/') {
                _ if !items(&resource["verbs"]).contains(&json!("update")) || resource["kind"] == "Scale" => continue,
                Some((_, "proxy")) => continue,
                Some((plural, subresource)) => (plural, vec![subresource]),
                None => (name, vec!["create", "update"]),
            };
            for route in routes {
                needed.extend(["valid", "invalid"].map(|verdict| format!("{verdict} {route} of {root}/{plural}")));
            }
        }
    }
    assert!(needed.contains("invalid status of /apis/apps/v1/deployments"));
    let missing: Vec<_> = needed.difference(&recorded).collect();
    assert!(missing.is_empty(), "record the corpus again, as docs/compatibility.md says. It lacks {missing:#?}");
}
