//! Decides which pods the Docker runtime refuses: those with volumes that it lacks, and those that could reach the host
//! without `--allow-privileged`. It does no I/O.

use std::path::Path;

use coracle_agent::runtime::Rejection;

use crate::features::EngineFeatures;
use crate::isolation::{APP_ARMOR_FIELD, SE_LINUX_FIELD, SECCOMP_FIELD, SecurityProfiles};
use crate::pod_spec::{Container, PodSpec, SeLinuxOptions, Volume, VolumeMount};

/// The capabilities that Docker gives every container, so that adding one of them gains nothing.
const DEFAULT_CAPABILITIES: [&str; 14] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "NET_RAW",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
/// The SELinux types that the baseline Pod Security Standard allows.
const CONFINED_TYPES: [&str; 5] = ["", "container_t", "container_init_t", "container_kvm_t", "container_engine_t"];

/// Rejects a pod that the runtime cannot or may not run.
pub(crate) fn check(pod_spec: &PodSpec, features: &EngineFeatures, allow_privileged: bool) -> Result<(), Rejection> {
    let mut volumes = pod_spec.mounted_volumes();
    if let Some((name, problem)) = volumes.find_map(|volume| Some((&volume.name, mount_problem(volume)?))) {
        return Err(Rejection(format!("the Docker runtime cannot mount the volume {name:?}: {problem}")));
    }
    let requested = requested_privileges(pod_spec, features);
    if requested.is_empty() || allow_privileged {
        return Ok(());
    }
    Err(Rejection(format!(
        "the pod asks for {}, which the agent refuses without --allow-privileged",
        requested.join(", ")
    )))
}

/// Returns why the volume cannot be mounted, if it cannot.
fn mount_problem(volume: &Volume) -> Option<&str> {
    match &volume.bound {
        Some(bound) => bound.as_ref().err().map(String::as_str),
        None if volume.sources().is_some() || volume.empty_dir.is_some() || volume.host_path.is_some() => None,
        None if volume.image.is_some() => None,
        None => Some(
            "it has emptyDir, configMap, secret, downwardAPI, projected, hostPath, image, persistentVolumeClaim and \
             ephemeral volumes",
        ),
    }
}

/// Returns a description of everything in the pod that needs `--allow-privileged`.
fn requested_privileges(pod_spec: &PodSpec, features: &EngineFeatures) -> Vec<String> {
    let host_namespaces =
        [(pod_spec.host_network, "hostNetwork"), (pod_spec.host_pid, "hostPID"), (pod_spec.host_ipc, "hostIPC")];
    let mut requested: Vec<_> = host_namespaces
        .into_iter()
        .filter(|(is_requested, _)| *is_requested)
        .map(|(_, name)| name.to_owned())
        .collect();
    let paths = pod_spec.volumes.iter().filter_map(|volume| volume.host_path.as_ref());
    requested.extend(paths.map(|host| format!("the host path {:?}", host.path)));
    for container in pod_spec.all_containers() {
        let Container { name, security_context: security, .. } = container;
        requested.extend(security.privileged.then(|| format!("the privileged container {name:?}")));
        let is_default = |capability: &&String| {
            DEFAULT_CAPABILITIES.contains(&capability.to_ascii_uppercase().trim_start_matches("CAP_"))
        };
        let added = security.capabilities.add.iter().filter(|capability| !is_default(capability));
        requested.extend(added.map(|capability| format!("the capability {capability:?}")));
        let profiles = SecurityProfiles::of(pod_spec, container);
        let is_confined = |options: &SeLinuxOptions| {
            options.user.is_empty() && options.role.is_empty() && CONFINED_TYPES.contains(&&*options.r#type)
        };
        let unconfined = [
            (features.default_seccomp && profiles.is_seccomp_unconfined(), SECCOMP_FIELD),
            (features.app_armor && profiles.app_armor_name() == Some("unconfined"), APP_ARMOR_FIELD),
            (features.se_linux && !profiles.se_linux.is_none_or(is_confined), SE_LINUX_FIELD),
        ];
        let unconfined = unconfined.into_iter().filter(|(is_unconfined, _)| *is_unconfined);
        requested.extend(unconfined.map(|(_, field)| format!("an unconfined {field} for the container {name:?}")));
        let probes = [&container.startup_probe, &container.liveness_probe, &container.readiness_probe];
        let hooks = [&container.lifecycle.post_start, &container.lifecycle.pre_stop];
        let handlers = probes.into_iter().flatten().map(|probe| &probe.handler).chain(hooks.into_iter().flatten());
        let hosts = handlers
            .flat_map(|handler| handler.http_get.iter().chain(&handler.tcp_socket))
            .filter(|endpoint| !endpoint.host.is_empty());
        requested.extend(hosts.map(|endpoint| format!("a probe or hook on the host {:?}", endpoint.host)));
        let exposed =
            container.volume_mounts.iter().filter(|mount| is_sub_path_replaceable(pod_spec, container, mount));
        requested
            .extend(exposed.map(|mount| format!("a subPath of {:?} that another container can replace", mount.name)));
    }
    requested
}

/// Returns whether another container could replace this mount's `subPath` by a symbolic link.
///
/// Docker mounts a sub-path by its name on the host. A container that runs meanwhile, and can write to a folder above
/// the sub-path, could put a link to any path of the host in its place.
fn is_sub_path_replaceable(pod_spec: &PodSpec, container: &Container, mount: &VolumeMount) -> bool {
    let is_writable = |volume: &Volume| volume.empty_dir.is_some() || volume.persistent().is_some();
    let is_writable = pod_spec.volumes.iter().any(|volume| volume.name == mount.name && is_writable(volume));
    let sidecars = pod_spec.init_containers.iter().filter(|other| other.restart_policy == "Always");
    let runs_alone = |other: &Container| other.name == container.name && other.restart_policy != "Always";
    let regular_containers =
        if pod_spec.init_containers.iter().any(runs_alone) { &[][..] } else { &pod_spec.containers };
    let others = sidecars.chain(regular_containers).filter(|other| other.name != container.name);
    let is_above = |other: &VolumeMount| {
        let above = Path::new(".").join(&other.sub_path);
        let below = Path::new(".").join(&mount.sub_path);
        let is_known = other.sub_path_expr.is_empty() && mount.sub_path_expr.is_empty();
        !is_known || below.starts_with(&above) && below != above
    };
    is_writable
        && mount.has_sub_path()
        && others
            .flat_map(|other| &other.volume_mounts)
            .any(|other| other.name == mount.name && !other.read_only && is_above(other))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::parse;

    fn mounting(paths: [&str; 2]) -> Value {
        let containers = paths.map(|path| json!({"name": path, "volumeMounts": [{"name": "v", "subPath": path}]}));
        json!({"containers": containers, "volumes": [{"name": "v", "emptyDir": {}}]})
    }

    #[test]
    fn whatever_reaches_the_host_needs_the_flag() {
        let with_security_context = |security| json!({"initContainers": [{"securityContext": security}]});
        let features =
            EngineFeatures { default_seccomp: true, app_armor: true, se_linux: true, ..EngineFeatures::default() };
        let disguised = json!({"type": "Localhost", "localhostProfile": "unconfined"});
        for (spec, named) in [
            (with_security_context(json!({"seccompProfile": {"type": "Unconfined"}})), Some("seccompProfile")),
            (with_security_context(json!({"appArmorProfile": disguised})), Some("appArmorProfile")),
            (with_security_context(json!({"seLinuxOptions": {"type": "spc_t"}})), Some("seLinuxOptions")),
            (with_security_context(json!({"seLinuxOptions": {"level": "s0:c1"}})), None),
            (json!({"hostPID": true}), Some("hostPID")),
            (json!({"volumes": [{"hostPath": {"path": "/srv"}}]}), Some("/srv")),
            (with_security_context(json!({"privileged": true})), Some("privileged container")),
            (with_security_context(json!({"capabilities": {"add": ["cap_sys_admin"]}})), Some("cap_sys_admin")),
            (with_security_context(json!({"capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}})), None),
            (json!({"containers": [{"livenessProbe": {"httpGet": {"host": "localhost"}}}]}), Some("localhost")),
            (mounting(["", "a"]), Some("subPath")),
            (mounting(["./a", "a/b"]), Some("subPath")),
            (mounting(["a", "ab"]), None),
        ] {
            let pod_spec = parse(spec);
            let rejection = check(&pod_spec, &features, false).err().map(|rejection| rejection.0);
            assert_eq!(
                rejection.as_ref().map(|message| named.is_some_and(|word| message.contains(word))),
                named.map(|_| true)
            );
            assert!(check(&pod_spec, &features, true).is_ok());
        }
    }
}
