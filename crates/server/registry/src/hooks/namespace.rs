//! A deleted Namespace stays, as `Terminating`, until the namespace controller has emptied it.

use coracle_api::{Result, Time};
use coracle_json::Value;
use coracle_kinds::Kind;

use crate::hooks::KindHooks;
use crate::object::{Metadata, push};
use crate::request::Request;
use crate::storage::CommitGuard;

pub(super) struct NamespaceHooks;

impl KindHooks for NamespaceHooks {
    fn begin_deletion(&self, namespace: &mut Value, now: Time) -> bool {
        namespace.set_meta("deletionTimestamp", now.to_string());
        namespace["status"]["phase"] = "Terminating".into();
        true
    }

    fn blocks_removal(&self, namespace: &Value) -> bool {
        !namespace["spec"]["finalizers"].items().is_empty()
    }

    /// Kubernetes reports the plural resource name here for namespaces, and the kind for everything else.
    fn kind_in_conflict<'a>(&self, kind: &'a Kind) -> &'a str {
        &kind.resource.plural
    }

    /// Adds the `kubernetes` finalizer. Without it, a deletion would remove the namespace and leave its contents.
    fn prepare_import(&self, _: &Request, namespace: &mut Value) -> Result<Option<Box<dyn CommitGuard>>> {
        let finalizer = Value::from("kubernetes");
        if namespace.deletion_time().is_none() && !namespace["spec"]["finalizers"].items().contains(&finalizer) {
            push(&mut namespace["spec"]["finalizers"], finalizer);
        }
        Ok(None)
    }
}
