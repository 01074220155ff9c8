//! Calls go to one of several API servers, and to the next once that one has failed.
//!
//! A call that fails is not repeated, since it may have been carried out. Its caller decides.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::sync::Mutex;
use tonic::Code;
use tonic::body::Body;
use tonic::transport::{Channel, Endpoint};
use tower::{BoxError, ServiceExt};

/// A server that is suspended or cut off is left after the two together.
const PING_AFTER: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Failover {
    servers: Vec<Endpoint>,
    /// How many times a server has been left.
    turn: AtomicUsize,
    /// The connection, and the turn in which it was made.
    link: Mutex<Option<(usize, Channel)>>,
}

impl Failover {
    pub(super) fn new(servers: Vec<Endpoint>) -> Arc<Self> {
        let hasty = |server: Endpoint| {
            server
                .connect_timeout(CONNECT_TIMEOUT)
                .http2_keep_alive_interval(PING_AFTER)
                .keep_alive_timeout(PING_TIMEOUT)
        };
        Arc::new(Self { servers: servers.into_iter().map(hasty).collect(), turn: 0.into(), link: Mutex::default() })
    }

    fn leave(&self, turn: usize) {
        if self.turn.compare_exchange(turn, turn + 1, Relaxed, Relaxed).is_ok() {
            tracing::debug!(server = %self.servers[(turn + 1) % self.servers.len()].uri(), "moving to another server");
        }
    }

    /// Tries each server once. The attempts that others make while this call waits for the lock count as its own.
    async fn connect(&self) -> Result<(usize, Channel), BoxError> {
        let last_turn = self.turn.load(Relaxed) + self.servers.len();
        let (mut link, mut failure) = (self.link.lock().await, BoxError::from("none of the servers can be reached"));
        loop {
            let turn = self.turn.load(Relaxed);
            match &*link {
                Some((made_in, channel)) if *made_in == turn => return Ok((turn, channel.clone())),
                _ if turn >= last_turn => return Err(failure),
                _ => match self.servers[turn % self.servers.len()].connect().await {
                    Ok(channel) => *link = Some((turn, channel)),
                    Err(error) => {
                        failure = error.into();
                        self.leave(turn);
                    }
                },
            }
        }
    }

    pub(super) async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (turn, channel) = self.connect().await?;
        let response = channel.oneshot(request).await.inspect_err(|_| self.leave(turn))?;
        // Such a server is stopping, or has lost etcd or the writer.
        if response
            .headers()
            .get("grpc-status")
            .is_some_and(|code| Code::from_bytes(code.as_bytes()) == Code::Unavailable)
        {
            self.leave(turn);
        }
        Ok(response.map(|body| Body::new(body.inspect_err(move |_| self.leave(turn)))))
    }
}
