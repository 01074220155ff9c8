//! Mutating and validating admission webhooks.

mod exchange;
mod hook;

use std::sync::Arc;

use coracle_api::{Cause, Result, Status};
use coracle_json::Value;
use futures::FutureExt;
use futures::future::join_all;

use self::hook::Hook;
use super::subject::Subject;
use crate::admission::plugin::{Deferred, Plugin, Reinvoke};
use crate::admission::{ClusterView, Review};
use crate::object::Metadata;
use crate::request::decode;
use crate::storage::Derived;

/// No webhook is asked about this group, so that a broken one can always be removed.
const EXEMPT_GROUP: &str = "admissionregistration.k8s.io";

/// The webhooks of one kind of configuration, ordered by configuration name and then as listed.
struct HookCache {
    collection: &'static str,
    mutating: bool,
    hooks: Derived<Result<Arc<[Hook]>>>,
}

impl HookCache {
    fn current(&self, cluster: &ClusterView, review: &Review) -> Result<Arc<[Hook]>> {
        if review.request.resource().group == EXEMPT_GROUP {
            return Ok(Arc::default());
        }
        let read = || Ok(Hook::all(&cluster.reader.all_values(self.collection, None)?, self.mutating));
        Result::clone(&self.hooks.get(&cluster.reader, &[self.collection], read))
    }
}

pub(super) struct MutatingAdmissionWebhook(HookCache);

impl Default for MutatingAdmissionWebhook {
    fn default() -> Self {
        let collection = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
        Self(HookCache { collection, mutating: true, hooks: Derived::default() })
    }
}

impl Plugin for MutatingAdmissionWebhook {
    fn mutate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        review: &'a Review<'a>,
        object: &'a mut Value,
        reinvoke: Reinvoke<'a>,
    ) -> Deferred<'a> {
        let hooks = self.0.current(cluster, review)?;
        Ok((!hooks.is_empty()).then(|| async move { mutate(&hooks, cluster, review, object, reinvoke).await }.boxed()))
    }

    fn handles_reviews(&self) -> bool {
        true
    }
}

pub(super) struct ValidatingAdmissionWebhook(HookCache);

impl Default for ValidatingAdmissionWebhook {
    fn default() -> Self {
        let collection = "validatingwebhookconfigurations.admissionregistration.k8s.io";
        Self(HookCache { collection, mutating: false, hooks: Derived::default() })
    }
}

impl Plugin for ValidatingAdmissionWebhook {
    fn validate_async<'a>(
        &'a self,
        cluster: &'a ClusterView,
        review: &'a Review<'a>,
        object: Option<&'a Value>,
    ) -> Deferred<'a> {
        let hooks = self.0.current(cluster, review)?;
        Ok((!hooks.is_empty()).then(|| async move { validate(&hooks, cluster, review, object).await }.boxed()))
    }

    fn handles_reviews(&self) -> bool {
        true
    }
}

/// Calls each in turn. If any changes the object, the built-in plugins run again, and so do the webhooks that ask to and
/// have not seen the last change.
async fn mutate(
    hooks: &[Hook],
    cluster: &ClusterView,
    review: &Review<'_>,
    object: &mut Value,
    reinvoke: Reinvoke<'_>,
) -> Result<()> {
    // How many changes there had been when each webhook answered.
    let (mut changes, mut answered_at) = (0, vec![None; hooks.len()]);
    for (hook, at) in hooks.iter().zip(&mut answered_at) {
        if let Some(changed) = invoke(hook, cluster, review, object).await? {
            changes += usize::from(changed);
            *at = Some(changes);
        }
    }
    if changes == 0 {
        return Ok(());
    }
    let before = object.clone();
    reinvoke(object)?;
    changes += usize::from(*object != before);
    for (hook, at) in hooks.iter().zip(answered_at) {
        if hook.reinvoke && at.is_some_and(|at| at < changes) {
            changes += usize::from(invoke(hook, cluster, review, object).await? == Some(true));
        }
    }
    Ok(())
}

/// Calls all at once, and reports the refusal of the first in their order.
async fn validate(hooks: &[Hook], cluster: &ClusterView, review: &Review<'_>, object: Option<&Value>) -> Result<()> {
    let mut concerned = Vec::new();
    for hook in hooks {
        concerned.extend(hook.subject(cluster, review, object).await?.map(|subject| (hook, subject)));
    }
    let calls: Vec<_> = concerned.iter().map(|(hook, subject)| hook.ask(subject)).collect();
    join_all(calls).await.into_iter().try_for_each(|answer| answer.map(drop))
}

/// Whether the webhook changed the object, which is null in a deletion. `None` if the write does not concern it.
async fn invoke(hook: &Hook, cluster: &ClusterView, review: &Review<'_>, object: &mut Value) -> Result<Option<bool>> {
    let Some(subject) = hook.subject(cluster, review, Some(&*object).filter(|object| !object.is_null())).await? else {
        return Ok(None);
    };
    let patch = hook.ask(&subject).await?;
    if patch.is_empty() {
        return Ok(Some(false));
    }
    let mutated = patched(&subject, patch).await.map_err(|error| hook.blame(error))?;
    let changed = mutated != *object;
    *object = mutated;
    Ok(Some(changed))
}

/// The outcome of a webhook's patch, normal and defaulted, in the version of the request.
async fn patched(subject: &Subject<'_>, patch: Vec<Value>) -> Result<Value> {
    let (request, before) = (subject.review.request, &*subject.object);
    if before.is_null() {
        return Err(Status::internal("a deletion has no object to modify"));
    }
    let mut object = before.clone();
    coracle_merge::json_patch(&mut object, patch.into()).map_err(Status::internal)?;
    if subject.review.old.is_some() && object.is_object() && object.name() != before.name() {
        return Err(request.invalid(object.name(), vec![Cause::immutable("metadata.name", object.name())]));
    }
    let mut object = decode::mutated(request, &subject.served, object)?;
    if !coracle_merge::has_valid_managed_fields(&object) {
        request.warn(
            "a mutating webhook left .metadata.managedFields in an invalid state, so its change to them was undone",
        );
        object.set_meta("managedFields", before.meta("managedFields").clone());
    }
    if subject.served.kind.resource == *request.resource() || !request.carries_object() {
        return Ok(object);
    }
    subject.cluster.converter.convert(&object, &request.served).await
}
