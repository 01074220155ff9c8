//! The kind's own part of a create or an update.

use coracle_api::Result;
use coracle_json::Value;
use coracle_kinds::Write;

use crate::object::Metadata;
use crate::request::{Request, decode};
use crate::storage::CommitGuard;
use crate::verbs::Pipeline;

/// Runs the kind's strategy and hooks on an admitted object: what it derives, what it is allocated, and what it must
/// satisfy. The guard holds what was allocated, and must be kept until the commit.
pub(super) fn prepare(
    pipeline: &Pipeline,
    request: &Request,
    object: &mut Value,
    write: Write,
) -> Result<Option<Box<dyn CommitGuard>>> {
    let hooks = pipeline.hooks.for_request(request);
    let strategy = &request.kind().strategy;
    hooks.before_prepare(request, object, write.old)?;
    decode::dedup_owner_references(request, object);
    let empty_fields = request.empty_fields.lock().clone();
    let write = Write { empty_fields: &empty_fields, profile: pipeline.profile, ..write };
    strategy.warnings_before_prepare(object, write).iter().for_each(|warning| request.warn(warning));
    strategy.prepare(object, write);
    let allocation = hooks.allocate(request, object, write.old)?;
    let mut causes = strategy.validate_and_warn(object, write, &|warning| request.warn(warning));
    causes.extend(hooks.validate(object, write.old)?);
    if causes.is_empty() {
        causes.extend(hooks.validate_request(request, object, write));
    }
    if !causes.is_empty() {
        return Err(request.invalid(object.name(), causes));
    }
    hooks.warn_on_write(request);
    strategy.canonicalize(object);
    strategy.warnings(object, write).iter().for_each(|warning| request.warn(warning));
    Ok(allocation)
}
