//! Create, update, delete, read and watch, for any kind.
//!
//! No function here names a kind. What differs between kinds comes from the kind's row and strategy in the catalog, and
//! from its hooks.

pub(crate) mod create;
pub(crate) mod delete;
pub(crate) mod import;
mod managed_fields;
pub(crate) mod pacing;
mod pipeline;
mod prepare;
pub(crate) mod read;
pub(crate) mod update;
pub(crate) mod watch;

pub use self::delete::Deleted;
pub use self::import::StagedImport;
pub(crate) use self::pipeline::Pipeline;
pub use self::read::{Listing, Version};
pub(crate) use self::update::UpdateInput;
pub use self::update::Updated;
pub use self::watch::WatchOptions;
