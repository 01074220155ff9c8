//! Mutating and validating admission webhooks.

mod exchange;
mod hook;

use std::sync::Arc;

use coracle_api::{Cause, Result, Status};
use coracle_json::Value;
use futures::future::join_all;
use hook::Hook;

use super::subject::Subject;
use super::{Review, Step};
use crate::derived::Derived;
use crate::metadata::Metadata;
use crate::registry::Registry;

pub(super) const MUTATING: Step = Step { name: "MutatingAdmissionWebhook", ..Step::NOTHING };
pub(super) const VALIDATING: Step = Step { name: "ValidatingAdmissionWebhook", ..Step::NOTHING };

/// No webhook is asked about this group, so that a broken one can always be removed.
const EXEMPT_GROUP: &str = "admissionregistration.k8s.io";

/// The webhooks of one kind of configuration, ordered by configuration name and then as listed.
pub(super) struct Hooks {
    collection: &'static str,
    mutating: bool,
    hooks: Derived<Result<Arc<[Hook]>>>,
}

impl Hooks {
    pub(super) fn mutating() -> Self {
        let collection = "mutatingwebhookconfigurations.admissionregistration.k8s.io";
        Self { collection, mutating: true, hooks: Derived::default() }
    }

    pub(super) fn validating() -> Self {
        let collection = "validatingwebhookconfigurations.admissionregistration.k8s.io";
        Self { collection, mutating: false, hooks: Derived::default() }
    }

    fn current(&self, registry: &Registry, review: &Review) -> Result<Arc<[Hook]>> {
        if review.request.resource().group == EXEMPT_GROUP {
            return Ok(Arc::default());
        }
        let read = || Ok(Hook::all(&registry.peek_all(self.collection, None)?, self.mutating));
        Result::clone(&self.hooks.get(&registry.store, &[self.collection], read))
    }

    /// Calls each in turn. If any changes the object, `built_in` runs again, and so do the webhooks that ask to and
    /// have not seen the last change.
    pub(super) async fn mutate(
        &self,
        registry: &Registry,
        review: &Review<'_>,
        object: &mut Value,
        built_in: impl Fn(&mut Value) -> Result<()>,
    ) -> Result<()> {
        let hooks = self.current(registry, review)?;
        // How many changes there had been when each webhook answered.
        let (mut changes, mut answered_at) = (0, vec![None; hooks.len()]);
        for (hook, at) in hooks.iter().zip(&mut answered_at) {
            if let Some(changed) = Box::pin(invoke(hook, registry, review, object)).await? {
                changes += usize::from(changed);
                *at = Some(changes);
            }
        }
        if changes == 0 {
            return Ok(());
        }
        let before = object.clone();
        built_in(object)?;
        changes += usize::from(*object != before);
        for (hook, at) in hooks.iter().zip(answered_at) {
            if hook.reinvoke && at.is_some_and(|at| at < changes) {
                changes += usize::from(Box::pin(invoke(hook, registry, review, object)).await? == Some(true));
            }
        }
        Ok(())
    }

    /// Calls all at once, and reports the refusal of the first in their order.
    pub(super) async fn validate(
        &self,
        registry: &Registry,
        review: &Review<'_>,
        object: Option<&Value>,
    ) -> Result<()> {
        let (hooks, mut concerned) = (self.current(registry, review)?, Vec::new());
        for hook in hooks.iter() {
            concerned.extend(Box::pin(hook.subject(registry, review, object)).await?.map(|subject| (hook, subject)));
        }
        let calls: Vec<_> = concerned.iter().map(|(hook, subject)| hook.ask(subject)).collect();
        join_all(calls).await.into_iter().try_for_each(|answer| answer.map(drop))
    }
}

/// Whether the webhook changed the object, which is null in a deletion. `None` if the write does not concern it.
async fn invoke(hook: &Hook, registry: &Registry, review: &Review<'_>, object: &mut Value) -> Result<Option<bool>> {
    let Some(subject) = hook.subject(registry, review, Some(&*object).filter(|object| !object.is_null())).await? else {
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
    let mut object = request.decode_mutated(&subject.served, object)?;
    if !coracle_merge::has_valid_managed_fields(&object) {
        request.warn(
            "a mutating webhook left .metadata.managedFields in an invalid state, so its change to them was undone",
        );
        object.set_meta("managedFields", before.meta("managedFields").clone());
    }
    if subject.served.kind.resource == *request.resource() || !request.carries_object() {
        return Ok(object);
    }
    subject.registry.convert(&object, &request.served).await
}
