//! Takes and restores backups. A backup is one file with a cluster's objects at one revision, and its credentials.
//! `docs/durability.md` describes the commands and the format.

mod format;
mod restore;

use bytes::Bytes;
use coracle_api::{Reason, Result, Status};
use coracle_registry::attributes::User;
use http::HeaderMap;
use http::header::AUTHORIZATION;

pub use self::format::{BackupError, BackupReader, MAGIC};
pub use self::restore::Backup;
pub(crate) use self::restore::require_finished;
use crate::authentication::authenticate;
use crate::state::ServerState;

/// The URL path from which a backup is downloaded.
pub const PATH: &str = "/coracle/v1/backup";
/// A request for a backup must repeat its `Authorization` header under this name. `kubectl proxy` adds `Authorization`
/// to the request of any local program but never adds this header, so a backup cannot be taken through the proxy.
pub const AUTHORIZATION_HEADER: &str = "coracle-backup-authorization";

/// Returns a backup as a sequence of chunks, which are encoded on demand.
///
/// Only members of `system:masters` may take one, and no RBAC role can grant it. The file contains the cluster's
/// private keys, so whoever reads it can act as any user.
pub(crate) fn take(
    state: &ServerState,
    user: &User,
    headers: &HeaderMap,
) -> Result<impl Iterator<Item = Bytes> + Send + use<>> {
    if !user.is_privileged() {
        let message =
            format!("forbidden: User {:?} cannot take a backup: only members of system:masters may", user.name);
        return Err(Status::new(Reason::Forbidden, message));
    }
    let repeated = HeaderMap::from_iter(headers.get(AUTHORIZATION_HEADER).map(|value| (AUTHORIZATION, value.clone())));
    if !authenticate(&state.registry, None, &repeated).is_ok_and(|user| user.is_privileged()) {
        let message =
            format!("forbidden: use `coracle backup`, or repeat the Authorization header as {AUTHORIZATION_HEADER}");
        return Err(Status::new(Reason::Forbidden, message));
    }
    let credentials = state.credentials.to_bytes().map_err(Status::internal)?;
    let mut dump = state.registry.reader().dump();
    // A fence identifies the running process of a component. After a restore, other processes will be running.
    dump.objects.retain(|(collection, _)| &**collection != crate::fence::COLLECTION);
    tracing::info!(user = user.name, revision = %dump.revision, objects = dump.objects.len(), "sending a backup");
    Ok(format::encode(&credentials, dump))
}
