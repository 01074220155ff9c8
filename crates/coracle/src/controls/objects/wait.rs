//! Waiting for objects.

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use coracle_client::Informer;
use coracle_objects::{ObjectMeta, PartialObjectMetadata, View};
use serde::Deserialize;
use serde_json::Value;

use super::reference::{Reference, list_of};
use super::{diagnosis, never_matched};
use crate::{Controls, Error, Result};

pub(super) const PATIENCE: Duration = Duration::from_secs(30);

/// A wait that begins when it is awaited.
///
/// If time runs out, the error shows the object, the recent events of it and of what it owns, and why its pods are
/// pending.
#[must_use = "nothing is waited for until this is awaited"]
pub struct Wait<'a, T> {
    controls: &'a Controls,
    reference: String,
    timeout: Duration,
    outcome: Outcome<'a, T>,
    is_for_deletion: bool,
}

/// Gives what the wait returns, once it is over.
type Outcome<'a, T> = Box<dyn FnMut(&Reference, Vec<Value>) -> Option<T> + Send + 'a>;

impl Controls {
    /// Waits until what [`get`](Self::get) would read exists and meets `condition`, and returns it.
    ///
    /// The condition sees the newest state after each change, so it may miss one that passes quickly. It is not shown
    /// the empty list of a selector that has never matched, which would meet a condition such as "all are ready".
    pub fn wait_for<'a>(
        &'a self,
        reference: &str,
        mut condition: impl FnMut(&Value) -> bool + Send + 'a,
    ) -> Wait<'a, Value> {
        let outcome = Box::new(move |reference: &Reference, mut objects: Vec<Value>| {
            let state = if reference.key().is_some() { objects.pop()? } else { list_of(objects) };
            condition(&state).then_some(state)
        });
        Wait { controls: self, reference: reference.to_owned(), timeout: PATIENCE, outcome, is_for_deletion: false }
    }

    /// Waits until no object is left of those that `reference` names. It fails if there has never been one.
    pub fn wait_for_deletion(&self, reference: &str) -> Wait<'_, ()> {
        let outcome = Box::new(|_: &Reference, objects: Vec<Value>| objects.is_empty().then_some(()));
        Wait { controls: self, reference: reference.to_owned(), timeout: PATIENCE, outcome, is_for_deletion: true }
    }
}

impl<T> Wait<'_, T> {
    /// How long to wait, in real time. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn run(self) -> Result<T> {
        let Self { controls, reference: words, timeout, mut outcome, is_for_deletion } = self;
        let client = controls.client();
        let reference = Reference::resolve(&client, &words).await?;
        // An informer would keep trying a selector that the server refuses.
        let objects = reference.read(&client).await?;
        let mut has_matched = !objects.is_empty() || !reference.may_be_mistyped(controls).await?;
        if is_for_deletion && !has_matched {
            return Err(never_matched(&words));
        }
        let mut outcome = |objects: Vec<Value>| {
            has_matched |= !objects.is_empty();
            if has_matched { outcome(&reference, objects) } else { None }
        };
        if let Some(outcome) = outcome(objects) {
            return Ok(outcome);
        }
        let informer = Informer::<Whole>::start(&client, reference.resource.clone(), reference.selection.clone());
        let met = informer.wait_for(|seen| outcome(seen.all().iter().map(|each| each.1.clone()).collect()));
        if let Ok(outcome) = tokio::time::timeout(timeout, met).await {
            return Ok(outcome);
        }
        let report = diagnosis::explain(&client, &reference).await;
        let report = report.unwrap_or_else(|error| format!("Cannot say why: {error}"));
        let error = Error::new(format_args!("timed out after {timeout:?} waiting for {words}\n\n{report}"));
        *controls.last_failed_wait.lock() = Some(error.clone());
        Err(error)
    }
}

impl<'a, T: Send + 'a> IntoFuture for Wait<'a, T> {
    type Output = Result<T>;
    type IntoFuture = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.run())
    }
}

impl<T> fmt::Debug for Wait<'_, T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Wait").field("reference", &self.reference).finish_non_exhaustive()
    }
}

/// An object of any kind, with nothing left out.
struct Whole(ObjectMeta, Value);

impl View for Whole {
    fn parse(json: &str) -> serde_json::Result<Self> {
        let value: Value = serde_json::from_str(json)?;
        Ok(Self(PartialObjectMetadata::deserialize(&value)?.metadata, value))
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0
    }
}
