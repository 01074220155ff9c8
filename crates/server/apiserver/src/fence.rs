//! Keeps a component's late writes from landing once its successor has begun. See `docs/durability.md`.
//!
//! A component that hands out room, subnets or addresses sends `coracle-fence: ID DUTY` with each call. Its first call
//! records the ID as the one that has the duty, and calls with any other are refused from then on.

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

const HEADER: &str = "coracle-fence";
const REFUSAL_HEADER: &str = "coracle-fenced";
const TAKE_OVER: &str = "/coracle.internal.Fence/TakeOver";
/// No resource has this name.
pub(crate) const COLLECTION: &str = "_fences";
const MAX_HEADER_BYTES: usize = 512;
const EVENTS: ResourceId = ResourceId::of("", "v1", "events");

/// For each duty, a channel of which each call under way holds a receiver.
#[derive(Default)]
pub(crate) struct Fences(Mutex<HashMap<ObjectKey, watch::Sender<()>>>);

/// What one call says of its sender.
pub(crate) struct Claim {
    user: Arc<User>,
    /// One user cannot shut out another.
    duty: ObjectKey,
    id: String,
    takes_over: bool,
}

impl Claim {
    pub(crate) fn of(user: &Arc<User>, request: &Request<Body>) -> Option<Self> {
        let header = request.headers().get(HEADER).filter(|header| header.len() <= MAX_HEADER_BYTES)?;
        let (id, duty) = header.to_str().ok()?.split_once(' ')?;
        let duty = ObjectKey::cluster(format!("{duty:?} of {}", user.name));
        Some(Self { user: user.clone(), duty, id: id.to_owned(), takes_over: request.uri().path() == TAKE_OVER })
    }

    /// `None` if nobody has the duty.
    fn is_current(&self, reader: &Reader) -> Option<bool> {
        reader.get(COLLECTION, &self.duty).map(|record| record.body == self.id)
    }

    async fn record(&self, storage: &Storage) -> Result<()> {
        let stored = storage.set_record(COLLECTION, &self.duty, &|| Ok(self.id.clone().into())).await;
        stored.map_err(|error| Status::new(Reason::ServiceUnavailable, error))
    }
}

impl Fences {
    pub(crate) async fn guard(
        &self,
        registry: &Registry,
        claim: Claim,
        answer: impl Future<Output = Response<Body>>,
    ) -> Response<Body> {
        let reader = registry.reader();
        if claim.takes_over {
            return self.take_over(registry, &claim).await.map_or_else(to_grpc, |()| tonic::Status::ok("")).into_http();
        }
        if claim.is_current(reader).is_none() {
            return answer.await;
        }
        let mut takeovers = self.calls(&claim).subscribe();
        tokio::select! {
            biased;
            _ = takeovers.wait_for(|()| claim.is_current(reader) == Some(false)).map(drop) => {}
            response = answer => return response,
        }
        let mut refusal = to_grpc(Status::new(Reason::ServiceUnavailable, "another copy has taken over")).into_http();
        refusal.headers_mut().insert(REFUSAL_HEADER, HeaderValue::from_static("true"));
        refusal
    }

    /// By the time this returns, each of the predecessor's writes is either to be seen, or will never be.
    async fn take_over(&self, registry: &Registry, claim: &Claim) -> Result<()> {
        // Whoever may write events can fill the store already.
        registry.authorizer().authorize(&claim.user, Verb::Create, &Target::collection(EVENTS, "default"))?;
        registry.record_component_call(&claim.user);
        claim.record(registry.storage()).await?;
        let calls = self.calls(claim);
        calls.send_replace(());
        calls.closed().await;
        // This changes nothing, and is answered after whatever those calls had submitted.
        claim.record(registry.storage()).await
    }

    fn calls(&self, claim: &Claim) -> watch::Sender<()> {
        self.0.lock().entry(claim.duty.clone()).or_default().clone()
    }
}
