//! Parses stored roles and bindings. The servers of one process share the parsed form of the default ones.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use coracle_store::Record;
use foldhash::HashMap;
use parking_lot::RwLock;

use super::RbacObject;
use crate::authz::DEFAULT_RBAC_LABEL;

/// A few times the number of default roles and bindings.
const MAX_SHARED_OBJECTS: usize = 512;

/// Default objects by their stored bytes. All in-memory servers in a process start with the same bytes, and parsing
/// them would be much of each start.
static SHARED: LazyLock<RwLock<HashMap<Bytes, Arc<RbacObject>>>> = LazyLock::new(RwLock::default);

pub(super) fn parse(record: &Record) -> Arc<RbacObject> {
    if let Some(shared) = SHARED.read().get(&*record.body.bytes()) {
        return shared.clone();
    }
    let parsed: Arc<RbacObject> = Arc::new(serde_json::from_slice(&record.body.bytes()).unwrap_or_default());
    if record.summary.labels.contains_key(DEFAULT_RBAC_LABEL) {
        let mut shared = SHARED.write();
        if shared.len() < MAX_SHARED_OBJECTS {
            shared.insert(record.body.to_bytes(), parsed.clone());
        }
    }
    parsed
}
