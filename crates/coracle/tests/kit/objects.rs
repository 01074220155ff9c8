//! Manifests, references and waits.

use std::fs;
use std::time::Duration;

use coracle::Cluster;
use coracle_scenario::names;
use serde_json::json;

const OPERATOR: &str = "../../examples/operator-python";

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n")
}

async fn start_api_only() -> Cluster {
    Cluster::builder().api_only().start().await.unwrap()
}

#[tokio::test]
async fn a_folder_is_applied_with_its_definitions_first() {
    let cluster = Cluster::builder().api_only().manifests(OPERATOR).start().await.unwrap();
    assert_eq!(cluster.get("greeting/first").await.unwrap()["spec"]["salutation"], "Hello");
}

#[tokio::test]
async fn a_pod_can_come_before_its_namespace() {
    let cluster = Cluster::start().await.unwrap();
    let manifests = "
{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop}, spec: {containers: [{name: a, image: a}]}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, namespace: ignored}}";
    cluster.apply_text(manifests).await.unwrap();
    cluster.wait_for("po/web -n shop", |pod| pod["status"]["phase"] == "Running").await.unwrap();
}

#[tokio::test]
async fn manifests_are_read_however_they_were_saved() {
    let cluster = start_api_only().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let two = format!("---\n# nothing\n---\n{}---\n{}---\n", config_map("a"), config_map("b"));
    let object = |name| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    let saved = |name| json!({"metadata": {"name": name, "uid": "1", "resourceVersion": "9", "managedFields": [{}]}});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [object("a"), object("b")]});
    let forms: [Vec<u8>; 6] = [
        two.clone().into(),
        format!("\u{feff}{}", two.replace('\n', "\r\n")).into(),
        format!("\u{feff}{two}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("{list:#}").replace("  ", "\t").into(),
        format!("{:#}\n{:#}\n", object("a"), object("b")).into(),
        json!({"apiVersion": "v1", "kind": "ConfigMapList", "items": [saved("a"), saved("b")]}).to_string().into(),
    ];
    for form in forms {
        fs::write(&file, &form).unwrap();
        cluster.apply(&file).await.unwrap();
        assert_eq!(names(&cluster.get("configmaps").await.unwrap()), ["a", "b"]);
        cluster.delete("configmaps").await.unwrap();
    }
}

#[tokio::test]
async fn what_is_broken_or_refused_is_reported_with_its_file_and_line() {
    let cluster = start_api_only().await;
    let dir = tempfile::tempdir().unwrap();
    let good = config_map("good");
    for (text, line, cause) in [
        (format!("{good}data:\n  a: b: c\n"), 6, "mapping"),
        (format!("{good}{good}"), 5, "twice"),
        (format!("{good}---\nkind: Pod\n"), 6, "no apiVersion"),
        (format!("{good}---\n{}", config_map("Bad_Name")), 6, "Bad_Name"),
        (format!("{good}---\n{}", config_map("12")), 6, "not a string"),
        (format!("{good}---\n{good}dta: {{}}\n"), 6, "dta"),
        (format!("\n{}", good.replace("ConfigMap", "Gadget")), 2, "no kind \"Gadget\""),
        ("kind: List\nitems:\n- {apiVersion: v1, kind: Secret, metadata: {name: a}}\n- {}".to_owned(), 4, "apiVersion"),
        ("just words".to_owned(), 1, "expected an object"),
    ] {
        fs::write(dir.path().join("app.yaml"), &text).unwrap();
        let error = cluster.apply(&dir).await.unwrap_err().to_string();
        assert!(error.contains(&format!("app.yaml:{line}: ")) && error.contains(cause), "{text}\n{error}");
    }
}

#[tokio::test]
async fn a_path_with_nothing_to_apply_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    for (path, cause) in [(dir.path().to_owned(), "no objects"), (dir.path().join("typo"), "cannot read")] {
        let error = Cluster::builder().api_only().manifests(path).start().await.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn references_are_read_as_kubectl_reads_them() {
    let cluster = start_api_only().await;
    for reference in ["service/kubernetes", "svc kubernetes", "Services/kubernetes --namespace=default"] {
        assert_eq!(cluster.get(reference).await.unwrap()["kind"], "Service");
    }
    cluster.get("clusterroles.rbac.authorization.k8s.io/system:discovery").await.unwrap();
    assert_eq!(names(&cluster.get("svc -A -l component=apiserver").await.unwrap()), ["kubernetes"]);
    for (reference, cause) in
        [("", "expected KIND"), ("a/b/c", "expected KIND"), ("gadget/a", "no kind"), ("pods -l ==", "=")]
    {
        let error = cluster.wait_for(reference, |_| true).await.unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("timed out"), "{reference}: {error}");
    }
}

#[tokio::test]
async fn a_failed_wait_shows_the_object_its_events_and_why_its_pods_are_pending() {
    let cluster = Cluster::start().await.unwrap();
    let spec = json!({"nodeSelector": {"disk": "gold"}, "containers": [{"name": "a", "image": "a"}]});
    let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": spec});
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template});
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
    cluster.apply_text(&web.to_string()).await.unwrap();
    cluster.wait_for("events", |all| all.to_string().contains("FailedScheduling")).await.unwrap();
    cluster.wait_for("pods", |all| all.to_string().contains("Unschedulable")).await.unwrap();

    let wait = |reference| cluster.wait_for(reference, |_| false).timeout(Duration::ZERO);
    let error = wait("deploy/web").await.unwrap_err().to_string();
    for part in
        ["waiting for deploy/web", "disk: gold", "Warning FailedScheduling pod/web-", "Pending: Unschedulable 0/3"]
    {
        assert!(error.contains(part), "{part}\n{error}");
    }
    let error = wait("deploy/wbe").await.unwrap_err().to_string();
    assert!(error.contains("no such object") && error.ends_with("web"), "{error}");

    cluster.delete("deploy/web").await.unwrap();
    cluster.wait_for_deletion("pods -l app=web").await.unwrap();
}

#[tokio::test]
async fn a_repeated_env_name_is_kept_and_later_applies_still_remove_fields() {
    let cluster = start_api_only().await;
    let apply = async |labels: &str, env: &str| {
        let template =
            format!("{{metadata: {{labels: {{a: b}}}}, spec: {{containers: [{{name: a, image: a, env: {env}}}]}}}}");
        let spec = format!("{{selector: {{matchLabels: {{a: b}}}}, template: {template}}}");
        let metadata = format!("{{name: web, labels: {labels}}}");
        let text = format!("{{apiVersion: apps/v1, kind: Deployment, metadata: {metadata}, spec: {spec}}}");
        cluster.apply_text(&text).await.unwrap();
        let web = cluster.get("deployment/web").await.unwrap();
        let env = web["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap().clone();
        json!([web["metadata"]["labels"], Vec::from_iter(env.iter().map(|each| &each["value"]))])
    };
    apply("{a: a, z: z}", "[{name: A, value: only}]").await;
    let repeated = "[{name: A, value: first}, {name: A, value: last}]";
    assert_eq!(apply("{a: a, b: b, c: c}", repeated).await, json!([{"a": "a", "b": "b", "c": "c"}, ["first", "last"]]));
    assert_eq!(apply("{a: a, b: b}", repeated).await, json!([{"a": "a", "b": "b"}, ["first", "last"]]));
    assert_eq!(apply("{a: a}", "[{name: A, value: only}]").await, json!([{"a": "a"}, ["only"]]));
}

#[tokio::test]
async fn a_list_item_that_a_template_left_empty_is_applied() {
    let cluster = start_api_only().await;
    let spec = "{imagePullSecrets: [null], containers: [{name: a, image: a}]}";
    cluster.apply_text(&format!("{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {spec}}}")).await.unwrap();
    assert_eq!(cluster.get("pod/p").await.unwrap()["spec"]["imagePullSecrets"], json!([{}]));
}
