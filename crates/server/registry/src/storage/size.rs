//! etcd's limit on the size of an object, which is half of the API server's limit on a request.

use coracle_api::{ObjectKey, Reason, Result, Status};
use coracle_json::Value;
use coracle_store::Content;

use crate::catalog::ResourceInfo;
use crate::object::Metadata;
use crate::storage::Storage;

/// etcd's default limit of 1.5 MiB on a request, less about what the request holds besides the object.
const MAX_STORED_BYTES: usize = (3 << 19) - 256;

/// Whether the object would exceed etcd's limit. Kubernetes stores a custom object as JSON, and a built-in one as
/// protobuf, which is smaller.
fn is_too_large(served: &ResourceInfo, body: &[u8]) -> bool {
    let as_protobuf = || coracle_schema::protobuf::encode(body).ok().filter(|_| !served.kind.custom);
    body.len() > MAX_STORED_BYTES && as_protobuf().is_none_or(|bytes| bytes.len() > MAX_STORED_BYTES)
}

/// Returns the content to store for `object`, or fails if it is too large. As in Kubernetes, an oversized object is
/// first tried without its `managedFields`, unless a manager uses server-side apply and so depends on them.
pub(super) async fn enforce_limit(
    storage: &Storage,
    served: &ResourceInfo,
    key: &ObjectKey,
    object: &Value,
    content: Content,
) -> Result<Content> {
    if !is_too_large(served, &content.body) || is_stored_too_large(storage, served, key) {
        return Ok(content);
    }
    if object.meta("managedFields").items().iter().all(|entry| entry["operation"] != "Apply") {
        let mut untracked = object.clone();
        untracked.set_meta("managedFields", Value::Null);
        let content = Box::pin(storage.converter.to_content(served, &untracked)).await?;
        if !is_too_large(served, &content.body) {
            return Ok(content);
        }
    }
    Err(Status::new(Reason::Unknown, "etcdserver: request is too large: a stored object may have 1.5 MiB"))
}

/// Whether the stored object is already over the limit, as a restored one can be. Such an object may still be updated,
/// because otherwise its finalizers could never be removed.
fn is_stored_too_large(storage: &Storage, served: &ResourceInfo, key: &ObjectKey) -> bool {
    storage.reader.get(&served.collection, key).is_some_and(|stored| is_too_large(served, &stored.body.bytes()))
}
