//! The standard gRPC health service. It reports `NOT_SERVING` whenever `/readyz` fails.

use coracle_proto::v1::api_server::SERVICE_NAME;
use coracle_registry::storage::Reader;
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};

/// Reports the health of the store that it reads.
pub(super) struct HealthService(pub(super) Reader);

/// Rejects a check of an unknown service. The empty name stands for the whole server.
fn require_known_service(request: &Request<HealthCheckRequest>) -> tonic::Result<()> {
    let is_known = matches!(request.get_ref().service.as_str(), "" | SERVICE_NAME);
    if is_known { Ok(()) } else { Err(Status::not_found("service not registered")) }
}

fn response(has_failed: bool) -> HealthCheckResponse {
    HealthCheckResponse { status: if has_failed { ServingStatus::NotServing } else { ServingStatus::Serving }.into() }
}

#[tonic::async_trait]
impl health_server::Health for HealthService {
    type WatchStream = BoxStream<'static, tonic::Result<HealthCheckResponse>>;

    async fn check(&self, request: Request<HealthCheckRequest>) -> tonic::Result<Response<HealthCheckResponse>> {
        require_known_service(&request)?;
        Ok(Response::new(response(self.0.failure().borrow().is_some())))
    }

    async fn watch(&self, request: Request<HealthCheckRequest>) -> tonic::Result<Response<Self::WatchStream>> {
        require_known_service(&request)?;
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
