//! Sends calls to one of several API servers, and moves to the next when that one fails.
//!
//! A call that fails is not repeated here, since the server may have carried it out. The caller decides whether to
//! retry.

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

/// A server that is suspended or partitioned is abandoned after this interval plus [`PING_TIMEOUT`].
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(3);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Failover {
    servers: Vec<Endpoint>,
    /// Counts the failovers. Modulo the number of servers, it is the index of the current one.
    generation: AtomicUsize,
    /// The open connection, and the generation in which it was made.
    connection: Mutex<Option<(usize, Channel)>>,
}

impl Failover {
    pub(super) fn new(servers: Vec<Endpoint>) -> Arc<Self> {
        let with_short_timeouts = |server: Endpoint| {
            server
                .connect_timeout(CONNECT_TIMEOUT)
                .http2_keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT)
        };
        Arc::new(Self {
            servers: servers.into_iter().map(with_short_timeouts).collect(),
            generation: 0.into(),
            connection: Mutex::default(),
        })
    }

    /// Moves to the next server, unless another call has already reported the failure of this `generation`.
    fn fail_over(&self, generation: usize) {
        if self.generation.compare_exchange(generation, generation + 1, Relaxed, Relaxed).is_ok() {
            tracing::debug!(server = %self.servers[(generation + 1) % self.servers.len()].uri(), "moving to another server");
        }
    }

    /// Returns the current connection, or tries each server once. The attempts that other calls make while this one
    /// waits for the lock count as its own.
    async fn connect(&self) -> Result<(usize, Channel), BoxError> {
        let last_generation = self.generation.load(Relaxed) + self.servers.len();
        let mut connection = self.connection.lock().await;
        let mut failure = BoxError::from("none of the servers can be reached");
        loop {
            let generation = self.generation.load(Relaxed);
            match &*connection {
                Some((connected_in, channel)) if *connected_in == generation => {
                    return Ok((generation, channel.clone()));
                }
                _ if generation >= last_generation => return Err(failure),
                _ => match self.servers[generation % self.servers.len()].connect().await {
                    Ok(channel) => *connection = Some((generation, channel)),
                    Err(error) => {
                        failure = error.into();
                        self.fail_over(generation);
                    }
                },
            }
        }
    }

    pub(super) async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (generation, channel) = self.connect().await?;
        let response = channel.oneshot(request).await.inspect_err(|_| self.fail_over(generation))?;
        // A server that answers Unavailable is stopping, or has lost etcd or its leader.
        if response
            .headers()
            .get("grpc-status")
            .is_some_and(|code| Code::from_bytes(code.as_bytes()) == Code::Unavailable)
        {
            self.fail_over(generation);
        }
        Ok(response.map(|body| Body::new(body.inspect_err(move |_| self.fail_over(generation)))))
    }
}
