//! The isolation that a pod asks for: what of it Docker cannot give, and Docker's options for the rest. No I/O.

use std::collections::HashMap;

use crate::features::Features;
use crate::pod_spec::{Container, Manifest, Profile, ProfileType, SeLinux};

pub(crate) const SECCOMP: &str = "securityContext.seccompProfile";
pub(crate) const APP_ARMOR: &str = "securityContext.appArmorProfile";
pub(crate) const SE_LINUX: &str = "securityContext.seLinuxOptions";
const SYSCTLS: &str = "securityContext.sysctls";

/// What a kubelet allows without `--allowed-unsafe-sysctls`.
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
const IPC_SYSCTLS: [&str; 4] = ["kernel.shm*", "kernel.msg*", "kernel.sem", "fs.mqueue.*"];

/// A container's settings, each its own or else its pod's.
pub(crate) struct Profiles<'a> {
    /// `None` for a privileged container too, which Kubernetes always runs without seccomp.
    pub(crate) seccomp: Option<&'a Profile>,
    pub(crate) app_armor: Option<&'a Profile>,
    pub(crate) se_linux: Option<&'a SeLinux>,
}

impl<'a> Profiles<'a> {
    pub(crate) fn of(manifest: &'a Manifest, container: &'a Container) -> Self {
        let pod = &manifest.security_context;
        let own = &container.security_context;
        let se_linux = own.se_linux_options.as_ref().or(pod.se_linux_options.as_ref());
        Self {
            seccomp: own.seccomp_profile.as_ref().or(pod.seccomp_profile.as_ref()).filter(|_| !own.privileged),
            app_armor: own.app_armor_profile.as_ref().or(pod.app_armor_profile.as_ref()),
            se_linux: se_linux.filter(|options| labels(options).next().is_some()),
        }
    }

    /// The name of the file that [`Self::security_options`] needs.
    pub(crate) fn seccomp_file(&self) -> Option<&'a str> {
        self.seccomp.filter(|it| it.r#type == ProfileType::Localhost).map(|it| it.localhost_profile.as_str())
    }

    /// Docker's name for the AppArmor profile, unless it is the default one.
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

    /// Docker's `SecurityOpt`. `seccomp` is what [`Self::seccomp_file`] holds.
    pub(crate) fn security_options(&self, seccomp: Option<&str>) -> Vec<String> {
        let seccomp = seccomp.or(self.is_seccomp_unconfined().then_some("unconfined"));
        let mut options = Vec::from_iter(seccomp.map(|profile| format!("seccomp={profile}")));
        options.extend(self.app_armor_name().map(|name| format!("apparmor={name}")));
        options.extend(self.se_linux.into_iter().flat_map(labels));
        options
    }
}

fn labels(options: &SeLinux) -> impl Iterator<Item = String> {
    let parts =
        [("user", &options.user), ("role", &options.role), ("type", &options.r#type), ("level", &options.level)];
    parts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(part, value)| format!("label={part}:{value}"))
}

/// The pod's sysctls, with dots between the parts of their names. Kubernetes also allows slashes there.
pub(crate) fn sysctls(manifest: &Manifest) -> HashMap<String, String> {
    let dotted = |name: &str| {
        if name.chars().find(|it| matches!(it, '.' | '/')) != Some('/') {
            return name.to_owned();
        }
        Vec::from_iter(name.split('/').map(|part| part.replace('.', "/"))).join(".")
    };
    let sysctls = manifest.security_context.sysctls.iter();
    sysctls.map(|sysctl| (dotted(&sysctl.name), sysctl.value.clone().unwrap_or_default())).collect()
}

/// Each field that cannot be applied, with the reason.
pub(crate) fn unsupported(manifest: &Manifest, features: &Features, allowed_sysctls: &[String]) -> Vec<String> {
    let mut faults = Vec::new();
    let mut refuse_if = |is_unsupported: bool, field: &str, why: &str| {
        faults.extend(is_unsupported.then(|| format!("{field}: {why}")));
    };
    refuse_if(manifest.host_users == Some(false), "hostUsers", "Docker cannot give a pod a user namespace of its own");
    refuse_if(manifest.os.name == "windows", "os.name", "the node runs Linux");

    for name in sysctls(manifest).keys() {
        let matches = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |it| name.starts_with(it));
        let is_allowed = SAFE_SYSCTLS.contains(&name.as_str()) || allowed_sysctls.iter().any(|it| matches(it));
        let is_own = if name.starts_with("net.") {
            !manifest.host_network
        } else {
            IPC_SYSCTLS.into_iter().any(matches) && !manifest.host_ipc
        };
        refuse_if(!is_own, SYSCTLS, &format!("{name:?} is not in a namespace of the pod's own"));
        refuse_if(is_own && !is_allowed, SYSCTLS, &format!("{name:?} is unsafe, and not in --allowed-unsafe-sysctls"));
    }

    let pod = &manifest.security_context;
    for container in manifest.all_containers() {
        let own = &container.security_context;
        let profiles = Profiles::of(manifest, container);
        let seccomp = profiles.seccomp.map(|profile| profile.r#type);
        let lacks_default = seccomp == Some(ProfileType::RuntimeDefault) && !features.default_seccomp;
        refuse_if(lacks_default, SECCOMP, "the Docker engine has no default seccomp profile");
        let lacks_seccomp = seccomp == Some(ProfileType::Localhost) && !features.seccomp;
        refuse_if(lacks_seccomp, SECCOMP, "the Docker engine has no seccomp");
        // Docker accepts these two options on a host that lacks the module, and ignores them.
        let wants_app_armor = profiles.app_armor.is_some_and(|profile| profile.r#type != ProfileType::Unconfined);
        refuse_if(wants_app_armor && !features.app_armor, APP_ARMOR, "AppArmor is not enabled on the Docker host");
        refuse_if(profiles.se_linux.is_some() && !features.se_linux, SE_LINUX, "SELinux is not enabled in Docker");
        refuse_if(own.proc_mount == "Unmasked", "securityContext.procMount", "Unmasked needs a user namespace");
        refuse_if(
            pod.supplemental_groups_policy == "Strict" && own.run_as_group.or(pod.run_as_group).is_none(),
            "securityContext.supplementalGroupsPolicy",
            "Docker leaves out the image's groups only for a container that has runAsGroup",
        );
        // No other kind of volume has mounts below it.
        let is_host_path = |name: &str| manifest.volumes.iter().any(|it| it.name == name && it.host_path.is_some());
        let mut mounts = container.volume_mounts.iter();
        refuse_if(
            !features.recursive_read_only
                && mounts.any(|it| it.recursive_read_only == "Enabled" && is_host_path(&it.name)),
            "volumeMounts.recursiveReadOnly",
            "a hostPath volume needs Docker 25 or later for it",
        );
    }
    faults
}

/// Names the field, if Docker could not start a container because of one. Only the OCI runtime can tell that a profile
/// is not loaded, or that the kernel does not accept a value.
pub(crate) fn with_field(error: anyhow::Error) -> anyhow::Error {
    let text = error.to_string();
    let signs = [
        ("seccomp", SECCOMP),
        ("apparmor", APP_ARMOR),
        ("/proc/self/attr/", SE_LINUX),
        ("/proc/sys/", SYSCTLS),
        ("sysctl ", SYSCTLS),
        ("rro ", "volumeMounts.recursiveReadOnly"),
    ];
    // An error about the container's command quotes it, and it could hold any of the signs.
    match signs.into_iter().find(|(sign, _)| text.contains(sign) && !text.contains("exec: \"")) {
        Some((_, field)) => error.context(format!("cannot apply {field}")),
        None => error,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::parse;

    fn securing(security: Value) -> Value {
        json!({"securityContext": security, "containers": [{}]})
    }

    #[test]
    fn a_field_that_the_engine_cannot_apply_is_named() {
        let able = Features {
            seccomp: true,
            default_seccomp: true,
            app_armor: true,
            se_linux: true,
            recursive_read_only: true,
            ..Features::default()
        };
        let sysctl = |name| securing(json!({"sysctls": [{"name": name}]}));
        let recursive =
            |volume| json!({"volumes": [volume], "containers": [{"volumeMounts": [{"recursiveReadOnly": "Enabled"}]}]});
        let on_node = json!({"hostNetwork": true, "securityContext": {"sysctls": [{"name": "net.ipv4.tcp_rmem"}]}});
        let privileged = json!({"privileged": true, "seccompProfile": {"type": "RuntimeDefault"}});
        // Each pod, the field that an engine with no features names, and whether every engine does.
        for (spec, field, always) in [
            (json!({"hostUsers": false}), "hostUsers", true),
            (json!({"hostUsers": true}), "", false),
            (json!({"os": {"name": "windows"}}), "os.name", true),
            (securing(json!({"seccompProfile": {"type": "RuntimeDefault"}})), SECCOMP, false),
            (securing(json!({"seccompProfile": {"type": "Localhost"}})), SECCOMP, false),
            (json!({"containers": [{"securityContext": privileged}]}), "", false),
            (securing(json!({"appArmorProfile": {"type": "RuntimeDefault"}})), APP_ARMOR, false),
            (securing(json!({"appArmorProfile": {"type": "Unconfined"}})), "", false),
            (securing(json!({"seLinuxOptions": {"level": "s0:c1"}})), SE_LINUX, false),
            (securing(json!({"seLinuxOptions": {}})), "", false),
            (
                json!({"initContainers": [{"securityContext": {"procMount": "Unmasked"}}]}),
                "securityContext.procMount",
                true,
            ),
            (securing(json!({"supplementalGroupsPolicy": "Strict"})), "securityContext.supplementalGroupsPolicy", true),
            (securing(json!({"supplementalGroupsPolicy": "Strict", "runAsGroup": 1})), "", false),
            (sysctl("net/ipv4/tcp_syncookies"), "", false),
            (sysctl("net.core.somaxconn"), "", false),
            (sysctl("kernel.msgmax"), SYSCTLS, true),
            (sysctl("vm.swappiness"), SYSCTLS, true),
            (on_node, SYSCTLS, true),
            (recursive(json!({"hostPath": {}})), "volumeMounts.recursiveReadOnly", false),
            (recursive(json!({"emptyDir": {}})), "", false),
        ] {
            let manifest = parse(spec.clone());
            let named = |features| {
                let faults = unsupported(&manifest, features, &["net.core.*".to_owned(), "vm.*".to_owned()]);
                String::from_iter(faults.iter().filter_map(|fault| fault.split(':').next()))
            };
            let unable = Features::default();
            assert_eq!([named(&unable), named(&able)], [field, if always { field } else { "" }], "{spec}");
        }
    }

    #[test]
    fn a_containers_profile_comes_before_its_pods() {
        let manifest: Manifest = parse(json!({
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
        let options = |index| Profiles::of(&manifest, &manifest.containers[index]).security_options(None).join(" ");
        assert_eq!(options(0), "seccomp=unconfined apparmor=web label=type:container_t label=level:s0:c1");
        assert_eq!(options(1), "");
    }
}
