//! A connection to each of etcd's members, of which one is in use at a time.

use std::error::Error;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;
use tonic::client::Grpc;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use super::EtcdError;

/// A connection that went silent may be dead, so coming back to a member makes a new one. But only this often: new
/// connections are the last thing that an overloaded member needs. (etcd hangs up on frequent pings.)
const RECONNECT_PERIOD: Duration = Duration::from_secs(10);

/// All in PEM.
pub struct EtcdTls {
    pub authority: Vec<u8>,
    /// A client certificate and its key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct Members {
    all: Vec<Connection>,
    current: watch::Sender<Link>,
}

struct Connection {
    url: String,
    endpoint: Endpoint,
    /// Since it was last come back to.
    kept: Mutex<Option<(Instant, Channel)>>,
}

#[derive(Clone)]
pub(super) struct Link {
    /// How many times a member had been left.
    pub(super) turn: usize,
    channel: Channel,
}

impl Link {
    pub(super) async fn ready(&self) -> Result<Grpc<Channel>, Status> {
        let mut grpc = Grpc::new(self.channel.clone()).max_decoding_message_size(i32::MAX as usize);
        grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
        Ok(grpc)
    }
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> Option<String> {
    std::iter::successors(error.source(), |&error| error.source()).last().map(ToString::to_string)
}

fn endpoint(url: &str, tls: Option<&EtcdTls>) -> Result<Endpoint, String> {
    let endpoint = Endpoint::from_shared(url.to_owned()).map_err(|_| "it is not a URL")?;
    match (endpoint.uri().scheme_str(), tls) {
        (Some("http"), None) => Ok(endpoint),
        (Some("http"), Some(_)) => Err("with --etcd-cafile it must be an https:// URL".into()),
        (Some("https"), None) => Err("an https:// URL needs --etcd-cafile".into()),
        (Some("https"), Some(EtcdTls { authority, identity })) => {
            let mut config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority));
            if let Some((certificate, key)) = identity {
                config = config.identity(Identity::from_pem(certificate, key));
            }
            endpoint.tls_config(config).map_err(|error| root_cause(&error).unwrap_or_else(|| error.to_string()))
        }
        _ => Err("it must be an http:// or https:// URL".into()),
    }
}

impl Members {
    pub(super) fn new(urls: &[String], tls: Option<&EtcdTls>) -> Result<Self, EtcdError> {
        let connection = |url: &String| {
            let endpoint =
                endpoint(url.trim(), tls).map_err(|why| EtcdError::Misconfigured(format!("{url:?}"), why))?;
            let endpoint = endpoint.connect_timeout(RECONNECT_PERIOD);
            Ok(Connection { url: url.clone(), endpoint, kept: Mutex::default() })
        };
        let all: Vec<Connection> = urls.iter().map(connection).collect::<Result<_, _>>()?;
        let first = all.first().ok_or(EtcdError::Refused("no member is named".into()))?;
        Ok(Self { current: watch::Sender::new(Link { turn: 0, channel: first.endpoint.connect_lazy() }), all })
    }

    pub(super) fn current(&self) -> Link {
        self.current.borrow().clone()
    }

    /// Moves on from that turn's member, unless another call has, and returns its URL.
    pub(super) fn leave(&self, turn: usize) -> &str {
        self.current.send_if_modified(|link| {
            let is_current = link.turn == turn;
            if is_current {
                let Connection { endpoint, kept, .. } = &self.all[(turn + 1) % self.all.len()];
                let mut kept = kept.lock();
                kept.take_if(|(made, _)| made.elapsed() > RECONNECT_PERIOD);
                let (_, channel) = kept.get_or_insert_with(|| (Instant::now(), endpoint.connect_lazy()));
                *link = Link { turn: turn + 1, channel: channel.clone() };
            }
            is_current
        });
        &self.all[turn % self.all.len()].url
    }

    /// Returns once that turn is over.
    pub(super) async fn left(&self, turn: usize) {
        // The sender is ours, so this cannot fail.
        let _ = self.current.subscribe().wait_for(|link| link.turn != turn).await;
    }
}
