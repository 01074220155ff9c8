//! The `eviction` subresource: deleting a pod as a voluntary disruption.

use coracle_api::{Result, Revision, Status};
use coracle_json::{Value, json};
use serde::Deserialize;

use super::binding::set_condition;
use super::delete::check_preconditions;
use super::stored::{Commit, Current};
use super::{DeleteOptions, Registry, Request};
use crate::metadata::Metadata;

impl Registry {
    pub(super) async fn evict(&self, request: &Request, eviction: &Value, dry_run: bool) -> Result<Revision> {
        let options = Option::<DeleteOptions>::deserialize(&eviction["deleteOptions"]).map_err(Status::bad_request)?;
        let mut options = options.unwrap_or_default();
        if dry_run {
            options.dry_run = vec!["All".to_owned()];
        }
        options.check()?;
        let mut paid_for = None;
        loop {
            let current = self.load_existing(request, &request.key).await?;
            check_preconditions(request, &current, &options)?;
            if paid_for.as_deref() != Some(current.value.uid())
                && self.spend_budget(&current.value, options.is_dry_run()).await?
            {
                paid_for = Some(current.value.uid().to_owned());
            }

            let mut pod = current.value.clone();
            let reason = "EvictionByEvictionAPI";
            let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": reason, "message": "Eviction API: evicting"});
            set_condition(&mut pod, condition, self.clock.now());
            let Some(noted) = self.put(&request.served, Commit::over(&current, &pod, options.is_dry_run())).await?
            else {
                continue;
            };
            // The revision that the caller asked for has just been replaced by our own write.
            options.preconditions.get_or_insert_default().resource_version = None;

            let noted = Current { revision: noted.revision(), value: noted.value()? };
            if let Some(deleted) = self.delete_current(request, &noted, &options).await? {
                return Ok(deleted.object.revision());
            }
        }
    }
}
