//! The pods that the Docker runtime will not run. No I/O.

use std::path::Path;

use crate::features::Features;
use crate::isolation::{APP_ARMOR, Profiles, SE_LINUX, SECCOMP};
use crate::pod_spec::{Container, Manifest, Mount, SeLinux};
use coracle_agent::runtime::Refusal;

/// What Docker gives every container, so that adding one of them gains nothing.
const USUAL_CAPABILITIES: [&str; 14] = [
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

pub(crate) fn check(manifest: &Manifest, features: &Features, allow_privileged: bool) -> Result<(), Refusal> {
    let mut volumes = manifest.mounted_volumes();
    if let Some(volume) = volumes.find(|it| it.sources().is_none() && it.empty_dir.is_none() && it.host_path.is_none())
    {
        return Err(Refusal(format!(
            "the Docker runtime cannot mount the volume {:?}: it has emptyDir, configMap, secret, downwardAPI, \
             projected and hostPath volumes",
            volume.name
        )));
    }
    let wanted = privileges(manifest, features);
    if wanted.is_empty() || allow_privileged {
        return Ok(());
    }
    Err(Refusal(format!("the pod asks for {}, which the agent refuses without --allow-privileged", wanted.join(", "))))
}

fn privileges(manifest: &Manifest, features: &Features) -> Vec<String> {
    let shared =
        [(manifest.host_network, "hostNetwork"), (manifest.host_pid, "hostPID"), (manifest.host_ipc, "hostIPC")];
    let mut wanted: Vec<_> = shared.into_iter().filter(|(asked, _)| *asked).map(|(_, name)| name.to_owned()).collect();
    let paths = manifest.volumes.iter().filter_map(|volume| volume.host_path.as_ref());
    wanted.extend(paths.map(|host| format!("the host path {:?}", host.path)));
    for container in manifest.all_containers() {
        let Container { name, security_context: security, .. } = container;
        wanted.extend(security.privileged.then(|| format!("the privileged container {name:?}")));
        let is_usual = |it: &&String| USUAL_CAPABILITIES.contains(&it.to_ascii_uppercase().trim_start_matches("CAP_"));
        let added = security.capabilities.add.iter().filter(|it| !is_usual(it));
        wanted.extend(added.map(|capability| format!("the capability {capability:?}")));
        let profiles = Profiles::of(manifest, container);
        let is_confined =
            |it: &SeLinux| it.user.is_empty() && it.role.is_empty() && CONFINED_TYPES.contains(&&*it.r#type);
        let lifted = [
            (features.default_seccomp && profiles.is_seccomp_unconfined(), SECCOMP),
            (features.app_armor && profiles.app_armor_name() == Some("unconfined"), APP_ARMOR),
            (features.se_linux && !profiles.se_linux.is_none_or(is_confined), SE_LINUX),
        ];
        let lifted = lifted.into_iter().filter(|(is_lifted, _)| *is_lifted);
        wanted.extend(lifted.map(|(_, field)| format!("an unconfined {field} for the container {name:?}")));
        let probes = [&container.startup_probe, &container.liveness_probe, &container.readiness_probe];
        let hooks = [&container.lifecycle.post_start, &container.lifecycle.pre_stop];
        let actions = probes.into_iter().flatten().map(|probe| &probe.action).chain(hooks.into_iter().flatten());
        let hosts = actions.flat_map(|it| it.http_get.iter().chain(&it.tcp_socket)).filter(|it| !it.host.is_empty());
        wanted.extend(hosts.map(|endpoint| format!("a probe or hook on the host {:?}", endpoint.host)));
        let exposed = container.volume_mounts.iter().filter(|mount| can_be_swapped(manifest, container, mount));
        wanted.extend(exposed.map(|mount| format!("a subPath of {:?} that another container can replace", mount.name)));
    }
    wanted
}

/// Docker mounts a sub-path by its name on the host. A container that runs meanwhile, and can write to a folder above
/// it, could put a link to any host path in its place.
fn can_be_swapped(manifest: &Manifest, container: &Container, mount: &Mount) -> bool {
    let is_writable = manifest.volumes.iter().any(|it| it.name == mount.name && it.empty_dir.is_some());
    let sidecars = manifest.init_containers.iter().filter(|it| it.restart_policy == "Always");
    let runs_alone = |it: &Container| it.name == container.name && it.restart_policy != "Always";
    let mains = if manifest.init_containers.iter().any(runs_alone) { &[][..] } else { &manifest.containers };
    let others = sidecars.chain(mains).filter(|other| other.name != container.name);
    let is_above = |other: &Mount| {
        let (above, below) = (Path::new(".").join(&other.sub_path), Path::new(".").join(&mount.sub_path));
        let is_known = other.sub_path_expr.is_empty() && mount.sub_path_expr.is_empty();
        !is_known || below.starts_with(&above) && below != above
    };
    is_writable
        && mount.has_sub_path()
        && others.flat_map(|it| &it.volume_mounts).any(|it| it.name == mount.name && !it.read_only && is_above(it))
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
        let securing = |security| json!({"initContainers": [{"securityContext": security}]});
        let features = Features { default_seccomp: true, app_armor: true, se_linux: true, ..Features::default() };
        let disguised = json!({"type": "Localhost", "localhostProfile": "unconfined"});
        for (spec, named) in [
            (securing(json!({"seccompProfile": {"type": "Unconfined"}})), Some("seccompProfile")),
            (securing(json!({"appArmorProfile": disguised})), Some("appArmorProfile")),
            (securing(json!({"seLinuxOptions": {"type": "spc_t"}})), Some("seLinuxOptions")),
            (securing(json!({"seLinuxOptions": {"level": "s0:c1"}})), None),
            (json!({"hostPID": true}), Some("hostPID")),
            (json!({"volumes": [{"hostPath": {"path": "/srv"}}]}), Some("/srv")),
            (securing(json!({"privileged": true})), Some("privileged container")),
            (securing(json!({"capabilities": {"add": ["cap_sys_admin"]}})), Some("cap_sys_admin")),
            (securing(json!({"capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}})), None),
            (json!({"containers": [{"livenessProbe": {"httpGet": {"host": "localhost"}}}]}), Some("localhost")),
            (mounting(["", "a"]), Some("subPath")),
            (mounting(["./a", "a/b"]), Some("subPath")),
            (mounting(["a", "ab"]), None),
        ] {
            let manifest = parse(spec);
            let refusal = check(&manifest, &features, false).err().map(|refusal| refusal.0);
            assert_eq!(refusal.as_ref().map(|it| named.is_some_and(|word| it.contains(word))), named.map(|_| true));
            assert!(check(&manifest, &features, true).is_ok());
        }
    }
}
