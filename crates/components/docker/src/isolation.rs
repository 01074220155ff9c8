//! Translates the isolation that a pod asks for into Docker's options, and finds what Docker cannot give. It does no
//! I/O.

use std::collections::HashMap;

use crate::features::EngineFeatures;
use crate::pod_spec::{Container, PodSpec, ProfileType, SeLinuxOptions, SecurityProfile};

pub(crate) const SECCOMP_FIELD: &str = "securityContext.seccompProfile";
pub(crate) const APP_ARMOR_FIELD: &str = "securityContext.appArmorProfile";
pub(crate) const SE_LINUX_FIELD: &str = "securityContext.seLinuxOptions";
const SYSCTLS_FIELD: &str = "securityContext.sysctls";

/// The sysctls that the kubelet allows without `--allowed-unsafe-sysctls`.
const SAFE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
/// The sysctls that belong to an IPC namespace.
const IPC_SYSCTLS: [&str; 4] = ["kernel.shm*", "kernel.msg*", "kernel.sem", "fs.mqueue.*"];

/// The security profiles that apply to a container. Each is the container's own or else the pod's.
pub(crate) struct SecurityProfiles<'a> {
    /// This is also `None` for a privileged container, which Kubernetes always runs without seccomp.
    pub(crate) seccomp: Option<&'a SecurityProfile>,
    pub(crate) app_armor: Option<&'a SecurityProfile>,
    pub(crate) se_linux: Option<&'a SeLinuxOptions>,
}

impl<'a> SecurityProfiles<'a> {
    pub(crate) fn of(pod_spec: &'a PodSpec, container: &'a Container) -> Self {
        let pod = &pod_spec.security_context;
        let container_security = &container.security_context;
        let se_linux = container_security.se_linux_options.as_ref().or(pod.se_linux_options.as_ref());
        Self {
            seccomp: container_security
                .seccomp_profile
                .as_ref()
                .or(pod.seccomp_profile.as_ref())
                .filter(|_| !container_security.privileged),
            app_armor: container_security.app_armor_profile.as_ref().or(pod.app_armor_profile.as_ref()),
            se_linux: se_linux.filter(|options| se_linux_labels(options).next().is_some()),
        }
    }

    /// Returns the name of the profile's file, whose contents [`Self::security_options`] needs.
    pub(crate) fn seccomp_file(&self) -> Option<&'a str> {
        self.seccomp
            .filter(|profile| profile.r#type == ProfileType::Localhost)
            .map(|profile| profile.localhost_profile.as_str())
    }

    /// Returns Docker's name for the AppArmor profile, unless it is the default one.
    pub(crate) fn app_armor_name(&self) -> Option<&'a str> {
        self.app_armor.and_then(|profile| match profile.r#type {
            ProfileType::RuntimeDefault => None,
            ProfileType::Unconfined => Some("unconfined"),
            ProfileType::Localhost => Some(&profile.localhost_profile),
        })
    }

    pub(crate) fn is_seccomp_unconfined(&self) -> bool {
        self.seccomp.is_some_and(|profile| profile.r#type == ProfileType::Unconfined)
    }

    /// Returns Docker's `SecurityOpt`. `seccomp` is the contents of [`Self::seccomp_file`].
    pub(crate) fn security_options(&self, seccomp: Option<&str>) -> Vec<String> {
        let seccomp = seccomp.or(self.is_seccomp_unconfined().then_some("unconfined"));
        let mut options = Vec::from_iter(seccomp.map(|profile| format!("seccomp={profile}")));
        options.extend(self.app_armor_name().map(|name| format!("apparmor={name}")));
        options.extend(self.se_linux.into_iter().flat_map(se_linux_labels));
        options
    }
}

fn se_linux_labels(options: &SeLinuxOptions) -> impl Iterator<Item = String> {
    let parts =
        [("user", &options.user), ("role", &options.role), ("type", &options.r#type), ("level", &options.level)];
    parts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(part, value)| format!("label={part}:{value}"))
}

/// Returns the pod's sysctls with dots between the parts of their names, as Docker needs. Kubernetes also allows
/// slashes there.
pub(crate) fn sysctls(pod_spec: &PodSpec) -> HashMap<String, String> {
    let dotted = |name: &str| {
        if name.chars().find(|character| matches!(character, '.' | '/')) != Some('/') {
            return name.to_owned();
        }
        Vec::from_iter(name.split('/').map(|part| part.replace('.', "/"))).join(".")
    };
    let sysctls = pod_spec.security_context.sysctls.iter();
    sysctls.map(|sysctl| (dotted(&sysctl.name), sysctl.value.clone().unwrap_or_default())).collect()
}

/// Returns each field that cannot be applied, with the reason.
pub(crate) fn unsupported_fields(
    pod_spec: &PodSpec,
    features: &EngineFeatures,
    allowed_sysctls: &[String],
) -> Vec<String> {
    let mut problems = Vec::new();
    let mut reject_if = |is_unsupported: bool, field: &str, reason: &str| {
        problems.extend(is_unsupported.then(|| format!("{field}: {reason}")));
    };
    reject_if(pod_spec.host_users == Some(false), "hostUsers", "Docker cannot give a pod a user namespace of its own");
    reject_if(pod_spec.os.name == "windows", "os.name", "the node runs Linux");

    for name in sysctls(pod_spec).keys() {
        let matches =
            |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix));
        let is_allowed =
            SAFE_SYSCTLS.contains(&name.as_str()) || allowed_sysctls.iter().any(|pattern| matches(pattern));
        let is_namespaced = if name.starts_with("net.") {
            !pod_spec.host_network
        } else {
            IPC_SYSCTLS.into_iter().any(matches) && !pod_spec.host_ipc
        };
        reject_if(!is_namespaced, SYSCTLS_FIELD, &format!("{name:?} is not in a namespace of the pod's own"));
        reject_if(
            is_namespaced && !is_allowed,
            SYSCTLS_FIELD,
            &format!("{name:?} is unsafe, and not in --allowed-unsafe-sysctls"),
        );
    }

    let pod = &pod_spec.security_context;
    for container in pod_spec.all_containers() {
        let container_security = &container.security_context;
        let profiles = SecurityProfiles::of(pod_spec, container);
        let seccomp = profiles.seccomp.map(|profile| profile.r#type);
        let lacks_default = seccomp == Some(ProfileType::RuntimeDefault) && !features.default_seccomp;
        reject_if(lacks_default, SECCOMP_FIELD, "the Docker engine has no default seccomp profile");
        let lacks_seccomp = seccomp == Some(ProfileType::Localhost) && !features.seccomp;
        reject_if(lacks_seccomp, SECCOMP_FIELD, "the Docker engine has no seccomp");
        // Docker accepts these two options on a host that lacks the module, and ignores them.
        let wants_app_armor = profiles.app_armor.is_some_and(|profile| profile.r#type != ProfileType::Unconfined);
        reject_if(
            wants_app_armor && !features.app_armor,
            APP_ARMOR_FIELD,
            "AppArmor is not enabled on the Docker host",
        );
        reject_if(
            profiles.se_linux.is_some() && !features.se_linux,
            SE_LINUX_FIELD,
            "SELinux is not enabled in Docker",
        );
        reject_if(
            container_security.proc_mount == "Unmasked",
            "securityContext.procMount",
            "Unmasked needs a user namespace",
        );
        reject_if(
            pod.supplemental_groups_policy == "Strict"
                && container_security.run_as_group.or(pod.run_as_group).is_none(),
            "securityContext.supplementalGroupsPolicy",
            "Docker leaves out the image's groups only for a container that has runAsGroup",
        );
        // Only a hostPath volume can have other mounts below it.
        let is_host_path =
            |name: &str| pod_spec.volumes.iter().any(|volume| volume.name == name && volume.host_path.is_some());
        let mut mounts = container.volume_mounts.iter();
        reject_if(
            !features.recursive_read_only
                && mounts.any(|mount| mount.recursive_read_only == "Enabled" && is_host_path(&mount.name)),
            "volumeMounts.recursiveReadOnly",
            "a hostPath volume needs Docker 25 or later for it",
        );
    }
    problems
}

/// Adds the pod's field to an error from starting a container, if a field caused it. Only the OCI runtime can tell that
/// a profile is not loaded, or that the kernel does not accept a value.
pub(crate) fn name_failed_field(error: anyhow::Error) -> anyhow::Error {
    let text = error.to_string();
    let keywords = [
        ("seccomp", SECCOMP_FIELD),
        ("apparmor", APP_ARMOR_FIELD),
        ("/proc/self/attr/", SE_LINUX_FIELD),
        ("/proc/sys/", SYSCTLS_FIELD),
        ("sysctl ", SYSCTLS_FIELD),
        ("rro ", "volumeMounts.recursiveReadOnly"),
    ];
    // An error about the container's command quotes that command, which could contain any of the keywords.
    match keywords.into_iter().find(|(keyword, _)| text.contains(keyword) && !text.contains("exec: \"")) {
        Some((_, field)) => error.context(format!("cannot apply {field}")),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::parse;

    fn with_security_context(security: Value) -> Value {
        json!({"securityContext": security, "containers": [{}]})
    }

    #[test]
    fn a_field_that_the_engine_cannot_apply_is_named() {
        let capable = EngineFeatures {
            seccomp: true,
            default_seccomp: true,
            app_armor: true,
            se_linux: true,
            recursive_read_only: true,
            ..EngineFeatures::default()
        };
        let sysctl = |name| with_security_context(json!({"sysctls": [{"name": name}]}));
        let recursive =
            |volume| json!({"volumes": [volume], "containers": [{"volumeMounts": [{"recursiveReadOnly": "Enabled"}]}]});
        let on_node = json!({"hostNetwork": true, "securityContext": {"sysctls": [{"name": "net.ipv4.tcp_rmem"}]}});
        let privileged = json!({"privileged": true, "seccompProfile": {"type": "RuntimeDefault"}});
        // Each case has a pod, the field that an engine without features rejects, and whether every engine rejects it.
        for (spec, field, always) in [
            (json!({"hostUsers": false}), "hostUsers", true),
            (json!({"hostUsers": true}), "", false),
            (json!({"os": {"name": "windows"}}), "os.name", true),
            (with_security_context(json!({"seccompProfile": {"type": "RuntimeDefault"}})), SECCOMP_FIELD, false),
            (with_security_context(json!({"seccompProfile": {"type": "Localhost"}})), SECCOMP_FIELD, false),
            (json!({"containers": [{"securityContext": privileged}]}), "", false),
            (with_security_context(json!({"appArmorProfile": {"type": "RuntimeDefault"}})), APP_ARMOR_FIELD, false),
            (with_security_context(json!({"appArmorProfile": {"type": "Unconfined"}})), "", false),
            (with_security_context(json!({"seLinuxOptions": {"level": "s0:c1"}})), SE_LINUX_FIELD, false),
            (with_security_context(json!({"seLinuxOptions": {}})), "", false),
            (
                json!({"initContainers": [{"securityContext": {"procMount": "Unmasked"}}]}),
                "securityContext.procMount",
                true,
            ),
            (
                with_security_context(json!({"supplementalGroupsPolicy": "Strict"})),
                "securityContext.supplementalGroupsPolicy",
                true,
            ),
            (with_security_context(json!({"supplementalGroupsPolicy": "Strict", "runAsGroup": 1})), "", false),
            (sysctl("net/ipv4/tcp_syncookies"), "", false),
            (sysctl("net.core.somaxconn"), "", false),
            (sysctl("kernel.msgmax"), SYSCTLS_FIELD, true),
            (sysctl("vm.swappiness"), SYSCTLS_FIELD, true),
            (on_node, SYSCTLS_FIELD, true),
            (recursive(json!({"hostPath": {}})), "volumeMounts.recursiveReadOnly", false),
            (recursive(json!({"emptyDir": {}})), "", false),
        ] {
            let pod_spec = parse(spec.clone());
            let named = |features| {
                let problems = unsupported_fields(&pod_spec, features, &["net.core.*".to_owned(), "vm.*".to_owned()]);
                String::from_iter(problems.iter().filter_map(|problem| problem.split(':').next()))
            };
            let incapable = EngineFeatures::default();
            assert_eq!([named(&incapable), named(&capable)], [field, if always { field } else { "" }], "{spec}");
        }
    }

    #[test]
    fn a_containers_profile_comes_before_its_pods() {
        let pod_spec: PodSpec = parse(json!({
            "securityContext": {
                "seccompProfile": {"type": "Unconfined"},
                "appArmorProfile": {"type": "Localhost", "localhostProfile": "web"},
                "seLinuxOptions": {"type": "container_t", "level": "s0:c1"},
            },
            "containers": [{}, {"securityContext": {
                "seccompProfile": {"type": "RuntimeDefault"},
                "appArmorProfile": {"type": "RuntimeDefault"},
                "seLinuxOptions": {},
            }}],
        }));
        let options =
            |index| SecurityProfiles::of(&pod_spec, &pod_spec.containers[index]).security_options(None).join(" ");
        assert_eq!(options(0), "seccomp=unconfined apparmor=web label=type:container_t label=level:s0:c1");
        assert_eq!(options(1), "");
    }
}
