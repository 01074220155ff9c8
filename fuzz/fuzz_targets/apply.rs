//! Fuzzes server-side apply with several managers writing one object. An apply must take effect, repeating it must
//! change nothing, a forced apply must always succeed, and `managedFields` must stay valid.
#![no_main]

use coracle_api::Time;
use coracle_fuzz::{Generator, contains, normalised, select_schema};
use coracle_json::Value;
use coracle_merge::{Manager, SingleVersionConverter, apply, has_valid_managed_fields, track_update};
use coracle_schema::Schema;
use coracle_schema::text::from_json;
use futures::FutureExt;

const NAMES: [&str; 3] = ["kubectl", "one", "other"];

fn manager(name: &str, second: i64) -> Manager<'_> {
    let now = Time::default().plus_seconds(second);
    Manager { name, api_version: "v1", subresource: "", reset_fields: &[], converter: &SingleVersionConverter, now }
}

/// Writes `config` both as an update and as an apply. It may be malformed, so either write is allowed to fail.
fn update_and_apply(schema: &Schema, live: Option<&Value>, config: &Value) -> Option<Value> {
    if let Some(mut updated) = normalised(schema, config.clone()) {
        track_update(schema, live, &mut updated, &manager("updater", 50)).now_or_never()?;
        assert!(has_valid_managed_fields(&updated), "{updated}");
    }
    let applied = apply(schema, live, config.clone(), &manager("kubectl", 50), true).now_or_never()?.ok()?;
    assert!(has_valid_managed_fields(&applied), "{applied}");
    normalised(schema, applied)
}

fn has_empty_value(value: &Value) -> bool {
    match value {
        Value::Object(entries) => entries.is_empty() || entries.values().any(has_empty_value),
        Value::Array(items) => items.is_empty() || items.iter().any(has_empty_value),
        _ => false,
    }
}

fn apply_and_check(schema: &Schema, live: Option<&Value>, config: &Value, name: &str, second: i64) -> Value {
    let attempt = |live, second, force| {
        let manager = manager(name, second);
        apply(schema, live, config.clone(), &manager, force).now_or_never().expect("one version needs no conversion")
    };
    let forced = attempt(live, second, true).unwrap_or_else(|error| panic!("{config} on {live:?}: {error}"));
    match attempt(live, second, false) {
        Ok(unforced) => assert_eq!(unforced, forced, "force matters only in a conflict"),
        Err(error) => assert!(error.is_conflict(), "{error}"),
    }
    assert!(contains(&forced, config), "{config} on {live:?} gave {forced}");
    assert!(has_valid_managed_fields(&forced), "{forced}");
    let stored = normalised(schema, forced).expect("the types are right");
    let again = attempt(Some(&stored), second, true).ok().and_then(|again| normalised(schema, again));
    let again = again.expect("an apply can be repeated");
    // As in Kubernetes, an empty value can be pruned with its former children, or not be stored. The next apply then
    // adds it again, and takes it from its other owners.
    if !has_empty_value(config) {
        assert_eq!(again, stored, "repeating {config} on {live:?}");
    }
    stored
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((schema, rest)) = select_schema(input) else { return };
    let mut live = None;
    if let Ok(Value::Array(configs)) = from_json(rest).map(|written| written.value) {
        configs.iter().for_each(|config| live = update_and_apply(schema, live.as_ref(), config).or(live.take()));
        return;
    }
    let mut generator = Generator::new(rest);
    let mut config = Value::Null;
    for second in 0..3 {
        config = generator.object(schema, &config);
        live = Some(apply_and_check(schema, live.as_ref(), &config, NAMES[generator.below(NAMES.len())], second));
    }
    generator.corrupt(&mut config);
    update_and_apply(schema, live.as_ref(), &config);
});
