//! Forwards TCP connections and UDP datagrams to the endpoints of Services.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use coracle_client::Backoff;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::table::{Protocol, Route};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CONNECT_ATTEMPTS: usize = 3;
/// A UDP flow is forgotten after this long without a datagram.
const UDP_IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_DATAGRAM_BYTES: usize = 64 << 10;

/// The task that listens for each route, and the channel by which its endpoints are updated.
#[derive(Default)]
pub(super) struct Listeners(HashMap<(Protocol, SocketAddr), (watch::Sender<Route>, AbortOnDropHandle<()>)>);

impl Listeners {
    /// Replaces the routes. Connections that are open stay open.
    ///
    /// New listeners are bound before this returns, so a client that has resolved a new Service's name can connect to
    /// it.
    pub(super) async fn serve(&mut self, routes: Vec<Route>) {
        let current: HashSet<_> = routes.iter().map(|route| (route.protocol, route.frontend)).collect();
        for (_, (_, task)) in self.0.extract_if(|key, _| !current.contains(key)) {
            // Wait until the socket is closed, in case the next table has its address again.
            task.abort();
            let _ = task.await;
        }
        for route in routes {
            match self.0.entry((route.protocol, route.frontend)) {
                Entry::Occupied(entry) => drop(entry.get().0.send_replace(route)),
                Entry::Vacant(entry) => {
                    let socket = bind(route.protocol, route.frontend).await;
                    let (sender, receiver) = watch::channel(route);
                    entry.insert((sender, AbortOnDropHandle::new(tokio::spawn(listen(socket, receiver)))));
                }
            }
        }
    }
}

/// Returns the endpoints in the order in which a client tries them. Session affinity uses rendezvous hashing, so a
/// client keeps its endpoint when other endpoints come and go.
fn ordered_backends(route: &Route, client: IpAddr) -> Vec<SocketAddr> {
    let mut backends = route.backends.clone();
    if route.session_affinity {
        backends.sort_by_cached_key(|backend| {
            let mut hasher = DefaultHasher::new();
            (client, backend).hash(&mut hasher);
            hasher.finish()
        });
    } else {
        fastrand::shuffle(&mut backends);
    }
    backends
}

enum Socket {
    Tcp(TcpListener),
    Udp(UdpSocket),
}

async fn bind(protocol: Protocol, address: SocketAddr) -> io::Result<Socket> {
    match protocol {
        Protocol::Tcp => TcpListener::bind(address).await.map(Socket::Tcp),
        Protocol::Udp => UdpSocket::bind(address).await.map(Socket::Udp),
    }
}

/// Serves one route, beginning with `socket`. After any error it binds again.
async fn listen(mut socket: io::Result<Socket>, route: watch::Receiver<Route>) {
    let Route { protocol, frontend, .. } = *route.borrow();
    let mut backoff = Backoff::default();
    loop {
        let result = match socket {
            Ok(Socket::Tcp(listener)) => forward_tcp(listener, &route).await,
            Ok(Socket::Udp(socket)) => forward_udp(socket, &route).await,
            Err(error) => Err(error),
        };
        if let Err(error) = result
            && backoff.is_first_failure()
        {
            eprintln!("cannot listen at {frontend}; will keep trying: {error}");
        }
        backoff.wait().await;
        socket = bind(protocol, frontend).await;
    }
}

async fn forward_tcp(listener: TcpListener, route: &watch::Receiver<Route>) -> io::Result<()> {
    loop {
        let (client, from) = listener.accept().await?;
        let backends = ordered_backends(&route.borrow(), from.ip());
        tokio::spawn(splice(client, backends));
    }
}

/// Connects the client to the first of `backends` that accepts, and copies bytes both ways.
pub async fn splice(mut client: TcpStream, backends: Vec<impl tokio::net::ToSocketAddrs>) -> io::Result<()> {
    for backend in backends.into_iter().take(MAX_CONNECT_ATTEMPTS) {
        if let Ok(Ok(mut server)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(backend)).await {
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
    }
    Ok(())
}

/// The datagrams between one UDP client and the endpoint that was chosen for it.
struct Flow {
    backend: SocketAddr,
    socket: Arc<UdpSocket>,
    last_sent: watch::Sender<Instant>,
    replies: AbortOnDropHandle<io::Result<()>>,
}

async fn forward_udp(socket: UdpSocket, route: &watch::Receiver<Route>) -> io::Result<()> {
    let frontend = Arc::new(socket);
    let mut flows = HashMap::<SocketAddr, Flow>::new();
    let mut buffer = vec![0; MAX_DATAGRAM_BYTES];
    loop {
        let (length, client) = frontend.recv_from(&mut buffer).await?;
        let is_usable = |flow: &Flow| !flow.replies.is_finished() && route.borrow().backends.contains(&flow.backend);
        if !flows.get(&client).is_some_and(is_usable) {
            flows.retain(|_, flow| is_usable(flow));
            let Some(backend) = ordered_backends(&route.borrow(), client.ip()).first().copied() else { continue };
            flows.extend(Flow::open(frontend.clone(), client, backend).await.map(|flow| (client, flow)));
        }
        if let Some(flow) = flows.get(&client) {
            flow.last_sent.send_replace(Instant::now());
            // UDP may lose a datagram, so a failure is not reported.
            let _ = flow.socket.send(&buffer[..length]).await;
        }
    }
}

impl Flow {
    async fn open(frontend: Arc<UdpSocket>, client: SocketAddr, backend: SocketAddr) -> io::Result<Self> {
        let socket = Arc::new(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?);
        socket.connect(backend).await?;
        let (last_sent, sent) = watch::channel(Instant::now());
        let reply_socket = socket.clone();
        let replies = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut buffer = Vec::with_capacity(MAX_DATAGRAM_BYTES);
            let mut last_active = Instant::now();
            while last_active.elapsed() < UDP_IDLE_TIMEOUT {
                buffer.clear();
                if let Ok(received) =
                    timeout_at(last_active + UDP_IDLE_TIMEOUT, reply_socket.recv_buf(&mut buffer)).await
                {
                    frontend.send_to(&buffer[..received?], client).await?;
                    last_active = Instant::now();
                }
                last_active = last_active.max(*sent.borrow());
            }
            Ok(())
        }));
        Ok(Self { backend, socket, last_sent, replies })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_with_session_affinity_keeps_its_endpoint_when_another_leaves() {
        let backends: Vec<SocketAddr> = (1..=5).map(|port| (Ipv4Addr::LOCALHOST, port).into()).collect();
        let mut route = Route { protocol: Protocol::Tcp, frontend: backends[0], backends, session_affinity: true };
        let order = ordered_backends(&route, [10, 0, 0, 7].into());
        route.backends.retain(|backend| *backend != order[1]);
        assert_eq!(ordered_backends(&route, [10, 0, 0, 7].into())[0], order[0]);
    }

    #[tokio::test]
    async fn datagrams_leave_an_endpoint_that_is_no_longer_ready() {
        let socket = async || UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let client = socket().await;
        let servers = [socket().await, socket().await];
        let mut listeners = Listeners::default();
        let frontend = socket().await.local_addr().unwrap();
        let mut buffer = [0; 8];
        for server in servers {
            let backends = vec![server.local_addr().unwrap()];
            listeners.serve(vec![Route { protocol: Protocol::Udp, frontend, backends, session_affinity: false }]).await;
            client.send_to(b"ping", frontend).await.unwrap();
            let exchange = async {
                let (_, proxy) = server.recv_from(&mut buffer).await?;
                server.send_to(b"pong!", proxy).await?;
                client.recv_from(&mut buffer).await
            };
            assert_eq!(timeout(Duration::from_secs(60), exchange).await.unwrap().unwrap(), (5, frontend));
        }
    }
}
