//! The Secrets in `kube-system` on which credentials rest.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::ObjectKey;
use coracle_json::Value;

use super::bearer::Ground;
use crate::object::{Metadata, Object};
use crate::storage::Reader;

pub(super) const COLLECTION: &str = "secrets";
pub(super) const NAMESPACE: &str = "kube-system";

pub(super) struct SystemSecret {
    pub(super) ground: Ground,
    object: Value,
}

impl SystemSecret {
    /// One that is of another type, or is being deleted, does not count.
    pub(super) fn find(reader: &Reader, name: &str, r#type: &str) -> Option<Self> {
        let record = reader.get(COLLECTION, &ObjectKey::new(NAMESPACE, name))?;
        let (ground, object) = (Ground::new(COLLECTION, &record), Object(record).value().ok()?);
        (object["type"] == r#type && object.deletion_time().is_none()).then_some(Self { ground, object })
    }

    /// Empty if the key is absent. A value that was saved from a file reads the same as a typed one.
    pub(super) fn text(&self, key: &str) -> String {
        let bytes = BASE64_STANDARD.decode(self.object["data"][key].as_str().unwrap_or_default()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned()
    }
}
