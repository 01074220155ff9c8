//! gRPC's health service, which fails when `/readyz` does.

use coracle_proto::v1::api_server::SERVICE_NAME;
use coracle_registry::storage::Reader;
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};

pub(super) struct Health(pub(super) Reader);

/// The empty name stands for the whole server.
fn require_known(request: &Request<HealthCheckRequest>) -> tonic::Result<()> {
    let is_known = matches!(request.get_ref().service.as_str(), "" | SERVICE_NAME);
    if is_known { Ok(()) } else { Err(Status::not_found("service not registered")) }
}

fn response(has_failed: bool) -> HealthCheckResponse {
    HealthCheckResponse { status: if has_failed { ServingStatus::NotServing } else { ServingStatus::Serving }.into() }
}

#[tonic::async_trait]
impl health_server::Health for Health {
    type WatchStream = BoxStream<'static, tonic::Result<HealthCheckResponse>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> tonic::Result<Response<HealthCheckResponse>> {
        require_known(&request)?;
        Ok(Response::new(response(self.0.failure().borrow().is_some())))
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> tonic::Result<Response<Self::WatchStream>> {
        require_known(&request)?;
        let mut failure = self.0.failure();
        failure.mark_changed();
        let changes = futures::stream::unfold(failure, async |mut failure| {
            failure.changed().await.ok()?;
            let has_failed = failure.borrow_and_update().is_some();
            Some((Ok(response(has_failed)), failure))
        });
        Ok(Response::new(changes.boxed()))
    }
}
