//! The simulated runtime, whose containers run nothing, and the ways in which a test says what they do.
//!
//! A container's behaviour comes from three sources, of which the later ones win: the pod rules, the pod's
//! `sim.coracle.dev/` annotations, and commands such as `coracle pod crash`.

mod attach;
mod control;
mod exec;
mod logs;
mod program;
mod rule;
mod runtime;
mod script;
mod settings;
mod streaming;
mod wildcard;

pub use self::control::{ContainerCommand, Simulation};
pub use self::rule::PodRule;
pub(crate) use self::runtime::SimulatedRuntime;
