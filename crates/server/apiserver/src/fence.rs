//! Fencing: rejects the late writes of a component instance once its successor has started. See `docs/durability.md`.
//!
//! A component that allocates node capacity, subnets or addresses sends `coracle-fence: ID ROLE` with each call. Its
//! first call records the ID as the current holder of the role. From then on, calls with any other ID are rejected, so
//! that two instances never allocate the same thing.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::{ObjectKey, Reason, ResourceId, Result, Status};
use coracle_registry::Registry;
use coracle_registry::attributes::{Target, User, Verb};
use coracle_registry::storage::{Reader, Storage};
use futures::FutureExt;
use http::{HeaderValue, Request, Response};
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::body::Body;

use crate::error::to_grpc;

const FENCE_HEADER: &str = "coracle-fence";
const FENCED_HEADER: &str = "coracle-fenced";
const TAKE_OVER_PATH: &str = "/coracle.internal.Fence/TakeOver";
/// The store collection that records the holder of each role. No API resource can have this name.
pub(crate) const COLLECTION: &str = "_fences";
const MAX_HEADER_BYTES: usize = 512;
const EVENTS: ResourceId = ResourceId::of("", "v1", "events");

/// Tracks the fenced calls that are in flight. Each role has a channel, and each call holds one of its receivers, so a
/// takeover can both cancel the calls and wait for them to end.
#[derive(Default)]
pub(crate) struct Fences(Mutex<HashMap<ObjectKey, watch::Sender<()>>>);

/// The contents of a call's `coracle-fence` header, with the user who sent it.
pub(crate) struct Claim {
    user: Arc<User>,
    /// The key of the role's record. It includes the user's name, so that one user cannot fence out another.
    role: ObjectKey,
    id: String,
    is_takeover: bool,
}

impl Claim {
    /// Parses the request's fencing header. Returns `None` if it is missing or malformed.
    pub(crate) fn from_request(user: &Arc<User>, request: &Request<Body>) -> Option<Self> {
        let header = request.headers().get(FENCE_HEADER).filter(|header| header.len() <= MAX_HEADER_BYTES)?;
        let (id, role) = header.to_str().ok()?.split_once(' ')?;
        let role = ObjectKey::cluster(format!("{role:?} of {}", user.name));
        Some(Self { user: user.clone(), role, id: id.to_owned(), is_takeover: request.uri().path() == TAKE_OVER_PATH })
    }

    /// Returns whether this instance holds the role, or `None` if no instance has ever taken it.
    fn is_current(&self, reader: &Reader) -> Option<bool> {
        reader.get(COLLECTION, &self.role).map(|record| record.body == self.id)
    }

    /// Stores this instance as the holder of the role.
    async fn record(&self, storage: &Storage) -> Result<()> {
        let stored = storage.set_record(COLLECTION, &self.role, &|| Ok(self.id.clone().into())).await;
        stored.map_err(|error| Status::new(Reason::ServiceUnavailable, error))
    }
}

impl Fences {
    /// Runs `handler`, unless another instance holds the role or takes it over in the meantime. A takeover call is
    /// handled here and does not run `handler`.
    pub(crate) async fn guard(
        &self,
        registry: &Registry,
        claim: Claim,
        handler: impl Future<Output = Response<Body>>,
    ) -> Response<Body> {
        let reader = registry.reader();
        if claim.is_takeover {
            return self.take_over(registry, &claim).await.map_or_else(to_grpc, |()| tonic::Status::ok("")).into_http();
        }
        if claim.is_current(reader).is_none() {
            return handler.await;
        }
        let mut takeovers = self.in_flight_calls(&claim).subscribe();
        tokio::select! {
            biased;
            _ = takeovers.wait_for(|()| claim.is_current(reader) == Some(false)).map(drop) => {}
            response = handler => return response,
        }
        let mut rejection = to_grpc(Status::new(Reason::ServiceUnavailable, "another copy has taken over")).into_http();
        rejection.headers_mut().insert(FENCED_HEADER, HeaderValue::from_static("true"));
        rejection
    }

    /// Makes the caller the holder of the role. When this returns, each of the previous holder's writes has either been
    /// committed or never will be.
    async fn take_over(&self, registry: &Registry, claim: &Claim) -> Result<()> {
        // A takeover stores a record. A user who may create events can already fill the store, so that permission is
        // enough.
        registry.authorizer().authorize(&claim.user, Verb::Create, &Target::collection(EVENTS, "default"))?;
        registry.record_component_call(&claim.user);
        claim.record(registry.storage()).await?;
        let in_flight_calls = self.in_flight_calls(claim);
        in_flight_calls.send_replace(());
        in_flight_calls.closed().await;
        // The second write changes nothing. It is a barrier: it completes after the writes that the cancelled calls had
        // already submitted.
        claim.record(registry.storage()).await
    }

    /// Returns the channel that the role's in-flight calls subscribe to.
    fn in_flight_calls(&self, claim: &Claim) -> watch::Sender<()> {
        self.0.lock().entry(claim.role.clone()).or_default().clone()
    }
}
