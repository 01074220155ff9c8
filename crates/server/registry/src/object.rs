//! An object's bytes, serialized once and shared by every reader.
//!
//! A stored body is `{"kind":K,"apiVersion":V,"metadata":{...},...}`, in that order and without a resourceVersion.
//! Each form in which it is sent is then a few copies: nothing is parsed to add the revision or to drop the type.

mod metadata;
mod name;

use std::borrow::Cow;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use coracle_api::{Result, Revision, Status};
use coracle_json::{Value, write_string};
use coracle_store::{Content, Fields, Record, Summary};
use serde::de::IgnoredAny;

pub use self::metadata::{Metadata, push};
pub(crate) use self::name::generate_name;

const METADATA: &[u8] = br#""metadata":{"#;
/// The maximum number of bytes that any [`Form`] adds to a stored body.
const MAX_ADDED_BYTES: usize = 96;
/// The kind of an object that is reduced to its metadata.
pub const PARTIAL_KIND: &str = "PartialObjectMetadata";
/// The `apiVersion` of PartialObjectMetadata and of the options types.
pub const META_V1: &str = "meta.k8s.io/v1";

/// How much of an object is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// The complete object.
    Whole,
    /// Without `kind` and `apiVersion`, as in a list of a built-in kind.
    Bare,
    /// A PartialObjectMetadata.
    Partial,
}

/// A stored or computed object, which stays serialized until [`Object::value`] parses it.
#[derive(Clone)]
pub struct Object(pub Arc<Record>);

/// Serializes an object and computes its summary. The caller adds the selectable fields to the summary.
pub fn encode(object: &Value) -> Content {
    fn entries<'a>(out: &mut Vec<u8>, of: &'a Value, skipped: &[&str], mut separator: &'a [u8]) {
        for (name, value) in of.fields().filter(|(name, _)| !skipped.contains(&name.as_str())) {
            out.extend_from_slice(std::mem::replace(&mut separator, b","));
            write_string(name, out);
            out.push(b':');
            value.write(out);
        }
        out.push(b'}');
    }
    let mut body = Vec::with_capacity(4096);
    body.extend_from_slice(br#"{"kind":"#);
    object["kind"].write(&mut body);
    body.extend_from_slice(br#","apiVersion":"#);
    object["apiVersion"].write(&mut body);
    body.push(b',');
    body.extend_from_slice(METADATA);
    entries(&mut body, &object["metadata"], &["resourceVersion"], b"");
    entries(&mut body, object, &["kind", "apiVersion", "metadata"], b",");
    // The bytes are copied, because shrinking the buffer might not release its spare capacity.
    Content { body: Bytes::copy_from_slice(&body), summary: summarise(object) }
}

/// Returns the metadata that the store keeps beside an object's bytes, without the selectable fields.
pub fn summarise(object: &Value) -> Summary {
    let is_deleting = !object.meta("deletionTimestamp").is_null();
    Summary { uid: object.uid().to_owned(), is_deleting, labels: object.labels(), fields: Fields::default() }
}

/// Splits a body into the bytes before `"metadata":{` and the bytes from that opening brace on.
fn split(body: &[u8]) -> (&[u8], &[u8]) {
    // Neither a kind nor an apiVersion has a brace in it.
    let brace = body.iter().skip(1).position(|byte| *byte == b'{').map_or(0, |index| index + 1);
    (&body[..(brace + 1).saturating_sub(METADATA.len())], &body[brace..])
}

/// The length of the JSON value that `bytes` begins with.
fn value_length(bytes: &[u8]) -> Option<usize> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    values.next()?.ok().map(|_| values.byte_offset())
}

/// Returns the byte range of `metadata.managedFields`, including one adjacent comma. Only the top-level keys of the
/// metadata are compared.
fn managed_fields_range(body: &[u8]) -> Option<Range<usize>> {
    // `separator` is the position of the brace or the comma before a key.
    let mut separator = body.len() - split(body).1.len();
    while body.get(separator)? != &b'}' {
        let key = separator + 1;
        let value = key + value_length(body.get(key..)?)? + ":".len();
        if body.get(key..value)? == br#""managedFields":"# {
            let end = value + value_length(&body[value..])?;
            let is_first = body[separator] == b'{';
            return Some(if is_first { key..end + usize::from(body.get(end) == Some(&b',')) } else { separator..end });
        }
        separator = value + value_length(&body[value..])?;
    }
    None
}

/// Returns the body without `metadata.managedFields`. Nothing after that field is parsed.
pub fn without_managers(body: &[u8]) -> Cow<'_, [u8]> {
    managed_fields_range(body).map_or(body.into(), |cut| [&body[..cut.start], &body[cut.end..]].concat().into())
}

impl Object {
    /// Wraps a value that does not come straight from the store, such as a converted or computed object.
    pub fn of(value: &Value) -> Self {
        let Content { body, summary } = encode(value);
        let revision = value.meta_text("resourceVersion").parse().unwrap_or_default();
        Self(Arc::new(Record { key: value.key(), revision, body: body.into(), summary }))
    }

    /// Returns the object's resource version, which is 0 if it has none.
    pub fn revision(&self) -> Revision {
        self.0.revision
    }

    /// Returns an upper bound on the object's size in bytes, in any form.
    pub fn size(&self) -> usize {
        self.0.body.len() + MAX_ADDED_BYTES
    }

    /// The kind and the apiVersion.
    pub fn type_names(&self) -> (String, String) {
        let head = self.head();
        let mut quoted = std::str::from_utf8(&head).unwrap_or_default().split('"');
        (quoted.nth(3).unwrap_or_default().to_owned(), quoted.nth(3).unwrap_or_default().to_owned())
    }

    /// Whether the object has this `apiVersion`.
    pub fn is_in(&self, api_version: &str) -> bool {
        let head = self.head();
        let quoted = head.strip_suffix(b"\",").and_then(|head| head.strip_suffix(api_version.as_bytes()));
        quoted.is_some_and(|before| before.ends_with(b"\""))
    }

    /// Returns the bytes before `"metadata":{`, which seldom needs the body to be decompressed.
    fn head(&self) -> Cow<'_, [u8]> {
        match split(self.0.body.prefix()).0 {
            [] => split(&self.0.body.bytes()).0.to_vec().into(),
            head => head.into(),
        }
    }

    /// Appends the object to `out` as JSON, with its `resourceVersion`.
    pub fn write(&self, form: Form, out: &mut Vec<u8>) {
        self.write_body(&self.0.body.bytes(), form, META_V1, out);
    }

    /// Like [`Self::write`], but a PartialObjectMetadata gets `meta_version` as its apiVersion.
    pub fn write_with_meta_version(&self, form: Form, meta_version: &str, out: &mut Vec<u8>) {
        self.write_body(&self.0.body.bytes(), form, meta_version, out);
    }

    fn write_body(&self, body: &[u8], form: Form, meta_version: &str, out: &mut Vec<u8>) {
        let (head, mut rest) = split(body);
        out.reserve(body.len() + MAX_ADDED_BYTES);
        match form {
            Form::Whole => out.extend_from_slice(head),
            Form::Bare => out.push(b'{'),
            Form::Partial => {
                let _ = write!(out, r#"{{"kind":"{PARTIAL_KIND}","apiVersion":"{meta_version}","#);
                rest = &rest[..value_length(rest).unwrap_or(rest.len())];
            }
        }
        out.extend_from_slice(METADATA);
        let rest = rest.get(1..).unwrap_or_default();
        if self.revision() > Revision(0) {
            out.extend_from_slice(br#""resourceVersion":""#);
            out.extend_from_slice(itoa::Buffer::new().format(self.revision().0).as_bytes());
            out.extend_from_slice(if rest.starts_with(b"}") { b"\"" } else { b"\"," });
        }
        out.extend_from_slice(rest);
        if form == Form::Partial {
            out.push(b'}');
        }
    }

    /// Returns the object as JSON, with its `resourceVersion`.
    pub fn to_bytes(&self, form: Form) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(form, &mut out);
        out
    }

    /// Like [`Self::to_bytes`], but without `metadata.managedFields`.
    pub fn to_bytes_without_managers(&self, form: Form) -> Vec<u8> {
        let mut out = Vec::new();
        self.write_body(&without_managers(&self.0.body.bytes()), form, META_V1, &mut out);
        out
    }

    /// Parses the object, and sets its `resourceVersion`.
    pub fn value(&self) -> Result<Value> {
        // Validating the UTF-8 once for the whole text is faster than validating each string.
        let body = self.0.body.bytes();
        let text = str::from_utf8(&body).map_err(|error| self.decode_error(error))?;
        let mut value = Value::from_stored(text).map_err(|error| self.decode_error(error))?;
        value.set_meta("resourceVersion", (self.revision() > Revision(0)).then(|| self.revision().to_string()));
        Ok(value)
    }

    fn decode_error(&self, error: impl std::fmt::Display) -> Status {
        Status::internal(format_args!("cannot read the stored {}: {error}", self.0.key))
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn only_the_top_level_managed_fields_are_removed() {
        let managers = json!([{"manager": "}],\"name\":\"", "fieldsV1": {"k:{\"name\":\"a\"}": {}}}]);
        let inner = json!({"managedFields": managers, "name": "b", "uid": "v"});
        let notes = json!({"last": inner.to_string(), "managedFields": "[{", "name": "c"});
        let plain = json!({"apiVersion": "v1", "kind": "X", "metadata": {"annotations": notes, "name": "a", "uid": "u"}, "spec": inner});
        let mut managed = plain.clone();
        managed.set_meta("managedFields", managers);
        for object in [&managed, &plain] {
            let bytes = Object::of(object).to_bytes_without_managers(Form::Whole);
            assert_eq!(serde_json::from_slice::<Value>(&bytes).unwrap(), plain);
        }
    }

    #[test]
    fn unusual_keys_and_values_do_not_confuse_managed_fields_removal() {
        let odd_managers = [json!([{"fieldsV1": {"a": [{}], "name": "x"}}]), json!([{"manager": "],"}]), json!([])];
        let odd_metadata = [
            json!({"name": "a", "labels": {"uid": "u", "x\"managedFields": "["}}),
            json!({"annotations": {"a": "\\"}, "generation": 1, "namespace": "n"}),
            json!({"generateName": "a"}),
            json!({}),
        ];
        for (managers, metadata) in odd_managers.iter().flat_map(|it| odd_metadata.iter().map(move |of| (it, of))) {
            let spec = json!({"managedFields": [{}], "name": "b"});
            let plain = json!({"apiVersion": "v1", "kind": "X", "metadata": metadata, "spec": spec});
            let mut managed = plain.clone();
            managed.set_meta("managedFields", managers.clone());
            for object in [&managed, &plain] {
                let bytes = Object::of(object).to_bytes_without_managers(Form::Whole);
                assert_eq!(serde_json::from_slice::<Value>(&bytes).unwrap(), plain);
            }
        }
    }

    #[test]
    fn each_form_is_written_from_the_same_bytes() {
        let metadata = json!({"name": "a", "resourceVersion": "7", "annotations": {"x": "\"metadata\":{}"}});
        let whole = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"metadata": "}"}, "metadata": metadata});
        let object = Object::of(&whole);
        let sent = |form| serde_json::from_slice::<Value>(&object.to_bytes(form)).unwrap();
        assert_eq!(sent(Form::Whole), whole);
        assert_eq!(sent(Form::Bare), json!({"data": {"metadata": "}"}, "metadata": metadata}));
        assert_eq!(sent(Form::Partial), json!({"apiVersion": META_V1, "kind": PARTIAL_KIND, "metadata": metadata}));
        assert_eq!((object.type_names(), object.value().unwrap()), (("ConfigMap".into(), "v1".into()), whole));
        assert!(object.is_in("v1") && !object.is_in("1") && !object.is_in("apps/v1"));
    }
}
