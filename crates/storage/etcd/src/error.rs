//! The errors of the etcd back end.

/// Why a call to etcd failed, or why the cluster in it cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum EtcdError {
    #[error("cannot use etcd at {url:?}: {reason}")]
    Misconfigured { url: String, reason: String },
    /// This is the only error after which a call is retried.
    #[error("no answer from etcd at {url}: {reason}")]
    Unreachable { url: String, reason: String },
    #[error("etcd refused: {0}")]
    Refused(String),
    #[error("etcd has compacted the changes that this server had yet to read")]
    Compacted,
    #[error("the cluster in etcd has format {0}, which needs a newer Coracle")]
    NewerFormat(u32),
    #[error("the keys under {0} in etcd are not a Coracle cluster's; choose another prefix")]
    ForeignPrefix(String),
    #[error("the prefix {0} in etcd is not empty")]
    PrefixNotEmpty(String),
    #[error("a restore into {0} in etcd has not finished")]
    UnfinishedRestore(String),
    #[error("the cluster in etcd is damaged: {0}")]
    Damaged(String),
    #[error("etcd has lost writes that this server has seen; if etcd was restored on purpose, restart the server")]
    RolledBack,
    #[error("this server has not caught up with etcd")]
    NotCaughtUp,
    #[error("this server is no longer the one that writes")]
    NotLeader,
    #[error("the server that writes also advertises {0}; give each server an address of its own")]
    DuplicateAddress(String),
}
