//! Passing connections and datagrams on to endpoints.

use std::collections::HashMap;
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
const CONNECT_ATTEMPTS: usize = 3;
/// A flow of datagrams is forgotten after this much silence.
const IDLE: Duration = Duration::from_secs(30);
const LARGEST_DATAGRAM: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Listeners(HashMap<(Protocol, SocketAddr), (watch::Sender<Route>, AbortOnDropHandle<()>)>);

impl Listeners {
    /// Connections that are open stay so.
    pub(super) async fn serve(&mut self, routes: Vec<Route>) {
        let mut before = std::mem::take(&mut self.0);
        for route in routes {
            let key = (route.protocol, route.front);
            let (current, task) = before.remove(&key).unwrap_or_else(|| {
                let (current, seen) = watch::channel(route.clone());
                (current, AbortOnDropHandle::new(tokio::spawn(listen(seen))))
            });
            current.send_replace(route);
            self.0.insert(key, (current, task));
        }
        drop(before);
        // Lets the new listeners bind before their names are known.
        tokio::task::yield_now().await;
    }
}

/// The endpoints in the order in which a client tries them.
fn choices(route: &Route, client: IpAddr) -> Vec<SocketAddr> {
    let mut backs = route.backs.clone();
    if route.sticky {
        backs.sort_by_cached_key(|back| {
            let mut hasher = DefaultHasher::new();
            (client, back).hash(&mut hasher);
            hasher.finish()
        });
    } else {
        fastrand::shuffle(&mut backs);
    }
    backs
}

async fn listen(route: watch::Receiver<Route>) {
    let Route { protocol, front, .. } = *route.borrow();
    let mut backoff = Backoff::default();
    loop {
        let outcome = match protocol {
            Protocol::Tcp => streams(front, &route).await,
            Protocol::Udp => datagrams(front, &route).await,
        };
        if let Err(error) = outcome
            && backoff.is_first_failure()
        {
            eprintln!("cannot listen at {front}; will keep trying: {error}");
        }
        backoff.wait().await;
    }
}

async fn streams(front: SocketAddr, route: &watch::Receiver<Route>) -> io::Result<()> {
    let listener = TcpListener::bind(front).await?;
    loop {
        let (client, from) = listener.accept().await?;
        let backs = choices(&route.borrow(), from.ip());
        tokio::spawn(splice(client, backs));
    }
}

/// Joins the client to the first of `backs` that answers.
pub(crate) async fn splice(mut client: TcpStream, backs: Vec<impl tokio::net::ToSocketAddrs>) -> io::Result<()> {
    for back in backs.into_iter().take(CONNECT_ATTEMPTS) {
        if let Ok(Ok(mut server)) = timeout(CONNECT_TIMEOUT, TcpStream::connect(back)).await {
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            return tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop);
        }
    }
    Ok(())
}

struct Flow {
    back: SocketAddr,
    socket: Arc<UdpSocket>,
    last_sent: watch::Sender<Instant>,
    replies: AbortOnDropHandle<io::Result<()>>,
}

async fn datagrams(front: SocketAddr, route: &watch::Receiver<Route>) -> io::Result<()> {
    let front = Arc::new(UdpSocket::bind(front).await?);
    let (mut flows, mut buffer) = (HashMap::<SocketAddr, Flow>::new(), vec![0; LARGEST_DATAGRAM]);
    loop {
        let (length, client) = front.recv_from(&mut buffer).await?;
        let stands = |flow: &Flow| !flow.replies.is_finished() && route.borrow().backs.contains(&flow.back);
        if !flows.get(&client).is_some_and(stands) {
            flows.retain(|_, flow| stands(flow));
            let Some(back) = choices(&route.borrow(), client.ip()).first().copied() else { continue };
            flows.extend(Flow::open(front.clone(), client, back).await.map(|flow| (client, flow)));
        }
        if let Some(flow) = flows.get(&client) {
            flow.last_sent.send_replace(Instant::now());
            // A datagram may be lost.
            let _ = flow.socket.send(&buffer[..length]).await;
        }
    }
}

impl Flow {
    async fn open(front: Arc<UdpSocket>, client: SocketAddr, back: SocketAddr) -> io::Result<Self> {
        let socket = Arc::new(UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?);
        socket.connect(back).await?;
        let ((last_sent, sent), replying) = (watch::channel(Instant::now()), socket.clone());
        let replies = AbortOnDropHandle::new(tokio::spawn(async move {
            let (mut buffer, mut active) = (Vec::with_capacity(LARGEST_DATAGRAM), Instant::now());
            while active.elapsed() < IDLE {
                buffer.clear();
                if let Ok(received) = timeout_at(active + IDLE, replying.recv_buf(&mut buffer)).await {
                    front.send_to(&buffer[..received?], client).await?;
                    active = Instant::now();
                }
                active = active.max(*sent.borrow());
            }
            Ok(())
        }));
        Ok(Self { back, socket, last_sent, replies })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sticky_client_keeps_its_endpoint_when_another_leaves() {
        let backs: Vec<SocketAddr> = (1..=5).map(|port| (Ipv4Addr::LOCALHOST, port).into()).collect();
        let mut route = Route { protocol: Protocol::Tcp, front: backs[0], backs, sticky: true };
        let order = choices(&route, [10, 0, 0, 7].into());
        route.backs.retain(|back| *back != order[1]);
        assert_eq!(choices(&route, [10, 0, 0, 7].into())[0], order[0]);
    }

    #[tokio::test]
    async fn datagrams_leave_an_endpoint_that_is_no_longer_ready() {
        let socket = async || UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (client, servers, mut listeners) = (socket().await, [socket().await, socket().await], Listeners::default());
        let (front, mut buffer) = (socket().await.local_addr().unwrap(), [0; 8]);
        for server in servers {
            let backs = vec![server.local_addr().unwrap()];
            listeners.serve(vec![Route { protocol: Protocol::Udp, front, backs, sticky: false }]).await;
            client.send_to(b"ping", front).await.unwrap();
            let exchange = async {
                let (_, proxy) = server.recv_from(&mut buffer).await?;
                server.send_to(b"pong!", proxy).await?;
                client.recv_from(&mut buffer).await
            };
            assert_eq!(timeout(Duration::from_secs(60), exchange).await.unwrap().unwrap(), (5, front));
        }
    }
}
