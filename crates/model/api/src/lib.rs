//! The basic API types that every part of Coracle shares, corresponding to parts of Kubernetes' apimachinery.
//!
//! [`Status`] is the one API error, [`Clock`] the one source of time, and [`ResourceId`] and [`ObjectKey`] name
//! resources and objects. The crate also parses [`Quantity`] values, [`selector`]s, [`names`] and [`cron`] schedules.
//! [`Profile`] is the version of Kubernetes and its feature gates. The crate knows no kind, no schema and no transport.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod cause;
mod clock;
pub mod cron;
mod date_time;
mod duration;
mod int_or_string;
mod key;
pub mod names;
mod profile;
mod quantity;
pub mod selector;
mod small_map;
mod status;
mod time;
mod timers;

pub use cause::Cause;
pub use clock::{CLOCK_OFFSET_HEADER, Clock, Jump, Suspension, SuspensionGuard};
pub use date_time::DateTime;
pub use duration::parse_go_duration;
pub use int_or_string::IntOrString;
pub use key::{ObjectKey, ResourceId, Revision};
pub use profile::{Gate, Profile, Version};
pub use quantity::{Quantity, QuantityError, Scaled};
pub use small_map::SmallMap;
pub use status::{Details, Reason, Status};
pub use time::Time;
pub use timers::Timers;

/// A map of labels or annotations.
pub type Labels = SmallMap<String, String>;

/// The result of an API call.
pub type Result<T, E = Status> = std::result::Result<T, E>;
