//! Creates and stops the sandbox container, which holds a pod's network namespace and volumes, like Kubernetes' pause
//! container.

use std::net::IpAddr;

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions, VolumeCreateRequest};
use coracle_containers::pod_dns::{dns_config, pod_domain, pod_hostname};
use coracle_objects::Pod;

use crate::engine::{error_message, short_digest};
use crate::labels::{CONTAINER, IP, Labels, NAMESPACE, NODE, POD, SUBNET, UID, label};
use crate::node_state::NodeState;
use crate::pod_spec::{EmptyDir, NameValue, PodSpec, Volume};
use crate::tasks::{TERMINATION_MESSAGE_VOLUME, VOLUMES_DIR};
use crate::{claims, exec, isolation, network};

/// A volume is a folder on the engine's host, and Linux allows no longer name for a folder.
const MAX_VOLUME_NAME_BYTES: usize = 255;

/// Returns the labels for one of the pod's containers or volumes.
pub(crate) fn pod_labels(node_state: &NodeState, pod: &Pod, extra: &[(&str, &str)]) -> anyhow::Result<Labels> {
    let metadata = &pod.metadata;
    let subnet = node_state.setup()?.plan.subnet.to_string();
    let common = [
        (NODE, &node_state.node_name),
        (SUBNET, &subnet),
        (NAMESPACE, &metadata.namespace),
        (POD, &metadata.name),
        (UID, &metadata.uid),
    ];
    Ok(node_state.engine.labels(&[&common.map(|(key, value)| (key, value.as_str())), extra].concat()))
}

/// Returns the name of the pod's sandbox, which is also how the names of its containers and volumes begin.
pub(crate) fn pod_name(node_state: &NodeState, pod: &Pod) -> String {
    let metadata = &pod.metadata;
    let uid: String = metadata.uid.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
    format!("{}_{}_{}_{uid}", node_state.engine.prefix(), metadata.namespace, metadata.name)
}

/// Returns a mount of the Docker volume that holds one of the pod's volumes.
pub(crate) fn volume_mount(node_state: &NodeState, pod: &Pod, volume: &Volume, target: String) -> Mount {
    let source = match volume.persistent() {
        Some(bound) => claims::volume_name(&node_state.engine, &bound.handle),
        None => fit_volume_name(format!("{}_{}", pod_name(node_state, pod), volume.name)),
    };
    Mount {
        typ: Some(MountType::VOLUME),
        source: Some(source),
        target: Some(target),
        volume_options: Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
        ..Default::default()
    }
}

/// Stops whatever is left of the pod's last sandbox, creates the pod's volumes, and starts a new sandbox.
pub(crate) async fn create(node_state: &NodeState, pod: &Pod, pod_spec: &PodSpec, ip: IpAddr) -> anyhow::Result<()> {
    let engine = &node_state.engine;
    let setup = node_state.setup()?;
    stop_sandbox(node_state, &pod.metadata.uid).await?;
    let mut mounts = Vec::new();
    let volumes = Vec::from_iter(pod_spec.mounted_volumes().filter(|volume| volume.host_path.is_none()));
    let name = TERMINATION_MESSAGE_VOLUME.to_owned();
    let messages = Volume { name, empty_dir: Some(EmptyDir::default()), ..Volume::default() };
    for volume in volumes.iter().copied().chain([&messages]) {
        let mount = volume_mount(node_state, pod, volume, format!("{VOLUMES_DIR}/{}", volume.name));
        if let Some(bound) = volume.persistent() {
            if claims::create_volume(engine, bound).await? {
                node_state.renamed_volumes.send_if_modified(|names| names.insert(bound.name.clone()));
            }
        } else {
            let labels = Some(pod_labels(node_state, pod, &[])?);
            let driver_opts = tmpfs_options(volume);
            let request = VolumeCreateRequest { name: mount.source.clone(), labels, driver_opts, ..Default::default() };
            engine.api.create_volume(request).await.map_err(error_message)?;
        }
        mounts.push(mount);
    }
    let mut host = HostConfig {
        mounts: Some(mounts),
        ipc_mode: Some("shareable".to_owned()),
        sysctls: Some(isolation::sysctls(pod_spec)),
        // A shared process namespace needs an init process, or its orphans would stay zombies.
        init: Some(pod_spec.share_process_namespace),
        network_mode: Some(format!("container:{}", node_state.proxy_container_name())),
        ..Default::default()
    };
    if !pod_spec.host_network {
        let dns = dns_config(pod_spec, &pod.metadata.namespace, setup.plan.node.into());
        let aliases = pod_spec.host_aliases.iter();
        let aliases = aliases.flat_map(|alias| alias.hostnames.iter().map(|name| format!("{name}:{}", alias.ip)));
        let option = |NameValue { name, value }| value.map_or(name.clone(), |value| format!("{name}:{value}"));
        host = HostConfig {
            network_mode: Some(engine.prefix()),
            dns: Some(dns.nameservers),
            dns_search: Some(dns.searches),
            dns_options: Some(dns.options.into_iter().map(option).collect()),
            extra_hosts: Some(aliases.collect()),
            ..host
        };
    }
    let labels = pod_labels(node_state, pod, &[(CONTAINER, ""), (IP, &ip.to_string())])?;
    // The sandbox adds the route to Services, and writes files for any user.
    let capabilities = ["NET_ADMIN", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"];
    let mut body = setup.sandbox_image.container(&["pause"], labels, &capabilities, host);
    if !pod_spec.host_network {
        body = ContainerCreateBody {
            hostname: Some(pod_hostname(pod)),
            domainname: pod_domain(pod),
            networking_config: Some(network::networking_config(engine, ip.to_string())),
            ..body
        };
    }
    let id = engine.create_and_start(pod_name(node_state, pod), body).await?;
    for volume in volumes.into_iter().filter(|volume| volume.persistent().is_some()) {
        if let Err(error) = prepare_claim(node_state, &id, pod_spec, volume).await {
            // A sandbox that runs counts as complete, so the next attempt needs a new one.
            engine.remove(&id).await?;
            return Err(error.context(format!("cannot set the permissions of the volume {:?}", volume.name)));
        }
    }
    Ok(())
}

/// Makes a new PersistentVolume writable, and applies the pod's `fsGroup` to what a used one holds.
async fn prepare_claim(
    node_state: &NodeState,
    sandbox: &str,
    pod_spec: &PodSpec,
    volume: &Volume,
) -> anyhow::Result<()> {
    let security = &pod_spec.security_context;
    let group = security.fs_group.filter(|_| !volume.is_read_only()).map(|group| format!("--group={group}"));
    let mut task = vec!["prepare-claim", volume.name.as_str()];
    task.extend(group.as_deref());
    task.extend((security.fs_group_change_policy == "OnRootMismatch").then_some("--on-root-mismatch"));
    exec::run(&node_state.engine, sandbox, node_state.setup()?.sandbox_image.command(&task), &[]).await.map(drop)
}

/// Kills the pod's containers and removes its sandbox. The containers' logs and the volumes stay.
pub(crate) async fn stop_sandbox(node_state: &NodeState, uid: &str) -> anyhow::Result<()> {
    for container in node_state.engine.list_containers(&[(NODE, &node_state.node_name), (UID, uid)]).await? {
        let id = container.id.as_deref().unwrap_or_default();
        if label(&container.labels, CONTAINER).is_empty() {
            node_state.engine.remove(id).await?;
        } else if container.state == Some(bollard::models::ContainerSummaryStateEnum::RUNNING) {
            node_state.engine.signal(id, "SIGKILL").await?;
        }
    }
    Ok(())
}

/// Returns the driver options for a tmpfs, or `None` for an image or an `emptyDir` on disk. Any other volume that the
/// agent fills may hold secrets, so it never reaches a disk.
fn tmpfs_options(volume: &Volume) -> Option<Labels> {
    let size = match &volume.empty_dir {
        _ if volume.image.is_some() => return None,
        Some(folder) if folder.medium != "Memory" => return None,
        folder => folder.as_ref().and_then(|folder| folder.size_limit).filter(|size| !size.is_zero()),
    };
    let options = size.map_or("nodev".to_owned(), |size| format!("nodev,size={}", size.units()));
    let settings = [("type", "tmpfs".to_owned()), ("device", "tmpfs".to_owned()), ("o", options)];
    Some(settings.map(|(key, value)| (key.to_owned(), value)).into())
}

/// Shortens a name that is too long. A name that fits stays as it is, so that the volumes of a running pod are found
/// again after an upgrade.
fn fit_volume_name(mut name: String) -> String {
    if name.len() > MAX_VOLUME_NAME_BYTES {
        let suffix = format!("_{}", short_digest(name.as_bytes()));
        name.replace_range(name.floor_char_boundary(MAX_VOLUME_NAME_BYTES - suffix.len()).., &suffix);
    }
    name
}
