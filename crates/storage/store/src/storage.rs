//! The traits through which a program hands a back end to the API server, so that the server depends on none.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use futures::future::BoxFuture;

use crate::config::Config;
use crate::dump::Dump;
use crate::record::SummariseFn;
use crate::replica::Replica;
use crate::store::Store;

/// A back end that keeps one server's objects in a folder.
pub trait LocalStorage: Debug + Send + Sync {
    /// Opens the store in `dir`, or creates it if there is none. The folder stays locked until the store is closed.
    fn open(&self, dir: &Path, config: Config, summarise: &SummariseFn<'_>) -> anyhow::Result<Store>;

    /// Creates a store in `dir` with the contents of `dump`. The folder must not hold a store yet.
    fn restore(&self, dir: &Path, dump: Dump) -> anyhow::Result<()>;
}

/// A back end that keeps the objects and the credentials of a cluster with several servers.
pub trait SharedStorage: Debug + Send + Sync {
    /// Returns the cluster's credentials. If the storage is empty, it first creates a cluster with `new_credentials`.
    fn initialize(&self, new_credentials: Vec<u8>) -> BoxFuture<'_, anyhow::Result<Vec<u8>>>;

    /// Loads the cluster and joins its servers. The others reach this server at `address`, which is `HOST:PORT`.
    /// Commits to the store succeed only while the replica is the leader.
    fn join(
        &self,
        address: String,
        config: Config,
        summarise: Box<SummariseFn<'static>>,
    ) -> BoxFuture<'_, anyhow::Result<(Store, Arc<dyn Replica>)>>;

    /// Creates a cluster with these credentials and the contents of `dump`. The storage must be empty.
    fn restore(&self, credentials: Vec<u8>, dump: Dump) -> BoxFuture<'_, anyhow::Result<()>>;
}
