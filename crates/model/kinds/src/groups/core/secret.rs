//! The kind Secret.

mod key_pair;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::Cause;
use coracle_json::Value;

use super::config_map::{decoded_length, validate_immutable, validate_total_size};
use crate::column::{AGE, NAME, count, field};
use crate::row::Row;
use crate::validation::Cursor;
use crate::validation::syntax::data_key;
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "Secret",
    plural: "secrets",
    defaults: &[("Secret", set_defaults)],
    validate,
    warn,
    fields: &[("type", |secret| secret.text("type").into())],
    columns: &[
        NAME,
        field("Type", "What the data is for.", "type"),
        count("Data", "How many keys it has.", "data").typed("string"),
        AGE,
    ],
    ..Row::NAMESPACED
};

fn set_defaults(secret: &mut Value) {
    secret.set_default("type", "Opaque");
    for (key, text) in secret.remove_field("stringData").map("") {
        secret["data"][key] = BASE64_STANDARD.encode(text.text("")).into();
    }
}

fn validate(secret: Cursor, write: Write) {
    if let Some(old) = write.old {
        secret.check_immutable(old, &["type"]);
    }
    validate_immutable(secret, write, &["immutable"], "data");
    let data = secret.field("data");
    data.entries().for_each(|(key, entry)| entry.check_syntax_of(key, data_key));
    validate_total_size(data, data.value.map("").map(|(_, value)| decoded_length(value)).sum());

    let lacks = |key| data.value.get(key).is_none();
    match secret.value.text("type") {
        "kubernetes.io/service-account-token" => {
            secret.field("metadata.annotations").key("kubernetes.io/service-account.name").required();
        }
        "kubernetes.io/dockercfg" => validate_json_entry(data, ".dockercfg"),
        "kubernetes.io/dockerconfigjson" => validate_json_entry(data, ".dockerconfigjson"),
        "kubernetes.io/basic-auth" if lacks("username") && lacks("password") => {
            data.key("username").missing("");
            data.key("password").missing("");
        }
        "kubernetes.io/ssh-auth" => data.key("ssh-privatekey").require_fields(&[""]),
        "kubernetes.io/tls" => {
            ["tls.crt", "tls.key"].into_iter().for_each(|key| data.key(key).missing_if(lacks(key), ""))
        }
        _ => {}
    }
}

fn validate_json_entry(data: Cursor, key: &'static str) {
    let entry = data.key(key);
    if data.value.get(key).is_none() {
        return entry.missing("");
    }
    let bytes = BASE64_STANDARD.decode(entry.text()).unwrap_or_default();
    if serde_json::from_slice::<Option<serde_json::Map<_, _>>>(&bytes).is_err() {
        entry.report(Cause::invalid(entry, "<secret contents redacted>", "must be a JSON object"));
    }
}

fn warn(secret: Cursor, _: Write) {
    let data = secret.field("data");
    let decoded = |key: &str| BASE64_STANDARD.decode(data.value[key].text("")).unwrap_or_default();
    if secret.value.text("type") == "kubernetes.io/tls"
        && let Err(error) = key_pair::check(&decoded("tls.crt"), &decoded("tls.key"))
    {
        data.warn(error);
    }
}
