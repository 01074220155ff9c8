//! Saving a cluster's objects, and loading them into another.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use coracle_escape::escape_line;
use coracle_private_files::{Fsync, git_exclude, write_private};
use coracle_proto::v1::server_control_client::ServerControlClient;
use coracle_proto::v1::{RestoreSnapshotRequest, TakeSnapshotRequest};

use crate::{Controls, Error, Result};

const CHUNK_BYTES: usize = 1 << 20;

/// Objects to restore: what [`Controls::snapshot`] gave, or what `kubectl get -o yaml` printed. Clones are cheap.
#[derive(Clone)]
pub struct Snapshot {
    text: Arc<str>,
    /// What errors call it.
    source: String,
}

impl Snapshot {
    /// From JSON or YAML, which is checked when it is restored.
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into().into(), source: "the snapshot".to_owned() }
    }

    /// From a file of JSON or YAML.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let source = path.as_ref().display().to_string();
        let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {source}"))?;
        Ok(Self::named(text, source))
    }

    #[doc(hidden)]
    pub fn named(text: String, source: String) -> Self {
        Self { text: text.into(), source }
    }

    /// Writes a file that only its owner can read, and that `git add` leaves out unless it is forced.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        git_exclude(path.as_ref());
        Ok(write_private(path.as_ref(), self.text.as_bytes(), Fsync::No)?)
    }

    /// The text, with the cluster's Secrets in it.
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Snapshot").field("bytes", &self.text.len()).finish_non_exhaustive()
    }
}

impl Controls {
    /// The cluster's objects at one moment, with their uids and status. Secrets are among them.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let mut client = ServerControlClient::new(self.transport());
        let (mut chunks, mut bytes) = (client.take_snapshot(TakeSnapshotRequest {}).await?.into_inner(), Vec::new());
        while let Some(part) = chunks.message().await? {
            bytes.extend(part.chunk);
        }
        Ok(Snapshot::new(String::from_utf8(bytes).context("the server sent a damaged snapshot")?))
    }

    /// Stores a snapshot's objects as they were, over any of the same name. It deletes nothing. If one object is
    /// refused, none is stored. If the snapshot's cluster had reached a later time, the clock moves there.
    ///
    /// It prints a warning for what will not last, such as an object whose owner is missing.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let chunks = snapshot.text.as_bytes().chunks(CHUNK_BYTES);
        let chunks: Vec<_> = chunks.map(|chunk| RestoreSnapshotRequest { chunk: chunk.to_vec() }).collect();
        let restored = ServerControlClient::new(self.transport()).restore_snapshot(futures::stream::iter(chunks)).await;
        let refused = |status| Error::new(format_args!("cannot restore {}: {}", snapshot.source, Error::from(status)));
        for warning in restored.map_err(refused)?.into_inner().warnings {
            eprintln!("warning: {}", escape_line(warning));
        }
        Ok(())
    }
}
