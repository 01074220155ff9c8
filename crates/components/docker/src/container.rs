//! Translates a container's spec into Docker's options, and starts an instance of it.

use anyhow::Context;
use bollard::models::{ContainerCreateBody, ContainerSummaryStateEnum, HostConfig, Mount, MountBindOptions, MountType};
use coracle_agent::runtime::Rejection;
use coracle_objects::pod::Resources;
use coracle_objects::{Pod, pod};

use crate::engine::error_message;
use crate::environment::Environment;
use crate::labels::{CONTAINER, IMAGE, IMAGE_ID, RESTARTS, UID};
use crate::pod_sandbox::PodSandbox;
use crate::pod_spec::{self, SecurityContext};
use crate::shared_sub_path::{self, ClaimMount};
use crate::{admission, logs, sandbox_container, termination_message};

const CPU_PERIOD_MICROS: i64 = 100_000;
/// The smallest memory limit that Docker accepts.
const MIN_MEMORY_BYTES: i64 = 6 << 20;

/// Starts the instance that comes after `restart_count` others, and returns its Docker ID.
pub(crate) async fn start(
    sandbox: &PodSandbox,
    pod: &Pod,
    container: &pod::Container,
    restart_count: i32,
) -> anyhow::Result<String> {
    let node_state = &sandbox.node_state;
    let spec = &sandbox.container(&container.name)?;
    let image = node_state.engine.api.inspect_image(&container.image).await.map_err(error_message)?;
    let digest = image.repo_digests.and_then(|mut digests| digests.pop()).or(image.id.clone()).unwrap_or_default();
    let pod_security = &sandbox.pod_spec.security_context;
    let security = &spec.security_context;
    let user = run_as_user(pod_security, security, &image.config.and_then(|config| config.user).unwrap_or_default())?;

    let environment = Environment::for_pod(sandbox, &node_state.services)
        .await
        .with_container_variables(spec, &sandbox.downward_api(pod), sandbox)
        .await?;
    let expand_all =
        |words: &[String]| (!words.is_empty()).then(|| words.iter().map(|word| environment.expand(word)).collect());
    let mut mounts = Vec::new();
    let mut binds = Vec::new();
    let mut claim_mounts = Vec::new();
    for mount in &spec.volume_mounts {
        claim_mounts.extend(add_mount(sandbox, pod, mount, &environment, &mut mounts, &mut binds).await?);
    }
    mounts.extend(termination_message::create_file(sandbox, spec, restart_count).await?);
    let sandbox_namespace = format!("container:{}", sandbox.container_id);
    let or_host = |host: bool, otherwise: Option<String>| host.then(|| "host".to_owned()).or(otherwise);
    let pid_namespace = match spec.target_container_name.as_str() {
        _ if sandbox.pod_spec.share_process_namespace => Some(sandbox_namespace.clone()),
        "" => None,
        target => Some(format!("container:{}", running_id(sandbox, target).await?)),
    };
    let host = HostConfig {
        mounts: Some(mounts),
        binds: Some(binds),
        network_mode: Some(network_mode(sandbox)),
        ipc_mode: or_host(sandbox.pod_spec.host_ipc, Some(sandbox_namespace)),
        pid_mode: or_host(sandbox.pod_spec.host_pid, pid_namespace),
        privileged: Some(security.privileged),
        readonly_rootfs: Some(security.read_only_root_filesystem),
        cap_add: Some(security.capabilities.add.clone()),
        cap_drop: Some(security.capabilities.drop.clone()),
        group_add: Some(
            pod_security.fs_group.iter().chain(&pod_security.supplemental_groups).map(u32::to_string).collect(),
        ),
        security_opt: Some(admission::security_options(node_state, &sandbox.pod_spec, spec).await?),
        runtime: admission::runtime_handler(node_state, &sandbox.pod_spec).await?,
        log_config: Some(logs::log_config(&node_state.engine.features, spec.tty)),
        ..resource_limits(&container.resources, &pod.spec.resources)
    };
    let count = restart_count.to_string();
    let labels = [(CONTAINER, &spec.name), (RESTARTS, &count), (IMAGE, &container.image), (IMAGE_ID, &digest)];
    let labels = labels.map(|(key, value)| (key, value.as_str()));
    let body = ContainerCreateBody {
        image: image.id,
        entrypoint: expand_all(&spec.command),
        cmd: expand_all(&spec.args),
        env: Some(environment.assignments()),
        working_dir: spec.working_dir.clone(),
        user,
        open_stdin: Some(spec.stdin),
        stdin_once: Some(spec.stdin_once),
        tty: Some(spec.tty),
        labels: Some(sandbox_container::pod_labels(node_state, pod, &labels)?),
        host_config: Some(host),
        ..Default::default()
    };
    let name = format!("{}_{}_{restart_count}", sandbox_container::pod_name(node_state, pod), spec.name);
    let id = node_state.engine.create(name, body).await?;
    if let Err(error) = shared_sub_path::check(sandbox, &id, &claim_mounts).await {
        node_state.engine.remove(&id).await?;
        return Err(error);
    }
    node_state.engine.start(&id).await?;
    Ok(id)
}

/// Returns the Docker ID of the running container whose processes an ephemeral container is to see.
async fn running_id(sandbox: &PodSandbox, name: &str) -> anyhow::Result<String> {
    let instances = sandbox.node_state.engine.list_containers(&[(UID, &sandbox.uid), (CONTAINER, name)]).await?;
    let running = instances.into_iter().find(|instance| instance.state == Some(ContainerSummaryStateEnum::RUNNING));
    running.and_then(|instance| instance.id).with_context(|| format!("the target container {name:?} is not running"))
}

/// Returns the network namespace to join. A pod with `hostNetwork` shares that of the node's proxy container.
fn network_mode(sandbox: &PodSandbox) -> String {
    let owner = if sandbox.pod_spec.host_network {
        sandbox.node_state.proxy_container_name()
    } else {
        sandbox.container_id.clone()
    };
    format!("container:{owner}")
}

/// Adds one of the container's `volumeMounts` to `mounts` or to `binds`, which are Docker's newer and older form. If
/// it mounts a simulated PersistentVolume, it is also returned.
async fn add_mount(
    sandbox: &PodSandbox,
    pod: &Pod,
    mount: &pod_spec::VolumeMount,
    environment: &Environment,
    mounts: &mut Vec<Mount>,
    binds: &mut Vec<String>,
) -> anyhow::Result<Option<ClaimMount>> {
    let volume = sandbox.pod_spec.volumes.iter().find(|volume| volume.name == mount.name).context("no such volume")?;
    let read_only = mount.read_only || volume.is_read_only();
    let target = mount.target();
    let sub_path = environment.sub_path(mount);
    let mut docker_mount = sandbox_container::volume_mount(&sandbox.node_state, pod, volume, target.clone());
    let mut bind_options = MountBindOptions::default();
    let mut claim_mount = None;
    let source = if let Some(host) = &volume.host_path {
        let source = if sub_path.is_empty() { host.path.clone() } else { format!("{}/{sub_path}", host.path) };
        // Only a bind in the older form creates a missing folder, and that form cannot hold a colon.
        let creates_folder = ["", "DirectoryOrCreate"].contains(&host.r#type.as_str());
        if mount.recursive_read_only == "Enabled" {
            // Every Docker version that has the first of these options also has the second.
            bind_options.read_only_force_recursive = Some(true);
            bind_options.create_mountpoint = Some(creates_folder);
        } else if creates_folder && source.starts_with('/') && !format!("{source}{target}").contains(':') {
            binds.push(format!("{source}:{target}:{}", if read_only { "ro" } else { "rw" }));
            return Ok(None);
        }
        Some(source)
    } else if sub_path.is_empty() && volume.persistent().is_none() {
        None
    } else {
        let mut resolved = None;
        if !sub_path.is_empty() {
            let task = if volume.image.is_some() { "resolve-existing" } else { "resolve" };
            let path = sandbox.run_task(&[task, "--", &volume.name, &sub_path], &[]).await;
            resolved = Some(path.map_err(|error| Rejection(format!("cannot mount {:?}: {error:#}", volume.name)))?);
        }
        let docker_volume = docker_mount.source.clone().unwrap_or_default();
        let folder = sandbox.node_state.engine.api.inspect_volume(&docker_volume).await?.mountpoint;
        let source = resolved.as_ref().map(|resolved| format!("{folder}/{resolved}"));
        claim_mount = volume.persistent().map(|_| ClaimMount {
            volume: volume.name.clone(),
            docker_volume,
            folder: folder.into(),
            sub_path: resolved,
            read_only,
        });
        source
    };
    if source.is_some() {
        let bind_options = Some(bind_options);
        docker_mount = Mount { typ: Some(MountType::BIND), source, bind_options, volume_options: None, ..docker_mount };
    }
    mounts.push(Mount { read_only: Some(read_only), ..docker_mount });
    Ok(claim_mount)
}

/// Returns Docker's `User`, or `None` to leave it to the image. It enforces `runAsNonRoot`.
fn run_as_user(
    pod: &SecurityContext,
    container: &SecurityContext,
    image_user: &str,
) -> Result<Option<String>, Rejection> {
    let uid = container.run_as_user.or(pod.run_as_user);
    let group = container.run_as_group.or(pod.run_as_group);
    let image_user = image_user.split(':').next().filter(|name| !name.is_empty()).unwrap_or("0");
    let user = uid.map_or(image_user.to_owned(), |uid| uid.to_string());
    if container.run_as_non_root.or(pod.run_as_non_root) == Some(true) {
        match user.parse::<u32>() {
            Ok(0) => return Err(Rejection("the container has runAsNonRoot, and would run as root".to_owned())),
            Err(_) => return Err(Rejection(format!("runAsNonRoot needs a numeric user, and the image has {user:?}"))),
            Ok(_) => {}
        }
    }
    Ok(group.map(|group| format!("{user}:{group}")).or(uid.map(|_| user)))
}

/// Converts resources as the kubelet does. A container without a limit of its own gets the pod's.
pub(crate) fn resource_limits(container: &Resources, pod: &Resources) -> HostConfig {
    let limit = |name| container.limits.get(name).or(pod.limits.get(name)).filter(|limit| !limit.is_zero());
    let memory = limit("memory").map(|bytes| bytes.units().max(MIN_MEMORY_BYTES));
    let requested = container.requests.get("cpu").map_or(0, |cores| cores.millis());
    HostConfig {
        memory,
        memory_swap: memory,
        cpu_period: limit("cpu").map(|_| CPU_PERIOD_MICROS),
        cpu_quota: limit("cpu").map(|cores| cores.millis().saturating_mul(CPU_PERIOD_MICROS / 1000).max(1000)),
        cpu_shares: Some((requested.saturating_mul(1024) / 1000).clamp(2, 262_144)),
        ..Default::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    #[test]
    fn a_containers_user_comes_before_its_pods_and_its_images() {
        let non_root = || json!({"runAsNonRoot": true});
        for (pod, container, image, expected) in [
            (json!({}), json!({}), "web", Ok(None)),
            (json!({"runAsUser": 1, "runAsGroup": 2}), json!({"runAsUser": 3}), "web", Ok(Some("3:2"))),
            (json!({"runAsGroup": 2}), json!({}), "web:staff", Ok(Some("web:2"))),
            (non_root(), json!({}), "65532:65532", Ok(None)),
            (non_root(), json!({}), "", Err(())),
            (non_root(), json!({}), "web", Err(())),
            (non_root(), json!({"runAsUser": 0}), "5", Err(())),
        ] {
            let user = run_as_user(&parse(pod), &parse(container), image).map_err(drop);
            assert_eq!(user, expected.map(|user| user.map(str::to_owned)), "{image}");
        }
    }
}
