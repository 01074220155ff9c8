//! The `coracle.v1.Membership` service, which exchanges a bootstrap token for a node's own token.

use std::sync::Arc;

use coracle_proto::v1;
use coracle_registry::Registry;

use crate::context::CallContext;
use crate::error::to_grpc;

/// Passes each join request to the registry.
pub(super) struct MembershipService(pub(super) Arc<Registry>);

#[tonic::async_trait]
impl v1::membership_server::Membership for MembershipService {
    async fn join(&self, call: tonic::Request<v1::JoinRequest>) -> tonic::Result<tonic::Response<v1::JoinResponse>> {
        let context = CallContext::from_grpc(&call)?;
        let token = self.0.join(context.user(), &call.get_ref().node).await.map_err(to_grpc)?;
        Ok(tonic::Response::new(v1::JoinResponse { token }))
    }
}
