//! The agent's side of one pod: its folder, its namespaces, and connections to its ports.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, anyhow};
use coracle_agent::runtime::{ClusterInfo, RuntimeFuture};
use coracle_client::Context;
use coracle_containers::files::Volume;
use coracle_containers::pod_context::{NodeHandle, PodContext};
use coracle_containers::pod_dns::pod_hostname;
use coracle_containers::pod_spec::PodSpec;
use coracle_containers::volumes::VolumeWriter;
use coracle_objects::{Pod, Resource};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::{TcpSocket, TcpStream};

use crate::helper::{Helper, duplicate};
use crate::network::{Membership, Network};
use crate::process_tree;
use crate::protocol::{Isolation, SandboxSetup, SocketRequest};
use crate::settings::Settings;

const LOOPBACKS: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// What a sandbox is made from.
pub(crate) struct SandboxInputs<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) cluster: &'a ClusterInfo,
    pub(crate) context: &'a Context,
    pub(crate) node: NodeHandle,
    pub(crate) pod: &'a Pod,
    pub(crate) pod_spec: PodSpec,
    pub(crate) ip: IpAddr,
}

/// What the programs of one pod share.
pub(crate) struct Sandbox {
    pub(crate) context: PodContext,
    pub(crate) holder: Holder,
    /// Why the pod has fewer namespaces than were asked for, if it has.
    pub(crate) shortfall: String,
    /// The process IDs of the helpers of the pod's running containers.
    pub(crate) container_roots: Mutex<BTreeSet<u32>>,
    dir: TempDir,
}

/// The helper that holds a pod's namespaces.
pub(crate) struct Holder {
    pub(crate) helper: Arc<Helper>,
    pub(crate) isolation: Isolation,
    pub(crate) namespaces: Vec<OwnedFd>,
    _membership: Option<Membership>,
}

impl Holder {
    async fn start(dir: &Path, isolation: Isolation, membership: Option<Membership>) -> anyhow::Result<Self> {
        let router = membership.as_ref().map_or(&[][..], |membership| &membership.network.namespaces);
        let helper = Helper::start("sandbox")?;
        let setup = SandboxSetup { dir: dir.to_owned(), isolation };
        let namespaces = helper.call(&setup, duplicate(router)?).await?;
        Ok(Self { helper, isolation: setup.isolation, namespaces, _membership: membership })
    }

    async fn start_on_pod_network(dir: &Path, inputs: &SandboxInputs<'_>) -> anyhow::Result<Self> {
        let mut shared = inputs.settings.network.lock().await;
        let network = match shared.upgrade() {
            Some(network) => network,
            None => Arc::new(Network::start(inputs.context, inputs.cluster).await?),
        };
        *shared = Arc::downgrade(&network);
        drop(shared);
        let addresses = match inputs.ip {
            // Such pods share their node's address, so answers need another one to find the right pod.
            IpAddr::V4(ip) if inputs.pod.spec.host_network => vec![network.spare_address(), ip],
            IpAddr::V4(ip) => vec![ip],
            IpAddr::V6(_) => vec![network.spare_address()],
        };
        let isolation = Isolation::Full { hostname: pod_hostname(inputs.pod), addresses };
        Self::start(dir, isolation, Some(network.join(inputs.ip))).await
    }

    /// Starts with as many namespaces as the host allows. Also returns why there are no more.
    async fn start_best(dir: &Path, inputs: &SandboxInputs<'_>) -> anyhow::Result<(Self, String)> {
        let mut shortfall = String::new();
        if !inputs.settings.host_network {
            match Self::start_on_pod_network(dir, inputs).await {
                Ok(holder) => return Ok((holder, shortfall)),
                Err(error) => shortfall = format!("this host gives the pod no network of its own ({error:#})"),
            }
        }
        match Self::start(dir, Isolation::HostNetwork, None).await {
            Ok(holder) => Ok((holder, shortfall)),
            Err(error) => {
                let shortfall = format!("this host allows no user namespace ({error:#})");
                Ok((Self::start(dir, Isolation::None, None).await?, shortfall))
            }
        }
    }
}

impl Sandbox {
    pub(crate) async fn create(inputs: SandboxInputs<'_>) -> anyhow::Result<Self> {
        let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let dir = tempfile::Builder::new().prefix("coracle-pod-").permissions(owner_only).tempdir();
        let dir = dir.context("cannot make a temporary folder")?;
        let (holder, shortfall) = Holder::start_best(dir.path(), &inputs).await?;
        let SandboxInputs { mut node, pod, pod_spec, mut ip, .. } = inputs;
        if !shortfall.is_empty() {
            let message = format!("The pod's programs share the host's network, because {shortfall}");
            node.recorder.warning(pod.reference(), "NotIsolated", message);
        }
        // On the host's network, a simulated address may belong to an unrelated machine. So the pod is told none.
        if !matches!(holder.isolation, Isolation::Full { .. }) {
            ip = Ipv4Addr::LOCALHOST.into();
            node.ip = ip;
        }
        let context = PodContext::new(node, pod, pod_spec, ip);
        Ok(Self { context, holder, shortfall, container_roots: Mutex::default(), dir })
    }

    pub(crate) fn has_own_network(&self) -> bool {
        matches!(self.holder.isolation, Isolation::Full { .. })
    }

    /// Returns a path in the pod's folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn volume_dir(&self, volume: &str) -> PathBuf {
        self.path("volumes").join(volume)
    }

    /// Connects to a port of the pod, whether its program listens on the pod's address or on loopback.
    pub(crate) async fn connect(&self, port: u16) -> anyhow::Result<TcpStream> {
        let refused = || anyhow!("{}", ErrorKind::ConnectionRefused);
        if !self.has_own_network() {
            // Any program of the host may have this port, and must not answer for the pod.
            let roots = Vec::from_iter(self.container_roots.lock().iter().copied());
            if !process_tree::listens_on(&roots, port) {
                return Err(refused());
            }
        }
        let pod_ip = Some(self.context.ip).filter(|ip| ip.is_ipv4() && !ip.is_loopback());
        for ip in pod_ip.into_iter().chain(LOOPBACKS) {
            let socket = match self.new_socket(ip.is_ipv6()).await {
                Err(_) if ip.is_ipv6() => break,
                socket => socket?,
            };
            if let Ok(stream) = socket.connect((ip, port).into()).await {
                stream.set_nodelay(true)?;
                return Ok(stream);
            }
        }
        Err(refused())
    }

    /// A socket stays in the network in which it was made, whichever process then uses it.
    async fn new_socket(&self, is_ipv6: bool) -> anyhow::Result<TcpSocket> {
        let socket = self.holder.helper.call(&SocketRequest { is_ipv6 }, Vec::new()).await?.pop();
        let socket = std::net::TcpStream::from(socket.context("the sandbox sent no socket")?);
        socket.set_nonblocking(true)?;
        Ok(TcpSocket::from_std_stream(socket))
    }

    fn write_volume(&self, volume: &Volume) -> anyhow::Result<()> {
        let dir = self.volume_dir(&volume.name);
        fs::create_dir_all(&dir)?;
        // Only the user's own group exists in the pod, and the init process makes the mount points.
        let group = volume.group.map(|_| rustix::process::getegid().as_raw());
        let volume = Volume { group, mount_points: Vec::new(), ..volume.clone() };
        volume.write(&dir).with_context(|| format!("cannot write the volume {:?}", volume.name))
    }
}

impl VolumeWriter for Sandbox {
    fn context(&self) -> &PodContext {
        &self.context
    }

    fn write_volumes<'a>(&'a self, volumes: &'a [&Volume]) -> RuntimeFuture<'a> {
        Box::pin(async move { volumes.iter().try_for_each(|volume| self.write_volume(volume)) })
    }

    fn read_file<'a>(&'a self, volume: &'a str, path: &'a str) -> RuntimeFuture<'a, String> {
        Box::pin(async move { coracle_containers::files::read(&self.volume_dir(volume), path) })
    }
}
