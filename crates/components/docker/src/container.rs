//! From a container's spec to a run of it in Docker.

use anyhow::Context;
use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountBindOptions, MountType};
use coracle_objects::pod::Resources;
use coracle_objects::{Pod, pod};

use crate::engine::{CONTAINER, IMAGE, IMAGE_ID, RESTARTS, plain};
use crate::environment::Environment;
use crate::pod_spec::{self, Security};
use crate::pod_worker::Guest;
use coracle_agent::runtime::Refusal;

const CPU_PERIOD_MICROS: i64 = 100_000;
/// The least that Docker accepts.
const LEAST_MEMORY: i64 = 6 << 20;

impl Guest {
    /// Starts the run that comes after `restarts` others, and returns its id.
    pub(crate) async fn launch(&self, pod: &Pod, slim: &pod::Container, restarts: i32) -> anyhow::Result<String> {
        let (shared, spec) = (&self.shared, self.manifest.container(&slim.name)?);
        let image = shared.engine.api.inspect_image(&slim.image).await.map_err(plain)?;
        let digest = image.repo_digests.and_then(|mut digests| digests.pop()).or(image.id.clone()).unwrap_or_default();
        let (of_pod, security) = (&self.manifest.security_context, &spec.security_context);
        let user = user(of_pod, security, &image.config.and_then(|config| config.user).unwrap_or_default())?;

        let environment = self.links().await.with(spec, &self.facts(pod)?, &shared.client).await?;
        let words =
            |words: &[String]| (!words.is_empty()).then(|| words.iter().map(|it| environment.expand(it)).collect());
        let (mut mounts, mut binds) = (Vec::new(), Vec::new());
        for mount in &spec.volume_mounts {
            self.mount(pod, mount, &environment, &mut mounts, &mut binds).await?;
        }
        mounts.extend(self.message_mount(spec, restarts).await?);
        let joined = format!("container:{}", self.sandbox);
        let or_host = |host: bool, otherwise: Option<String>| host.then(|| "host".to_owned()).or(otherwise);
        let host = HostConfig {
            mounts: Some(mounts),
            binds: Some(binds),
            network_mode: Some(self.network()),
            ipc_mode: or_host(self.manifest.host_ipc, Some(joined.clone())),
            pid_mode: or_host(self.manifest.host_pid, self.manifest.share_process_namespace.then_some(joined)),
            privileged: Some(security.privileged),
            readonly_rootfs: Some(security.read_only_root_filesystem),
            cap_add: Some(security.capabilities.add.clone()),
            cap_drop: Some(security.capabilities.drop.clone()),
            group_add: Some(of_pod.fs_group.iter().chain(&of_pod.supplemental_groups).map(u32::to_string).collect()),
            security_opt: Some(shared.security_options(&self.manifest, spec).await?),
            runtime: shared.runtime_handler(&self.manifest).await?,
            log_config: Some(shared.engine.log_config(spec.tty)),
            ..limits(&slim.resources, &pod.spec.resources)
        };
        let count = restarts.to_string();
        let labels = [(CONTAINER, &spec.name), (RESTARTS, &count), (IMAGE, &slim.image), (IMAGE_ID, &digest)];
        let body = ContainerCreateBody {
            image: image.id,
            entrypoint: words(&spec.command),
            cmd: words(&spec.args),
            env: Some(environment.assignments()),
            working_dir: spec.working_dir.clone(),
            user,
            open_stdin: Some(spec.stdin),
            tty: Some(spec.tty),
            labels: Some(shared.pod_labels(pod, &labels.map(|(key, value)| (key, value.as_str())))?),
            host_config: Some(host),
            ..Default::default()
        };
        shared.engine.launch(format!("{}_{}_{restarts}", shared.pod_name(pod), spec.name), body).await
    }

    fn network(&self) -> String {
        let holder = if self.manifest.host_network {
            crate::node_setup::Site::proxy(&self.shared)
        } else {
            self.sandbox.clone()
        };
        format!("container:{holder}")
    }

    async fn links(&self) -> Environment {
        let services = &self.shared.services;
        services.wait_for_sync().await;
        let api_server = services.in_namespace("default").into_iter().filter(|service| service.is_api_server());
        let wanted = self.manifest.enable_service_links != Some(false);
        Environment::linking(
            api_server.chain(services.in_namespace(&self.key.namespace).into_iter().filter(|_| wanted)),
        )
    }

    async fn mount(
        &self,
        pod: &Pod,
        mount: &pod_spec::Mount,
        environment: &Environment,
        mounts: &mut Vec<Mount>,
        binds: &mut Vec<String>,
    ) -> anyhow::Result<()> {
        let volume = self.manifest.volumes.iter().find(|it| it.name == mount.name).context("no such volume")?;
        let read_only = mount.read_only || volume.sources().is_some();
        let target = mount.target();
        let part =
            if mount.sub_path.is_empty() { environment.expand(&mount.sub_path_expr) } else { mount.sub_path.clone() };
        let mut whole = self.shared.volume_mount(pod, &volume.name, target.clone());
        let mut bind_options = MountBindOptions::default();
        let source = if let Some(host) = &volume.host_path {
            let source = if part.is_empty() { host.path.clone() } else { format!("{}/{part}", host.path) };
            // Only the older form of a mount makes a folder that is missing, and it cannot hold a colon.
            let creates = ["", "DirectoryOrCreate"].contains(&host.r#type.as_str());
            if mount.recursive_read_only == "Enabled" {
                // Every Docker that has the first of these has the second.
                bind_options.read_only_force_recursive = Some(true);
                bind_options.create_mountpoint = Some(creates);
            } else if creates && source.starts_with('/') && !format!("{source}{target}").contains(':') {
                binds.push(format!("{source}:{target}:{}", if read_only { "ro" } else { "rw" }));
                return Ok(());
            }
            Some(source)
        } else if part.is_empty() {
            None
        } else {
            let engine = &self.shared.engine;
            let resolved = self.in_sandbox(&["resolve", "--", &volume.name, &part], &[]).await;
            let resolved = resolved.map_err(|error| Refusal(format!("cannot mount {:?}: {error:#}", volume.name)))?;
            let folder = engine.api.inspect_volume(whole.source.as_deref().unwrap_or_default()).await?.mountpoint;
            Some(format!("{folder}/{resolved}"))
        };
        if source.is_some() {
            let bind_options = Some(bind_options);
            whole = Mount { typ: Some(MountType::BIND), source, bind_options, volume_options: None, ..whole };
        }
        mounts.push(Mount { read_only: Some(read_only), ..whole });
        Ok(())
    }
}

/// `None` leaves it to the image.
fn user(pod: &Security, container: &Security, of_image: &str) -> Result<Option<String>, Refusal> {
    let (uid, group) = (container.run_as_user.or(pod.run_as_user), container.run_as_group.or(pod.run_as_group));
    let of_image = of_image.split(':').next().filter(|name| !name.is_empty()).unwrap_or("0");
    let user = uid.map_or(of_image.to_owned(), |uid| uid.to_string());
    if container.run_as_non_root.or(pod.run_as_non_root) == Some(true) {
        match user.parse::<u32>() {
            Ok(0) => return Err(Refusal("the container has runAsNonRoot, and would run as root".to_owned())),
            Err(_) => return Err(Refusal(format!("runAsNonRoot needs a numeric user, and the image has {user:?}"))),
            Ok(_) => {}
        }
    }
    Ok(group.map(|group| format!("{user}:{group}")).or(uid.map(|_| user)))
}

/// A container without a limit of its own has the pod's.
fn limits(own: &Resources, pod: &Resources) -> HostConfig {
    let limit = |name| own.limits.get(name).or(pod.limits.get(name)).filter(|limit| !limit.is_zero());
    let memory = limit("memory").map(|bytes| bytes.units().max(LEAST_MEMORY));
    let requested = own.requests.get("cpu").map_or(0, |cores| cores.millis());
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
            let user = user(&parse(pod), &parse(container), image).map_err(drop);
            assert_eq!(user, expected.map(|user| user.map(str::to_owned)), "{image}");
        }
    }
}
