//! Admission for exec and port-forward, which store nothing.

use coracle_api::Result;
use coracle_json::Value;

use super::{Registry, Request};
use crate::admission::{Operation, Review};

impl Registry {
    /// Shows the options to webhooks and policies as a CONNECT, and returns them as those leave them.
    pub(crate) async fn admit_connection(&self, request: &Request, mut options: Value) -> Result<Value> {
        let (body, review) = (request.body_type(), Review::new(request, Operation::Connect, None));
        (options["kind"], options["apiVersion"]) = (body.kind.into(), body.api_version.into());
        self.admission.mutate(self, &review, &mut options).await?;
        self.admission.validate(self, &review, Some(&options)).await?;
        Ok(options)
    }
}
