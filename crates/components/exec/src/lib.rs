//! Runs programs of the host as the containers of the images that `--exec` maps. All other containers stay simulated.
//!
//! A program with threads cannot enter a user namespace, and code between `fork` and `exec` would be unsafe. So this
//! program runs itself again as three kinds of helper:
//!
//! | Helper | One for each | Holds |
//! |---|---|---|
//! | Router | Cluster | The user namespace, and a network namespace with the Service proxy and DNS |
//! | Sandbox | Pod | The pod's network, host name and IPC namespaces, and the folder of its volumes |
//! | Init | Container instance | The mount and PID namespaces. It starts the program, and the commands of `exec` |
//!
//! A helper's standard input is a socket to the agent. When that closes, however the agent has ended, the helper removes
//! what it holds and exits.
//!
//! The entry points are:
//!
//! - [`ExecProvider`], which gives each agent its [`ProgramRuntime`](coracle_agent::runtime::ProgramRuntime).
//! - [`run_helper_task`], which a program that uses the provider calls first in `main`.
//! - [`Gate`], with which the explorer starts and kills a controller inside its pod.
//!
//! The crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod container;
mod gate;
mod helper;
mod launch;
mod log;
mod mapping;
mod network;
mod process;
pub mod process_tree;
mod protocol;
mod provider;
mod run;
mod runtime;
mod sandbox;
mod settings;
mod streaming;
mod tasks;
mod usage;

pub use self::gate::Gate;
pub use self::mapping::is_mapped;
pub use self::provider::ExecProvider;
pub use self::tasks::{enter_private_network, run_helper_task};
