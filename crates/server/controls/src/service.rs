//! `coracle.v1.ServerControl`.

use std::sync::Arc;

use coracle_api::{ResourceId, Status};
use coracle_apiserver::to_grpc;
use coracle_proto::v1;
use coracle_registry::Registry;
use coracle_registry::attributes::{Selection, Target, Verb};
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::{Request, Response, Streaming};

use crate::controls::Controls;
use crate::fault::Fault;
use crate::{chaos, restore, snapshot};

const ENTRIES_PER_CHUNK: usize = 1000;
const CHUNK_BYTES: usize = 1 << 20;
const MAX_SNAPSHOT_BYTES: usize = 256 << 20;

type Answer<T> = tonic::Result<Response<T>>;

/// The API server lets only members of `system:masters` call it.
pub(crate) struct Service {
    pub(crate) registry: Arc<Registry>,
    /// `None` if the controls are off.
    pub(crate) controls: Option<Arc<Controls>>,
}

impl Service {
    /// Returns the controls and the call's message, unless the controls are off.
    fn accept<M>(&self, call: Request<M>) -> tonic::Result<(&Arc<Controls>, M)> {
        let off = || tonic::Status::unimplemented("the controls are off: start the server with --enable-controls");
        Ok((self.controls.as_ref().ok_or_else(off)?, call.into_inner()))
    }
}

fn stream<T: Send + 'static>(messages: Vec<T>) -> Response<BoxStream<'static, tonic::Result<T>>> {
    Response::new(futures::stream::iter(messages).map(Ok).boxed())
}

#[tonic::async_trait]
impl v1::server_control_server::ServerControl for Service {
    type ReadJournalStream = BoxStream<'static, tonic::Result<v1::ReadJournalResponse>>;
    type TakeSnapshotStream = BoxStream<'static, tonic::Result<v1::TakeSnapshotResponse>>;

    async fn inject_fault(&self, call: Request<v1::InjectFaultRequest>) -> Answer<v1::InjectFaultResponse> {
        let (controls, asked) = self.accept(call)?;
        Fault::new(asked, &self.registry.catalog().snapshot())
            .and_then(|fault| controls.faults.inject(fault))
            .map_err(to_grpc)?;
        Ok(Response::new(v1::InjectFaultResponse {}))
    }

    async fn start_chaos(&self, call: Request<v1::StartChaosRequest>) -> Answer<v1::StartChaosResponse> {
        let (controls, asked) = self.accept(call)?;
        let seed = asked.seed.unwrap_or_else(|| fastrand::u32(..).into());
        controls.faults.set_chaos(chaos::mix(seed, &self.registry.catalog().snapshot()).map_err(to_grpc)?);
        tracing::info!(seed, "chaos has begun");
        Ok(Response::new(v1::StartChaosResponse { seed }))
    }

    async fn clear_faults(&self, call: Request<v1::ClearFaultsRequest>) -> Answer<v1::ClearFaultsResponse> {
        let (controls, _) = self.accept(call)?;
        Ok(Response::new(v1::ClearFaultsResponse { unmatched: controls.explain_unmatched(controls.faults.clear()) }))
    }

    async fn read_journal(&self, call: Request<v1::ReadJournalRequest>) -> Answer<Self::ReadJournalStream> {
        let (controls, asked) = self.accept(call)?;
        let entries = controls.journal.lock().entries(&asked.client).map_err(to_grpc)?;
        let chunks = entries.chunks(ENTRIES_PER_CHUNK).map(|chunk| v1::ReadJournalResponse { entries: chunk.to_vec() });
        Ok(stream(chunks.collect()))
    }

    async fn derive_role(&self, call: Request<v1::DeriveRoleRequest>) -> Answer<v1::DeriveRoleResponse> {
        let (controls, asked) = self.accept(call)?;
        let role = controls.journal.lock().role(&asked.client).map_err(to_grpc)?;
        Ok(Response::new(v1::DeriveRoleResponse { yaml: coracle_schema::text::to_yaml(&role) }))
    }

    async fn take_snapshot(&self, call: Request<v1::TakeSnapshotRequest>) -> Answer<Self::TakeSnapshotStream> {
        self.accept(call)?;
        let document = snapshot::take(&self.registry).map_err(to_grpc)?;
        Ok(stream(document.chunks(CHUNK_BYTES).map(|chunk| v1::TakeSnapshotResponse { chunk: chunk.into() }).collect()))
    }

    async fn restore_snapshot(
        &self,
        call: Request<Streaming<v1::RestoreSnapshotRequest>>,
    ) -> Answer<v1::RestoreSnapshotResponse> {
        let ((controls, mut chunks), mut document) = (self.accept(call)?, Vec::new());
        while let Some(part) = chunks.message().await? {
            document.extend(part.chunk);
            if document.len() > MAX_SNAPSHOT_BYTES {
                return Err(tonic::Status::resource_exhausted("a snapshot may have at most 256 MiB"));
            }
        }
        // A restore that has begun is finished even if its caller leaves.
        let (registry, controls) = (self.registry.clone(), controls.clone());
        let restored = tokio::spawn(async move { restore::restore(&registry, &controls, &document).await }).await;
        let warnings = restored.map_err(Status::internal).flatten().map_err(to_grpc)?;
        Ok(Response::new(v1::RestoreSnapshotResponse { warnings }))
    }

    async fn has_existed(&self, call: Request<v1::HasExistedRequest>) -> Answer<v1::HasExistedResponse> {
        let (_, asked) = self.accept(call)?;
        let target = Target::collection(ResourceId::new(asked.group, asked.version, asked.resource), &asked.namespace);
        let selection = Selection { labels: asked.label_selector, fields: asked.field_selector };
        let request = self.registry.internal_request(Verb::List, target).map_err(to_grpc)?;
        let has_existed = self.registry.has_existed(&request, &selection).map_err(to_grpc)?;
        Ok(Response::new(v1::HasExistedResponse { has_existed }))
    }
}
