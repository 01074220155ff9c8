//! Property tests of the patch formats and of apply, on seeded random pods.

use coracle_api::Time;
use coracle_json::{Value, json};
use coracle_schema::{Schema, builtin, normalise};
use fastrand::Rng;
use futures::FutureExt;

use crate::{Manager, SingleVersionConverter, apply, json_patch, merge_patch, strategic_patch};

const SEEDS: std::ops::Range<u64> = 0..150;

fn schema() -> &'static Schema {
    builtin::find("api.core.v1.Pod").unwrap()
}

fn some_names(rng: &mut Rng) -> Vec<&'static str> {
    let mut names = vec!["a", "b", "c", "d"];
    rng.shuffle(&mut names);
    names.truncate(rng.usize(1..4));
    names
}

fn pod(rng: &mut Rng) -> Value {
    let labels: Value = some_names(rng).into_iter().map(|name| (name, rng.u8(..2).to_string())).collect();
    let names = some_names(rng);
    let container = |name| {
        let env = some_names(rng).into_iter().map(|name| json!({"name": name, "value": rng.u8(..2).to_string()}));
        json!({"name": name, "env": env.collect::<Value>(), "args": some_names(rng)})
    };
    let containers: Value = names.into_iter().map(container).collect();
    let metadata = json!({"name": "p", "labels": labels, "finalizers": some_names(rng)});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": containers}})
}

fn applied(live: Option<&Value>, config: &Value, name: &str, second: i64, force: bool) -> Option<Value> {
    let now = Time::default().plus_seconds(second);
    let manager = Manager {
        name,
        api_version: "v1",
        subresource: "",
        reset_fields: &[],
        converter: &SingleVersionConverter,
        now,
    };
    let mut object = apply(schema(), live, config.clone(), &manager, force).now_or_never()?.ok()?;
    normalise(schema(), &mut object).unwrap();
    Some(object)
}

fn contains(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => part.iter().all(|(key, part)| contains(&whole[key], part)),
        (Value::Array(whole), Value::Array(part)) => {
            part.iter().all(|part| whole.iter().any(|item| contains(item, part)))
        }
        _ => whole == part,
    }
}

#[test]
fn a_patch_takes_effect_and_repeating_it_changes_nothing() {
    type Format = fn(&mut Value, Value) -> coracle_api::Result<()>;
    let formats: [Format; 3] = [
        merge_patch,
        |object, patch| strategic_patch(schema(), object, patch),
        |object, patch| {
            let replace = |name: &str| json!({"op": "replace", "path": format!("/{name}"), "value": patch[name]});
            json_patch(object, json!([replace("metadata"), replace("spec")]))
        },
    ];
    for (seed, format) in SEEDS.flat_map(|seed| formats.map(|format| (seed, format))) {
        let rng = &mut Rng::with_seed(seed);
        let mut once = pod(rng);
        let patch = pod(rng);
        format(&mut once, patch.clone()).unwrap();
        let mut twice = once.clone();
        format(&mut twice, patch.clone()).unwrap();
        assert!(contains(&once, &patch), "seed {seed}");
        assert_eq!(once, twice, "seed {seed}");
    }
}

#[test]
fn repeating_an_apply_changes_nothing() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut live = None;
        for second in 0..4 {
            let config = pod(rng);
            let name = some_names(rng)[0];
            live = applied(live.as_ref(), &config, name, second, true);
            assert!(live.as_ref().is_some_and(|live| contains(live, &config)), "seed {seed}");
            assert_eq!(applied(live.as_ref(), &config, name, 99, false), live, "seed {seed}");
        }
    }
}

#[test]
fn without_force_no_manager_loses_a_field_that_it_owns() {
    let mut shared = 0;
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut live = None;
        let mut intents = std::collections::BTreeMap::new();
        for second in 0..10 {
            let config = pod(rng);
            let name = some_names(rng)[0];
            let Some(object) = applied(live.as_ref(), &config, name, second, false) else { continue };
            intents.insert(name, config);
            assert!(intents.values().all(|intent| contains(&object, intent)), "seed {seed}");
            shared += usize::from(intents.len() > 1);
            live = Some(object);
        }
    }
    assert!(shared > 20, "only {shared} objects had several managers");
}
