//! The agent's side of the pods' network: it starts the router, sends it the Services' routes and names, and passes the
//! pods' connections on to the API server. Nothing else leads out of that network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::ensure;
use coracle_agent::runtime::ClusterInfo;
use coracle_client::{Backoff, Context, Informer, Subscription};
use coracle_containers::proxy::{self, EndpointSlice, ProxyTable, Service, TableSources};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::helper::Helper;
use crate::protocol::{GATEWAY, RouterSetup};

/// How many addresses after the router's own are in its range, 198.18.0.0/15.
const SPARE_ADDRESSES: u32 = (1 << 17) - 3;

/// The network of one cluster's programs.
pub(crate) struct Network {
    /// The router's user and network namespaces.
    pub(crate) namespaces: Vec<OwnedFd>,
    routes: Arc<Routes>,
    spare_addresses_used: AtomicU32,
    _subscriptions: [Subscription; 2],
    _task: AbortOnDropHandle<()>,
}

/// Everything that the router's table is made from.
struct Routes {
    router: Arc<Helper>,
    /// Where the router sends connections for the API server, in its own namespace.
    api_server: SocketAddr,
    services: Informer<Service>,
    endpoint_slices: Informer<EndpointSlice>,
    /// The addresses of the pods that run a program. Any other endpoint is simulated, and gets no route.
    pod_addresses: Mutex<Vec<IpAddr>>,
    changed: Arc<Notify>,
}

/// A pod's place in the network. Dropping it takes the pod out of the Services' routes.
pub(crate) struct Membership {
    pub(crate) network: Arc<Network>,
    ip: IpAddr,
}

impl Network {
    /// Starts the router, and returns once the API server can be reached through it.
    pub(crate) async fn start(context: &Context, cluster: &ClusterInfo) -> anyhow::Result<Self> {
        let router = Helper::start("router")?;
        let mut namespaces = router.call(&RouterSetup { services: cluster.service_cidr }, Vec::new()).await?;
        ensure!(!namespaces.is_empty(), "the router sent no listener");
        let listener = std::net::TcpListener::from(namespaces.remove(0));
        listener.set_nonblocking(true)?;
        let routes = Arc::new(Routes {
            router,
            api_server: listener.local_addr()?,
            services: context.informers.of(),
            endpoint_slices: context.informers.of(),
            pod_addresses: Mutex::default(),
            changed: Arc::default(),
        });
        let [on_service, on_slice] = [routes.changed.clone(), routes.changed.clone()];
        let _subscriptions = [
            routes.services.on_change(move |_, _| on_service.notify_one()),
            routes.endpoint_slices.on_change(move |_, _| on_slice.notify_one()),
        ];
        tokio::join!(routes.services.wait_for_sync(), routes.endpoint_slices.wait_for_sync());
        let table = routes.table();
        routes.router.call(&table, Vec::new()).await?;
        let forwarding = forward_api_connections(TcpListener::from_std(listener)?, cluster.servers.clone());
        let syncing = routes.clone().keep_in_sync(table);
        let _task = AbortOnDropHandle::new(tokio::spawn(async { tokio::join!(forwarding, syncing).0 }));
        Ok(Self { namespaces, routes, spare_addresses_used: AtomicU32::new(0), _subscriptions, _task })
    }

    /// Lets Services lead to the pod with this address.
    pub(crate) fn join(self: Arc<Self>, ip: IpAddr) -> Membership {
        self.routes.pod_addresses.lock().push(ip);
        self.routes.changed.notify_one();
        Membership { network: self, ip }
    }

    /// Returns an address for a pod that has no IPv4 address to itself, as with `hostNetwork`.
    pub(crate) fn spare_address(&self) -> Ipv4Addr {
        let used = self.spare_addresses_used.fetch_add(1, Ordering::Relaxed);
        Ipv4Addr::from_bits(GATEWAY.to_bits() + 1 + used % SPARE_ADDRESSES)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let routes = &self.network.routes;
        let mut addresses = routes.pod_addresses.lock();
        if let Some(position) = addresses.iter().position(|ip| *ip == self.ip) {
            addresses.swap_remove(position);
        }
        routes.changed.notify_one();
    }
}

impl Routes {
    fn table(&self) -> ProxyTable {
        let mut table = ProxyTable::of(&TableSources {
            node: None,
            node_ip: GATEWAY,
            api_server: self.api_server,
            services: &self.services.all(),
            endpoint_slices: &self.endpoint_slices.all(),
            pods: &[],
        });
        let addresses = self.pod_addresses.lock();
        table.retain_backends(|backend| *backend == self.api_server || addresses.contains(&backend.ip()));
        table
    }

    async fn keep_in_sync(self: Arc<Self>, mut sent: ProxyTable) {
        loop {
            self.changed.notified().await;
            let table = self.table();
            if table == sent {
                continue;
            }
            if let Err(error) = self.router.call(&table, Vec::new()).await {
                return tracing::warn!("--exec: the pods' network has stopped: {error:#}");
            }
            sent = table;
        }
    }
}

async fn forward_api_connections(listener: TcpListener, servers: Vec<String>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(proxy::splice(client, proxy::api_server_addresses(&servers)))),
            Err(_) => Backoff::default().wait().await,
        }
    }
}
