//! Implements the gRPC service `coracle.v1.ServerControl`.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{ResourceId, Status};
use coracle_apiserver::{ServiceMappings, ServicePorts, ServiceTarget, to_grpc};
use coracle_proto::v1;
use coracle_registry::Registry;
use coracle_registry::attributes::{Selection, Target, User, Verb};
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::{Request, Response, Streaming};

use crate::controls::Controls;
use crate::fault::{Fault, resolve_collections};
use crate::{chaos, restore, snapshot};

const ENTRIES_PER_CHUNK: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;
const MAX_SNAPSHOT_BYTES: usize = 256 << 20;
const DEFAULT_WATCH_TIMEOUT_MILLISECONDS: u64 = 30_000;

type RpcResult<T> = tonic::Result<Response<T>>;

/// The control service. The API server lets only members of `system:masters` call it.
pub(crate) struct Service {
    pub(crate) registry: Arc<Registry>,
    pub(crate) service_mappings: Arc<ServiceMappings>,
    /// This is `None` if the controls are off.
    pub(crate) controls: Option<Arc<Controls>>,
}

impl Service {
    /// Returns the controls and the call's message, unless the controls are off.
    fn require_controls<M>(&self, call: Request<M>) -> tonic::Result<(&Arc<Controls>, M)> {
        let disabled = || tonic::Status::unimplemented("the controls are off: start the server with --enable-controls");
        Ok((self.controls.as_ref().ok_or_else(disabled)?, call.into_inner()))
    }
}

fn parse_service(text: &str) -> tonic::Result<ServicePorts> {
    text.parse().map_err(|problem| tonic::Status::invalid_argument(format!("the Service {text:?}: {problem}")))
}

/// Makes a streaming response of messages that are all ready.
fn stream<T: Send + 'static>(messages: Vec<T>) -> Response<BoxStream<'static, tonic::Result<T>>> {
    Response::new(futures::stream::iter(messages).map(Ok).boxed())
}

#[tonic::async_trait]
impl v1::server_control_server::ServerControl for Service {
    type ReadJournalStream = BoxStream<'static, tonic::Result<v1::ReadJournalResponse>>;
    type TakeSnapshotStream = BoxStream<'static, tonic::Result<v1::TakeSnapshotResponse>>;

    async fn inject_fault(&self, call: Request<v1::InjectFaultRequest>) -> RpcResult<v1::InjectFaultResponse> {
        let (controls, request) = self.require_controls(call)?;
        Fault::new(request, &self.registry.catalog().snapshot())
            .and_then(|fault| controls.faults.add(fault))
            .map_err(to_grpc)?;
        Ok(Response::new(v1::InjectFaultResponse {}))
    }

    async fn start_chaos(&self, call: Request<v1::StartChaosRequest>) -> RpcResult<v1::StartChaosResponse> {
        let (controls, request) = self.require_controls(call)?;
        let seed = request.seed.unwrap_or_else(|| fastrand::u32(..).into());
        controls.faults.set_chaos(chaos::faults(seed, &self.registry.catalog().snapshot()).map_err(to_grpc)?);
        tracing::info!(seed, "chaos has begun");
        Ok(Response::new(v1::StartChaosResponse { seed }))
    }

    async fn list_faults(&self, call: Request<v1::ListFaultsRequest>) -> RpcResult<v1::ListFaultsResponse> {
        let (controls, _) = self.require_controls(call)?;
        Ok(Response::new(v1::ListFaultsResponse { faults: controls.faults.list() }))
    }

    async fn clear_faults(&self, call: Request<v1::ClearFaultsRequest>) -> RpcResult<v1::ClearFaultsResponse> {
        let (controls, _) = self.require_controls(call)?;
        Ok(Response::new(v1::ClearFaultsResponse { unmatched: controls.explain_unmatched(controls.faults.clear()) }))
    }

    async fn read_journal(&self, call: Request<v1::ReadJournalRequest>) -> RpcResult<Self::ReadJournalStream> {
        let (controls, request) = self.require_controls(call)?;
        let entries = controls.journal.lock().entries(&request.client).map_err(to_grpc)?;
        let chunks = entries.chunks(ENTRIES_PER_CHUNK).map(|chunk| v1::ReadJournalResponse { entries: chunk.to_vec() });
        Ok(stream(chunks.collect()))
    }

    async fn derive_role(&self, call: Request<v1::DeriveRoleRequest>) -> RpcResult<v1::DeriveRoleResponse> {
        let (controls, request) = self.require_controls(call)?;
        let role = controls.journal.lock().role(&request.client).map_err(to_grpc)?;
        Ok(Response::new(v1::DeriveRoleResponse { yaml: coracle_schema::text::to_yaml(&role) }))
    }

    async fn wait_for_watch(&self, call: Request<v1::WaitForWatchRequest>) -> RpcResult<v1::WaitForWatchResponse> {
        let (controls, v1::WaitForWatchRequest { client, kinds, timeout_milliseconds }) =
            self.require_controls(call)?;
        let resolve = |kind: &String| resolve_collections(kind, None, &self.registry.catalog().snapshot());
        let collections = kinds.iter().map(resolve).collect::<Result<Vec<_>, _>>().map_err(to_grpc)?;
        let timeout = Duration::from_millis(timeout_milliseconds.unwrap_or(DEFAULT_WATCH_TIMEOUT_MILLISECONDS));
        if tokio::time::timeout(timeout, controls.open_watches.wait_for(&client, &collections)).await.is_ok() {
            return Ok(Response::new(v1::WaitForWatchResponse {}));
        }
        let who = if client.is_empty() { "a client".to_owned() } else { format!("{client:?}") };
        let what = if kinds.is_empty() { "anything".to_owned() } else { format!("{kinds:?}") };
        let watched = Vec::from_iter(controls.open_watches.watched_by(&client));
        let clients = controls.journal.lock().clients_seen();
        Err(tonic::Status::deadline_exceeded(format!(
            "timed out after {timeout:?} waiting for {who} to watch {what}: it watches {watched:?}, and {clients}"
        )))
    }

    async fn issue_token(&self, call: Request<v1::IssueTokenRequest>) -> RpcResult<v1::IssueTokenResponse> {
        // `kubectl proxy` lends its credentials to any local program, which must not get lasting ones of its own.
        if call.metadata().contains_key("x-forwarded-for") {
            return Err(tonic::Status::permission_denied("a token is not issued through a proxy"));
        }
        let (_, request) = self.require_controls(call)?;
        if request.user.is_empty() {
            return Err(tonic::Status::invalid_argument("the user needs a name"));
        }
        let token = self.registry.authenticator().token_for(&User::admin(&request.user));
        Ok(Response::new(v1::IssueTokenResponse { token }))
    }

    async fn take_snapshot(&self, call: Request<v1::TakeSnapshotRequest>) -> RpcResult<Self::TakeSnapshotStream> {
        self.require_controls(call)?;
        let document = snapshot::take(&self.registry).map_err(to_grpc)?;
        Ok(stream(document.chunks(CHUNK_BYTES).map(|chunk| v1::TakeSnapshotResponse { chunk: chunk.into() }).collect()))
    }

    async fn restore_snapshot(
        &self,
        call: Request<Streaming<v1::RestoreSnapshotRequest>>,
    ) -> RpcResult<v1::RestoreSnapshotResponse> {
        let (controls, mut chunks) = self.require_controls(call)?;
        let mut document = Vec::new();
        while let Some(part) = chunks.message().await? {
            document.extend(part.chunk);
            if document.len() > MAX_SNAPSHOT_BYTES {
                return Err(tonic::Status::resource_exhausted("a snapshot may have at most 256 MiB"));
            }
        }
        // The restore runs in a task of its own, so that a caller who disconnects cannot cancel it halfway.
        let registry = self.registry.clone();
        let controls = controls.clone();
        let restored = tokio::spawn(async move { restore::restore(&registry, &controls, &document).await }).await;
        let warnings = restored.map_err(Status::internal).flatten().map_err(to_grpc)?;
        Ok(Response::new(v1::RestoreSnapshotResponse { warnings }))
    }

    async fn map_service(&self, call: Request<v1::MapServiceRequest>) -> RpcResult<v1::MapServiceResponse> {
        let (_, request) = self.require_controls(call)?;
        let service = parse_service(&request.service)?;
        let target = match request.target {
            Some(v1::map_service_request::Target::Address(address)) => ServiceTarget::parse_address(&address)
                .map_err(|problem| tonic::Status::invalid_argument(format!("cannot map to {address:?}: {problem}")))?,
            Some(v1::map_service_request::Target::AdmitAll(_)) => ServiceTarget::AdmitAll,
            None => return Err(tonic::Status::invalid_argument("address or admit_all is required")),
        };
        self.service_mappings.set(service, target);
        Ok(Response::new(v1::MapServiceResponse {}))
    }

    async fn reset_service(&self, call: Request<v1::ResetServiceRequest>) -> RpcResult<v1::ResetServiceResponse> {
        let (_, v1::ResetServiceRequest { service }) = self.require_controls(call)?;
        if !self.service_mappings.remove(&parse_service(&service)?) {
            return Err(tonic::Status::not_found(format!("{service:?} is neither mapped nor set to admit everything")));
        }
        Ok(Response::new(v1::ResetServiceResponse {}))
    }

    async fn has_existed(&self, call: Request<v1::HasExistedRequest>) -> RpcResult<v1::HasExistedResponse> {
        let (_, request) = self.require_controls(call)?;
        let target =
            Target::collection(ResourceId::new(request.group, request.version, request.resource), &request.namespace);
        let selection = Selection { labels: request.label_selector, fields: request.field_selector };
        let request = self.registry.internal_request(Verb::List, target).map_err(to_grpc)?;
        let has_existed = self.registry.has_existed(&request, &selection).map_err(to_grpc)?;
        Ok(Response::new(v1::HasExistedResponse { has_existed }))
    }
}
