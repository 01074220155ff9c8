//! The subcommands of `coracle`. Each module has the flags of one or two subcommands, and their `run`.

pub(crate) mod backup;
pub(crate) mod completion;
pub(crate) mod envtest;
pub(crate) mod explore;
pub(crate) mod fault;
mod flags;
mod follow_clock;
pub(crate) mod hold;
pub(crate) mod journal;
pub(crate) mod kubeconfig;
pub(crate) mod node;
pub(crate) mod object;
mod output;
pub(crate) mod pod;
pub(crate) mod restore;
pub(crate) mod run;
pub(crate) mod service;
pub(crate) mod snapshot;
mod temporary_cluster;
pub(crate) mod time;
pub(crate) mod up;
pub(crate) mod verify;
