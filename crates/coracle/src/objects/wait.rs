//! Waits until objects meet a condition, or are gone.

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use coracle_client::Informer;
use coracle_objects::{ObjectMeta, PartialObjectMetadata, View};
use serde::Deserialize;
use serde_json::Value;

use super::diagnosis;
use super::reference::{Reference, list_of, never_matched};
use crate::connection::Connection;
use crate::error::Result;
use crate::journal;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// A wait from [`Controls::wait_for`](crate::Controls::wait_for) or
/// [`Controls::wait_for_deletion`](crate::Controls::wait_for_deletion). It begins when it is awaited.
///
/// If time runs out, the error shows the object, the recent Events of the object and its dependents, why its pods
/// are not ready, and which requests of clients have failed.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let cluster = coracle::Cluster::builder().api_only().start().await?;
/// let wait = cluster.wait_for("configmap/absent", |_| true).timeout(Duration::from_millis(10));
/// assert!(wait.await.unwrap_err().to_string().contains("There is no such object"));
/// # Ok(())
/// # }
/// ```
#[must_use = "nothing is waited for until this is awaited"]
pub struct Wait<'a, T> {
    connection: &'a Connection,
    reference: String,
    timeout: Duration,
    outcome: Outcome<'a, T>,
    is_for_deletion: bool,
}

/// Given the current objects, returns the wait's result, or `None` to keep waiting.
type Outcome<'a, T> = Box<dyn FnMut(&Reference, Vec<Value>) -> Option<T> + Send + 'a>;

impl<'a> Wait<'a, Value> {
    pub(crate) fn for_condition(
        connection: &'a Connection,
        reference: &str,
        mut condition: impl FnMut(&Value) -> bool + Send + 'a,
    ) -> Self {
        let outcome = Box::new(move |reference: &Reference, mut objects: Vec<Value>| {
            let state = if reference.key().is_some() { objects.pop()? } else { list_of(objects) };
            condition(&state).then_some(state)
        });
        Self { connection, reference: reference.to_owned(), timeout: DEFAULT_TIMEOUT, outcome, is_for_deletion: false }
    }
}

impl<'a> Wait<'a, ()> {
    pub(crate) fn for_deletion(connection: &'a Connection, reference: &str) -> Self {
        let outcome = Box::new(|_: &Reference, objects: Vec<Value>| objects.is_empty().then_some(()));
        Self { connection, reference: reference.to_owned(), timeout: DEFAULT_TIMEOUT, outcome, is_for_deletion: true }
    }
}

impl<T> Wait<'_, T> {
    /// Sets how long to wait, in real time. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn run(self) -> Result<T> {
        let Self { connection, reference: text, timeout, mut outcome, is_for_deletion } = self;
        let client = connection.client();
        let reference = Reference::resolve(connection, &text).await?;
        // List once before starting an informer, which would retry forever if the server rejects the selector.
        let objects = reference.read(&client).await?;
        let mut has_matched = !objects.is_empty() || !reference.may_be_mistyped(connection).await?;
        if is_for_deletion && !has_matched {
            return Err(never_matched(&text));
        }
        let mut outcome = |objects: Vec<Value>| {
            has_matched |= !objects.is_empty();
            if has_matched { outcome(&reference, objects) } else { None }
        };
        if let Some(outcome) = outcome(objects) {
            return Ok(outcome);
        }
        let informer = Informer::<JsonObject>::start(&client, reference.resource.clone(), reference.selection.clone());
        let met = informer.wait_for(|seen| outcome(seen.all().iter().map(|each| each.value.clone()).collect()));
        if let Ok(outcome) = tokio::time::timeout(timeout, met).await {
            return Ok(outcome);
        }
        let report = diagnosis::explain(&client, &reference).await;
        let report = report.unwrap_or_else(|error| format!("Cannot say why: {error}"));
        let report = format!("timed out after {timeout:?} waiting for {text}\n\n{report}");
        let error = journal::with_recent_errors(connection, &report).await;
        *connection.last_failed_wait.lock() = Some(error.clone());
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
struct JsonObject {
    metadata: ObjectMeta,
    value: Value,
}

impl View for JsonObject {
    fn parse(json: &str) -> serde_json::Result<Self> {
        let value: Value = serde_json::from_str(json)?;
        Ok(Self { metadata: PartialObjectMetadata::deserialize(&value)?.metadata, value })
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
}
