//! The vocabulary that every part of Coracle shares. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod cause;
mod clock;
pub mod cron;
mod date_time;
mod duration;
mod int_or_string;
mod key;
pub mod names;
mod quantity;
pub mod selector;
mod status;
mod time;

pub use cause::Cause;
pub use clock::{CLOCK_OFFSET_HEADER, Clock, Jump};
pub use date_time::DateTime;
pub use duration::parse_go_duration;
pub use int_or_string::IntOrString;
pub use key::{ObjectKey, ResourceId, Revision};
pub use quantity::{Quantity, QuantityError, Scaled};
pub use status::{Details, Reason, Status};
pub use time::Time;

/// Labels or annotations.
pub type Labels = std::collections::BTreeMap<String, String>;

/// The outcome of an API call.
pub type Result<T, E = Status> = std::result::Result<T, E>;

/// The Kubernetes release whose behaviour Coracle follows.
pub const KUBERNETES_VERSION: &str = "v1.34.3";
