//! Decides whether a pod can run as it asks to, and loads the RuntimeClass and the seccomp profiles that it names.

use std::path::{Component, Path};

use anyhow::{Context, ensure};
use coracle_agent::runtime::Rejection;
use coracle_api::{ObjectKey, ResourceId};

use crate::isolation::{self, SECCOMP_FIELD, SecurityProfiles};
use crate::node_state::NodeState;
use crate::pod_spec::{Container, PodSpec};
use crate::policy;

const RUNTIME_CLASSES: ResourceId = ResourceId::of("node.k8s.io", "v1", "runtimeclasses");

/// Rejects a pod that cannot be given all the isolation that it asks for. The error names every field that is in the
/// way.
pub(crate) async fn admit(node_state: &NodeState, pod_spec: &PodSpec) -> anyhow::Result<()> {
    let features = &node_state.engine.features;
    policy::check(pod_spec, features, node_state.config.allow_privileged)?;
    let mut problems = isolation::unsupported_fields(pod_spec, features, &node_state.config.allowed_unsafe_sysctls);
    if let Err(error) = runtime_handler(node_state, pod_spec).await {
        problems.push(error.downcast::<Rejection>()?.0);
    }
    for container in pod_spec.all_containers() {
        problems.extend(security_options(node_state, pod_spec, container).await.err().map(|rejection| rejection.0));
    }
    problems.sort();
    problems.dedup();
    ensure!(problems.is_empty(), Rejection(format!("the Docker runtime cannot apply {}", problems.join("; "))));
    Ok(())
}

/// Rejects an ephemeral container that the pod could not have had from the start. The pod's other containers are not
/// affected, and can still restart.
pub(crate) async fn admit_ephemeral(
    node_state: &NodeState,
    pod_spec: &PodSpec,
    container: Container,
) -> anyhow::Result<()> {
    for mount in &container.volume_mounts {
        let name = &mount.name;
        ensure!(
            pod_spec.mounted_volumes().any(|volume| volume.name == *name),
            Rejection(format!("the Docker runtime cannot add the volume {name:?}, which no other container mounts"))
        );
    }
    let mut pod_spec = pod_spec.clone();
    // As a sidecar, it counts as running beside the init containers too.
    pod_spec.init_containers.push(Container { restart_policy: "Always".to_owned(), ..container });
    admit(node_state, &pod_spec).await
}

/// Returns the OCI runtime that the pod's RuntimeClass names, or `None` for the engine's default.
pub(crate) async fn runtime_handler(node_state: &NodeState, pod_spec: &PodSpec) -> anyhow::Result<Option<String>> {
    let name = &pod_spec.runtime_class_name;
    if name.is_empty() {
        return Ok(None);
    }
    let class = match node_state.client.get(&RUNTIME_CLASSES, &ObjectKey::cluster(name)).await {
        Err(error) if error.is_not_found() => {
            return Err(Rejection(format!("runtimeClassName: RuntimeClass {name:?} not found")).into());
        }
        class => class?.value()?,
    };
    let handler = class["handler"].as_str().unwrap_or_default().to_owned();
    let runtimes = &node_state.engine.features.runtimes;
    ensure!(
        runtimes.contains(&handler),
        Rejection(format!(
            "runtimeClassName: the handler {handler:?} is none of Docker's runtimes ({})",
            runtimes.join(", ")
        ))
    );
    Ok(Some(handler))
}

/// Returns Docker's `SecurityOpt` for the container.
pub(crate) async fn security_options(
    node_state: &NodeState,
    pod_spec: &PodSpec,
    container: &Container,
) -> Result<Vec<String>, Rejection> {
    let profiles = SecurityProfiles::of(pod_spec, container);
    let mut seccomp = None;
    if let Some(name) = profiles.seccomp_file() {
        let root = &node_state.config.seccomp_profile_root;
        let reject =
            |error| Rejection(format!("{SECCOMP_FIELD}: cannot load {name:?} from {}: {error:#}", root.display()));
        seccomp = Some(read_seccomp_profile(root, Path::new(name)).await.map_err(reject)?);
    }
    let mut options = profiles.security_options(seccomp.as_deref());
    if container.security_context.allow_privilege_escalation == Some(false) {
        options.push("no-new-privileges".to_owned());
    }
    Ok(options)
}

async fn read_seccomp_profile(root: &Path, name: &Path) -> anyhow::Result<String> {
    let is_inside_root = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_inside_root, "the path must be relative, and without \"..\"");
    let text = tokio::fs::read(root.join(name)).await?;
    let profile: serde_json::Value = serde_json::from_slice(&text).context("it is not JSON")?;
    // Docker would run the container without any filter if its profile were empty.
    ensure!(profile["defaultAction"].as_str().is_some_and(|action| !action.is_empty()), "it has no defaultAction");
    Ok(profile.to_string())
}
