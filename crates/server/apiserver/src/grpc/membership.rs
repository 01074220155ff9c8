//! `coracle.v1.Membership`.

use std::sync::Arc;

use coracle_proto::v1;

use super::error::to_grpc;
use crate::access::{User, unauthorized};
use crate::registry::Registry;

pub(super) struct Membership(pub(super) Arc<Registry>);

#[tonic::async_trait]
impl v1::membership_server::Membership for Membership {
    async fn join(&self, call: tonic::Request<v1::JoinRequest>) -> tonic::Result<tonic::Response<v1::JoinResponse>> {
        let caller = call.extensions().get::<Arc<User>>().ok_or_else(|| to_grpc(unauthorized()))?;
        let token = self.0.join(caller, &call.get_ref().node).await.map_err(to_grpc)?;
        Ok(tonic::Response::new(v1::JoinResponse { token }))
    }
}
