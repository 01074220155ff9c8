//! Tests of field ownership and server-side apply on a Deployment.

use coracle_schema::builtin;
use futures::FutureExt;

use super::*;

fn manager_at(name: &str, second: i64) -> Manager<'_> {
    let now = Time::default().plus_seconds(second);
    Manager {
        name,
        api_version: "apps/v1",
        subresource: "",
        reset_fields: &[&["status"]],
        converter: &SingleVersionConverter,
        now,
    }
}

fn schema() -> &'static Schema {
    builtin::find("api.apps.v1.Deployment").unwrap()
}

fn deployment(spec: Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "d"}, "spec": spec})
}

fn with_containers(containers: Value) -> Value {
    deployment(json!({"template": {"spec": {"containers": containers}}}))
}

fn applied(live: Option<&Value>, config: Value, manager: &Manager) -> Result<Value> {
    let mut object = apply(schema(), live, config, manager, false).now_or_never().unwrap()?;
    normalise(schema(), &mut object).unwrap();
    Ok(object)
}

fn updated(old: Option<&Value>, change: Value, manager: &Manager) -> Value {
    let mut new = old.cloned().unwrap_or_else(|| deployment(json!({})));
    crate::merge_patch(&mut new, change).unwrap();
    normalise(schema(), &mut new).unwrap();
    track_update(schema(), old, &mut new, manager).now_or_never().unwrap();
    new
}

/// Lists every owned field as `manager path`.
fn owned(object: &Value) -> Vec<String> {
    let mut paths = Vec::new();
    for entry in ManagedFields::from_stored(managed_fields(object).cloned()).entries {
        entry.fields.to_set().paths(&format!("{} ", entry.manager), &mut paths);
    }
    paths
}

#[test]
fn an_update_takes_what_it_changes_and_one_that_changes_nothing_leaves_no_trace() {
    let made =
        updated(None, json!({"spec": {"replicas": 1, "paused": true}, "status": {"replicas": 1}}), &manager_at("a", 1));
    let changed = updated(Some(&made), json!({"spec": {"replicas": 2}}), &manager_at("b", 2));
    assert_eq!(owned(&changed), ["a .spec.paused", "b .spec.replicas"]);
    assert_eq!(updated(Some(&changed), json!({"metadata": {"managedFields": null}}), &manager_at("c", 3)), changed);
}

#[test]
fn a_cleared_object_is_untracked_until_its_first_apply() {
    let made = updated(None, json!({"spec": {"replicas": 1}}), &manager_at("a", 1));
    let clear = json!({"metadata": {"managedFields": [{}]}});
    assert_eq!(updated(Some(&made), clear.clone(), &Manager { subresource: "status", ..manager_at("a", 2) }), made);
    let cleared = updated(
        Some(&updated(Some(&made), clear, &manager_at("a", 2))),
        json!({"spec": {"replicas": 2}}),
        &manager_at("a", 3),
    );
    assert_eq!(managed_fields(&cleared), None);
    let error = applied(Some(&cleared), deployment(json!({"replicas": 3})), &manager_at("b", 4)).unwrap_err();
    assert_eq!(error.causes()[0].message, r#"conflict with "before-first-apply" using apps/v1"#);
}

#[test]
fn the_oldest_updaters_are_folded_together() {
    let label = |old: Option<Value>, n: i64| {
        Some(updated(
            old.as_ref(),
            json!({"metadata": {"labels": {(format!("l{n}")): "x"}}}),
            &manager_at(&format!("m{n}"), n),
        ))
    };
    let object = (0..13).fold(None, label).unwrap();
    assert_eq!(object["metadata"]["managedFields"].as_array().unwrap().len(), 10);
    assert!(owned(&object).contains(&"ancient-changes .metadata.labels.l3".to_owned()));
}

#[test]
fn a_conflict_names_the_item_by_its_keys_with_their_defaults() {
    let port = |name: &str| with_containers(json!([{"name": "c", "ports": [{"containerPort": 80, "name": name}]}]));
    let live = applied(None, port("web"), &manager_at("a", 1)).unwrap();
    let error = applied(Some(&live), port("http"), &manager_at("b", 2)).unwrap_err();
    let path = r#".spec.template.spec.containers[name="c"].ports[containerPort=80,protocol="TCP"].name"#;
    assert_eq!((error.code, &*error.causes()[0].field), (409, path));
}

#[test]
fn a_dropped_field_goes_only_when_its_last_owner_drops_it() {
    let first = applied(None, deployment(json!({"replicas": 1, "paused": true})), &manager_at("a", 1)).unwrap();
    let shared = applied(Some(&first), deployment(json!({"replicas": 1})), &manager_at("b", 2)).unwrap();
    let dropped = applied(Some(&shared), deployment(json!({"minReadySeconds": 1})), &manager_at("a", 3)).unwrap();
    assert_eq!((&dropped["spec"]["replicas"], dropped["spec"].get("paused")), (&json!(1), None));
}

#[test]
fn a_repeated_apply_keeps_its_time_even_if_it_is_not_in_normal_form() {
    let config = with_containers(json!([{"name": "c", "resources": {"limits": {"cpu": 0.5}}}]));
    let live = applied(None, config.clone(), &manager_at("a", 1)).unwrap();
    assert_eq!(applied(Some(&live), config, &manager_at("a", 2)).unwrap(), live);

    let mut later = live.clone();
    later["metadata"]["managedFields"][0]["time"] = "2030-01-01T00:00:00Z".into();
    keep_times_if_unchanged(&live, &mut later);
    assert_eq!(later, live);
}

#[test]
fn a_configuration_that_does_not_fit_is_refused() {
    for (config, code, phrase) in [
        (deployment(json!({"size": 1})), 500, ".spec.size: field not declared in schema"),
        (deployment(json!({"replicas": "1"})), 500, "expected numeric"),
        (with_containers(json!([{"name": "c"}, {"name": "c"}])), 500, "duplicate entries"),
        (json!({"apiVersion": "v1", "kind": "Deployment"}), 400, "invalid object type"),
        (updated(None, json!({"spec": {"replicas": 1}}), &manager_at("a", 1)), 400, "managedFields must be nil"),
    ] {
        let error = applied(None, config, &manager_at("a", 1)).unwrap_err();
        assert!(error.code == code && error.message.contains(phrase), "{error:?}");
    }
}

#[test]
fn kubectl_takes_over_what_it_last_applied_from_the_client() {
    let key = "kubectl.kubernetes.io/last-applied-configuration";
    let [one, two] = [1, 2].map(|replicas| deployment(json!({"replicas": replicas})));
    let change = json!({"metadata": {"annotations": {key: one.to_string()}}, "spec": {"replicas": 1}});
    let live = updated(None, change, &manager_at("kubectl-client-side-apply", 1));
    assert!(applied(Some(&live), two.clone(), &manager_at("other", 2)).is_err());
    let moved = applied(Some(&live), two.clone(), &manager_at("kubectl", 2)).unwrap();
    assert_eq!(moved["metadata"]["annotations"][key], format!("{two}\n"));
    let scaled = updated(Some(&live), json!({"spec": {"replicas": 5}}), &manager_at("scaler", 2));
    assert!(applied(Some(&scaled), two, &manager_at("kubectl", 3)).is_err());
}

#[test]
fn scaling_takes_the_count_from_its_owner() {
    let mut parent = applied(None, deployment(json!({"replicas": 1, "paused": true})), &manager_at("a", 1)).unwrap();
    let paths = [("apps/v1".to_owned(), Some("/spec/replicas"))];
    let old = json!({"metadata": {"managedFields": scale_managed_fields(&parent, &paths)}, "spec": {"replicas": 1}});
    let mut new = json!({"metadata": {}, "spec": {"replicas": 2}});
    let scaler = Manager { api_version: "autoscaling/v1", subresource: "scale", ..manager_at("b", 2) };
    track_update(builtin::find("api.autoscaling.v1.Scale").unwrap(), Some(&old), &mut new, &scaler)
        .now_or_never()
        .unwrap();
    merge_scale_managed_fields(&mut parent, &new, &paths);
    assert_eq!(owned(&parent), ["a .spec.paused", "b .spec.replicas"]);
    assert_eq!(parent["metadata"]["managedFields"][1]["apiVersion"], "apps/v1");
}

#[test]
fn the_deepest_object_can_still_be_parsed_once_it_is_tracked() {
    let mut object = (0..coracle_schema::text::MAX_DEPTH).fold(json!(1), |inner, _| json!({"a": inner}));
    track_update(&Schema::Any(None), None, &mut object, &manager_at("a", 1)).now_or_never().unwrap();
    assert!(managed_fields(&serde_json::from_str(&object.to_string()).unwrap()).is_some());
}
