//! Reads the Secrets in `kube-system` that back bootstrap tokens and node credentials.

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::ObjectKey;
use coracle_json::Value;

use super::bearer::ObjectDependency;
use crate::object::{Metadata, Object};
use crate::storage::Reader;

pub(super) const COLLECTION: &str = "secrets";
pub(super) const NAMESPACE: &str = "kube-system";

pub(super) struct SystemSecret {
    pub(super) dependency: ObjectDependency,
    object: Value,
}

impl SystemSecret {
    /// Returns the named Secret, unless it has another type or is being deleted.
    pub(super) fn find(reader: &Reader, name: &str, r#type: &str) -> Option<Self> {
        let record = reader.get(COLLECTION, &ObjectKey::new(NAMESPACE, name))?;
        let dependency = ObjectDependency::new(COLLECTION, &record);
        let object = Object(record).value().ok()?;
        (object["type"] == r#type && object.deletion_time().is_none()).then_some(Self { dependency, object })
    }

    /// Returns a decoded value, or an empty string if the key is absent. A byte order mark and surrounding white space
    /// are removed, because a value that came from a file often has them.
    pub(super) fn text(&self, key: &str) -> String {
        let bytes = BASE64_STANDARD.decode(self.object["data"][key].as_str().unwrap_or_default()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned()
    }
}
