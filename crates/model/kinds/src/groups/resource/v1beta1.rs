//! The kinds whose form in v1beta1 differs from v1. A request has no `exactly` around its fields, and a device has
//! `basic` around its own.
//!
//! As in Kubernetes, a write is converted to v1 before it is prepared and validated, so errors have the paths of v1.

use coracle_json::{Value, json};

use super::claim::{self, default_request, devices_path};
use super::{CLAIMS, SLICES, TEMPLATES, slice};
use crate::row::Row;
use crate::validation::Cursor;
use crate::{ValueExt, Write};

pub(super) const CLAIM: Row = Row {
    defaults: &[("DeviceRequest", |request| {
        // A request without a class has subrequests, which get their own defaults.
        if !request.text("deviceClassName").is_empty() {
            default_request(request);
        }
    })],
    prepare: |object, write| prepare_as_v1(object, write, claim::ROW.prepare),
    validate: |object, write| validate_as_v1(object, write, claim::ROW.validate),
    to_stored: to_v1,
    to_served: from_v1,
    ..claim::ROW.beta(&CLAIMS, 35)
};

pub(super) const TEMPLATE: Row = Row {
    prepare: |object, write| prepare_as_v1(object, write, claim::TEMPLATE.prepare),
    validate: |object, write| validate_as_v1(object, write, claim::TEMPLATE.validate),
    to_stored: to_v1,
    to_served: from_v1,
    ..claim::TEMPLATE.beta(&TEMPLATES, 35)
};

pub(super) const SLICE: Row = Row {
    defaults: &[("Device", |device| device.set_default("basic", json!({})))],
    prepare: |object, write| prepare_as_v1(object, write, slice::ROW.prepare),
    validate: |object, write| validate_as_v1(object, write, slice::ROW.validate),
    to_stored: to_v1,
    to_served: from_v1,
    ..slice::ROW.beta(&SLICES, 35)
};

fn is_slice(object: &Value) -> bool {
    object.text("kind") == slice::ROW.name
}

fn requests(object: &mut Value) -> &mut [Value] {
    let path = devices_path(object);
    object.at_mut(path).map(|devices| devices.list_mut("requests")).unwrap_or_default()
}

fn to_v1(object: &mut Value) {
    if is_slice(object) {
        return object.list_mut("spec.devices").iter_mut().for_each(|device| *device = flattened(device, "basic"));
    }
    for request in requests(object) {
        *request = nested(request, "exactly", &["name", "firstAvailable"]);
        if request["exactly"].map("").all(|(name, value)| name == "deviceClassName" && value == "") {
            request.remove_field("exactly");
        }
    }
}

fn from_v1(object: &mut Value) {
    if is_slice(object) {
        return object
            .list_mut("spec.devices")
            .iter_mut()
            .for_each(|device| *device = nested(device, "basic", &["name"]));
    }
    for request in requests(object) {
        *request = flattened(request, "exactly");
        request.set_default("deviceClassName", "");
    }
}

/// Returns the struct with all of its fields, except those that are `kept`, moved into the new field `inner`.
fn nested(outer: &Value, inner: &str, kept: &[&str]) -> Value {
    let mut made = json!({});
    made[inner] = json!({});
    for (name, value) in outer.map("") {
        let holder = if kept.contains(&name) { &mut made } else { &mut made[inner] };
        holder[name] = value.clone();
    }
    made
}

/// Returns the struct with the fields of `inner` in place of that field.
fn flattened(outer: &Value, inner: &str) -> Value {
    let mut made = json!({});
    for (name, value) in outer.map("").filter(|(name, _)| *name != inner).chain(outer[inner].map("")) {
        made[name] = value.clone();
    }
    made
}

fn as_v1(object: &Value) -> Value {
    let mut converted = object.clone();
    to_v1(&mut converted);
    converted
}

fn prepare_as_v1(object: &mut Value, write: Write, prepare: fn(&mut Value, Write)) {
    let old = write.old.map(as_v1);
    to_v1(object);
    prepare(object, Write { old: old.as_ref(), ..write });
    from_v1(object);
}

fn validate_as_v1(object: Cursor, write: Write, validate: fn(Cursor, Write)) {
    let old = write.old.map(as_v1);
    let mut new = as_v1(object.value);
    if !is_slice(&new) {
        // Even an empty list makes a request an exact one.
        let sent = object.field(devices_path(&new)).items_at("requests");
        for (request, sent) in requests(&mut new).iter_mut().zip(sent) {
            if sent.field("selectors").was_sent_empty() || sent.field("tolerations").was_sent_empty() {
                request.set_default("exactly", json!({}));
            }
        }
    }
    object.check_value(&new, |new| validate(new, Write { old: old.as_ref(), ..write }));
}
