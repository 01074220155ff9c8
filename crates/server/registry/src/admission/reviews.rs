//! Admission for the reviews, such as SubjectAccessReview, which store nothing.

use coracle_api::Result;
use coracle_json::Value;

use super::{Admission, Review};
use crate::registry::Registry;

/// As in Kubernetes, webhooks are asked about a review, and policies and the built-in steps are not.
impl Admission {
    pub(crate) async fn mutate_review(
        &self,
        registry: &Registry,
        review: &Review<'_>,
        object: &mut Value,
    ) -> Result<()> {
        let Some(hooks) = &self.mutating else { return Ok(()) };
        hooks.mutate(registry, review, object, |_| Ok(())).await
    }

    pub(crate) async fn validate_review(&self, registry: &Registry, review: &Review<'_>, object: &Value) -> Result<()> {
        let Some(hooks) = &self.validating else { return Ok(()) };
        hooks.validate(registry, review, Some(object)).await
    }
}
