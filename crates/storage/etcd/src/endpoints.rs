//! The connections to etcd's members. All calls use one member, until a failure makes them move to the next.

use std::error::Error;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::error::EtcdError;

/// A connection that stopped answering may be dead, so a failover back to its member opens a new one. That happens at
/// most this often, because new connections add to the load of a member that is merely overloaded. Keep-alive pings
/// are no alternative: etcd closes a connection that pings often.
const MIN_RECONNECT_INTERVAL: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// The certificates and the key for a TLS connection to etcd, all in PEM.
pub(crate) struct TlsConfig {
    /// The authority that signed etcd's certificates.
    pub(crate) ca_certificate: Vec<u8>,
    /// A client certificate and its private key.
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// Every member in `--etcd-servers`, and the connection that is in use.
pub(crate) struct Endpoints {
    members: Vec<MemberEndpoint>,
    current: watch::Sender<Connection>,
}

struct MemberEndpoint {
    url: String,
    endpoint: Endpoint,
    /// The channel that the last failover to this member used, and when it was created.
    cached_channel: Mutex<Option<(Instant, Channel)>>,
}

/// A connection to one member.
#[derive(Clone)]
pub(crate) struct Connection {
    /// The number of failovers before this connection came into use. Modulo the number of members, it is the index of
    /// the member.
    pub(crate) generation: usize,
    channel: Channel,
}

impl Connection {
    /// Returns a gRPC client that is ready for one call.
    pub(crate) async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(i32::MAX as usize);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc)
    }
}

impl Endpoints {
    /// Checks the URLs. Nothing connects until the first call.
    pub(crate) fn new(urls: &[String], tls: Option<&TlsConfig>) -> Result<Self, EtcdError> {
        let member = |url: &String| {
            let endpoint = parse_endpoint(url.trim(), tls)
                .map_err(|reason| EtcdError::Misconfigured { url: url.clone(), reason })?
                .connect_timeout(CONNECT_TIMEOUT);
            Ok(MemberEndpoint { url: url.clone(), endpoint, cached_channel: Mutex::default() })
        };
        let members: Vec<MemberEndpoint> = urls.iter().map(member).collect::<Result<_, _>>()?;
        let first = members.first().ok_or(EtcdError::Refused("no member is named".into()))?;
        let current = watch::Sender::new(Connection { generation: 0, channel: first.endpoint.connect_lazy() });
        Ok(Self { members, current })
    }

    pub(crate) fn current(&self) -> Connection {
        self.current.borrow().clone()
    }

    /// Moves to the next member, unless another call has already given up on the connection with this generation.
    /// Returns the URL of the member that failed.
    pub(crate) fn fail_over(&self, generation: usize) -> &str {
        self.current.send_if_modified(|connection| {
            let is_current = connection.generation == generation;
            if is_current {
                let next = &self.members[(generation + 1) % self.members.len()];
                let mut cached = next.cached_channel.lock();
                cached.take_if(|(created, _)| created.elapsed() > MIN_RECONNECT_INTERVAL);
                let (_, channel) = cached.get_or_insert_with(|| (Instant::now(), next.endpoint.connect_lazy()));
                *connection = Connection { generation: generation + 1, channel: channel.clone() };
            }
            is_current
        });
        &self.members[generation % self.members.len()].url
    }

    /// Waits until the connection with this generation is no longer in use.
    pub(crate) async fn wait_for_failover(&self, generation: usize) {
        // This cannot fail, because `self` holds the sender.
        let _ = self.current.subscribe().wait_for(|connection| connection.generation != generation).await;
    }
}

/// Returns the message of the error's innermost source. tonic's own message is often just "transport error".
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> Option<String> {
    std::iter::successors(error.source(), |&error| error.source()).last().map(ToString::to_string)
}

fn parse_endpoint(url: &str, tls: Option<&TlsConfig>) -> Result<Endpoint, String> {
    let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| "it is not a URL")?;
    match (endpoint.uri().scheme_str(), tls) {
        (Some("http"), None) => Ok(endpoint),
        (Some("http"), Some(_)) => Err("with --etcd-cafile it must be an https:// URL".into()),
        (Some("https"), None) => Err("an https:// URL needs --etcd-cafile".into()),
        (Some("https"), Some(TlsConfig { ca_certificate, identity })) => {
            let mut config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca_certificate));
            if let Some((certificate, key)) = identity {
                config = config.identity(Identity::from_pem(certificate, key));
            }
            endpoint.tls_config(config).map_err(|error| root_cause(&error).unwrap_or_else(|| error.to_string()))
        }
        _ => Err("it must be an http:// or https:// URL".into()),
    }
}
