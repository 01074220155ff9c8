//! The text of a cluster's saved objects.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use coracle_private_files::{Fsync, git_exclude, write_private};

use crate::error::Result;

/// Saved objects that can be restored into a cluster. Clones are cheap.
///
/// The text comes from [`Controls::snapshot`](crate::Controls::snapshot), or from `kubectl get -o yaml`.
///
/// # Examples
///
/// ```
/// use coracle::Cluster;
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> coracle::Result<()> {
/// let prepared = Cluster::builder().api_only().start().await?;
/// prepared.apply_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}").await?;
/// let snapshot = prepared.snapshot().await?;
///
/// let copy = Cluster::builder().api_only().snapshot(snapshot).start().await?;
/// let original = prepared.get("configmap/settings").await?;
/// assert_eq!(copy.get("configmap/settings").await?["metadata"]["uid"], original["metadata"]["uid"]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Snapshot {
    text: Arc<str>,
    /// The name by which error messages refer to the snapshot.
    pub(crate) source: String,
}

impl Snapshot {
    /// Wraps JSON or YAML text. The text is not checked until it is restored.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into().into(), source: "the snapshot".to_owned() }
    }

    /// Reads a file of JSON or YAML.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let source = path.as_ref().display().to_string();
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {source}"))?;
        Ok(Self::named(text, source))
    }

    /// Like [`new`](Self::new), with a name for error messages.
    #[doc(hidden)]
    pub fn named(text: String, source: String) -> Self {
        Self { text: text.into(), source }
    }

    /// Writes a file that only its owner can read, and that `git add` leaves out unless it is forced.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        git_exclude(path.as_ref());
        Ok(write_private(path.as_ref(), self.text.as_bytes(), Fsync::No)?)
    }

    /// Returns the text. It contains the cluster's Secrets.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Snapshot").field("bytes", &self.text.len()).finish_non_exhaustive()
    }
}
