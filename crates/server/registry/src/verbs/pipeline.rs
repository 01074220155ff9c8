//! The layers that the verbs work with.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Profile};

use crate::admission::Admission;
use crate::authn::Authenticator;
use crate::authz::Authorizer;
use crate::catalog::Catalog;
use crate::conversion::Converter;
use crate::hooks::Hooks;
use crate::storage::{Budgets, IndexCache, Storage};

/// The layers below the verbs, assembled. It has no behaviour of its own: the verbs and the subresource handlers are
/// functions that take it.
pub(crate) struct Pipeline {
    pub(crate) profile: Profile,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) converter: Converter,
    pub(crate) storage: Arc<Storage>,
    pub(crate) authenticator: Arc<Authenticator>,
    pub(crate) authorizer: Arc<Authorizer>,
    pub(crate) admission: Admission,
    pub(crate) hooks: Hooks,
    pub(crate) budgets: IndexCache<Budgets>,
    pub(crate) clock: Clock,
    /// The value of `--write-delay`.
    pub(crate) write_delay: Duration,
}
