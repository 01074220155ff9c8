//! The checks of the baseline and restricted Pod Security Standards, for a pod or a pod template.

use std::fmt;
use std::ops::RangeInclusive;

use Predicate::{Containers, Contexts, Pod, Unset, VersionedContexts, Volumes};
use coracle_api::{Gate, Profile};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use super::Level;

const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID \
                            SETPCAP SETUID SYS_CHROOT";
/// The allowed values, each with the minor version of Kubernetes from which it is allowed.
const SELINUX_TYPES: [(u32, &str); 2] =
    [(0, "container_t container_init_t container_kvm_t"), (31, "container_engine_t")];
const SYSCTLS: [(u32, &str); 6] = [
    (0, "kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.ip_unprivileged_port_start"),
    (0, "net.ipv4.ping_group_range net.ipv4.tcp_syncookies"),
    (27, "net.ipv4.ip_local_reserved_ports"),
    (29, "net.ipv4.tcp_fin_timeout net.ipv4.tcp_keepalive_intvl"),
    (29, "net.ipv4.tcp_keepalive_probes net.ipv4.tcp_keepalive_time"),
    (32, "net.ipv4.tcp_rmem net.ipv4.tcp_wmem"),
];
const VOLUME_TYPES: &str = "configMap csi downwardAPI emptyDir ephemeral image persistentVolumeClaim projected secret";
const PROFILES: &str = "RuntimeDefault Localhost";
const HANDLERS: &str = "livenessProbe readinessProbe startupProbe lifecycle.postStart lifecycle.preStop";
const APP_ARMOR_PREFIX: &str = "container.apparmor.security.beta.kubernetes.io/";

/// A part of a pod that a check inspects, with a function that returns true if that part violates the check.
#[derive(Clone, Copy)]
enum Predicate {
    Pod(fn(&Value) -> bool),
    Containers(fn(&Value) -> bool),
    Volumes(fn(&Value) -> bool),
    /// The `securityContext` of the pod and of each container.
    Contexts(fn(&Value) -> bool),
    /// Like `Contexts`, for a predicate that depends on the minor version of the standard.
    VersionedContexts(fn(&Value, u32) -> bool),
    /// Containers for which neither they nor the pod set this field of the `securityContext`.
    Unset(&'static str),
}

/// A check: Kubernetes' short name for the violation, the requirement in words, and the predicates that detect it.
type Check = (&'static str, &'static str, &'static [Predicate]);

const APP_ARMOR: Check = (
    "forbidden AppArmor profile",
    "an AppArmor profile must be RuntimeDefault or Localhost",
    &[
        Contexts(|context| has_disallowed_value(context, "appArmorProfile.type", PROFILES)),
        Pod(has_forbidden_app_armor_annotation),
    ],
);
const ADDED_CAPABILITIES: Check = (
    "non-default capabilities",
    "securityContext.capabilities.add may hold only a runtime's default capabilities",
    &[Containers(|container| adds_disallowed_capability(container, CAPABILITIES))],
);
const HOST_NAMESPACES: Check = (
    "host namespaces",
    "hostNetwork, hostPID and hostIPC must be false",
    &[Pod(|pod| ["hostNetwork", "hostPID", "hostIPC"].iter().any(|field| pod["spec"].flag(field)))],
);
const HOST_PATHS: Check = ("hostPath volumes", "hostPath is not allowed", &[Volumes(|volume| volume.has("hostPath"))]);
const HOST_PORTS: Check = (
    "hostPort",
    "a port may have no hostPort",
    &[Containers(|container| container.list("ports").iter().any(|port| port.int("hostPort") != 0))],
);
const PROBE_HOSTS: Check = (
    "probe or lifecycle host",
    "a probe or a lifecycle handler may name no host",
    &[Containers(|container| {
        HANDLERS
            .split(' ')
            .map(|path| container.at(path))
            .any(|each| each.has("httpGet.host") || each.has("tcpSocket.host"))
    })],
);
const PRIVILEGED: Check =
    ("privileged", "securityContext.privileged must be false", &[Contexts(|context| context.flag("privileged"))]);
const PROC_MOUNT: Check = (
    "procMount",
    "securityContext.procMount must be Default",
    &[Contexts(|context| has_disallowed_value(context, "procMount", "Default"))],
);
const SELINUX: Check = (
    "seLinuxOptions",
    "securityContext.seLinuxOptions may have no user or role, and only a container type",
    &[VersionedContexts(|context, minor| {
        let options = &context["seLinuxOptions"];
        options.has("user")
            || options.has("role")
            || has_disallowed_value_in_version(options, "type", &SELINUX_TYPES, minor)
    })],
);
const SECCOMP_TYPE: Predicate = Contexts(|context| has_disallowed_value(context, "seccompProfile.type", PROFILES));
const SECCOMP_REQUIREMENT: &str = "securityContext.seccompProfile.type must be RuntimeDefault or Localhost";
const SECCOMP_ANNOTATIONS: Check = (
    "seccompProfile",
    "a seccomp annotation must name a default or localhost profile",
    &[Pod(has_forbidden_seccomp_annotation)],
);
const SAFE_SYSCTLS: Check = (
    "forbidden sysctls",
    "securityContext.sysctls may hold only the safe ones",
    &[VersionedContexts(|context, minor| {
        context.list("sysctls").iter().any(|sysctl| has_disallowed_value_in_version(sysctl, "name", &SYSCTLS, minor))
    })],
);
const HOST_PROCESS: Check = (
    "hostProcess",
    "securityContext.windowsOptions.hostProcess must be false",
    &[Contexts(|context| context.flag("windowsOptions.hostProcess"))],
);
const ESCALATION: Check = (
    "allowPrivilegeEscalation != false",
    "securityContext.allowPrivilegeEscalation must be set to false",
    &[Containers(|container| *container.at("securityContext.allowPrivilegeEscalation") != false)],
);
const DROPPED_CAPABILITIES: Check = (
    "unrestricted capabilities",
    "securityContext.capabilities must drop ALL and may add only NET_BIND_SERVICE",
    &[Containers(|container| {
        !container.texts("securityContext.capabilities.drop").any(|name| name == "ALL")
            || adds_disallowed_capability(container, "NET_BIND_SERVICE")
    })],
);
const RESTRICTED_VOLUMES: Check = (
    "restricted volume types",
    "a volume must be a configMap, csi, downwardAPI, emptyDir, ephemeral, image, claim, projected or secret",
    &[Volumes(|volume| !VOLUME_TYPES.split(' ').any(|source| volume.has(source)))],
);
const NON_ROOT: Check = (
    "runAsNonRoot != true",
    "securityContext.runAsNonRoot must be set to true",
    &[Contexts(|context| context["runAsNonRoot"] == false), Unset("runAsNonRoot")],
);
const NON_ROOT_USER: Check =
    ("runAsUser=0", "securityContext.runAsUser may not be 0", &[Contexts(|context| context["runAsUser"] == 0)]);
const SECCOMP_REQUIRED: Check = ("seccompProfile", SECCOMP_REQUIREMENT, &[SECCOMP_TYPE, Unset("seccompProfile")]);

/// The levels at which a check applies.
enum Scope {
    Both,
    /// A baseline check that the restricted level replaces with a stricter one from this minor version on.
    BaselineOnlyFrom(u32),
    Restricted,
    /// A restricted check from which Windows pods are exempt since version 1.25.
    RestrictedLinux,
    /// The check has the inner scope, but a pod in a user namespace may be exempt from it.
    HostUsers(&'static Scope),
}

impl Scope {
    fn includes(&self, level: Level, minor: u32, profile: Profile, pod: &Value) -> bool {
        match self {
            Self::Both => level >= Level::Baseline,
            Self::BaselineOnlyFrom(replaced_in) => {
                level == Level::Baseline || (level == Level::Restricted && minor < *replaced_in)
            }
            Self::Restricted => level == Level::Restricted,
            Self::RestrictedLinux => {
                level == Level::Restricted && (minor < 25 || pod.text("spec.os.name") != "windows")
            }
            Self::HostUsers(inner) => {
                let has_exemption = minor >= 35 || profile.has(Gate::UserNamespacesPodSecurityStandards);
                inner.includes(level, minor, profile, pod) && !(has_exemption && *pod.at("spec.hostUsers") == false)
            }
        }
    }
}

/// The minor versions of the standard that have a check.
type Versions = RangeInclusive<u32>;

const fn since(minor: u32) -> Versions {
    minor..=u32::MAX
}

static CHECKS: [(Scope, Versions, Check); 20] = [
    (Scope::Both, since(0), APP_ARMOR),
    (Scope::BaselineOnlyFrom(22), since(0), ADDED_CAPABILITIES),
    (Scope::Both, since(0), HOST_NAMESPACES),
    (Scope::BaselineOnlyFrom(0), since(0), HOST_PATHS),
    (Scope::Both, since(0), HOST_PORTS),
    (Scope::Both, since(34), PROBE_HOSTS),
    (Scope::Both, since(0), PRIVILEGED),
    (Scope::HostUsers(&Scope::BaselineOnlyFrom(35)), since(0), PROC_MOUNT),
    (Scope::Both, since(0), SELINUX),
    (Scope::Both, 0..=18, SECCOMP_ANNOTATIONS),
    (Scope::BaselineOnlyFrom(19), since(19), ("seccompProfile", SECCOMP_REQUIREMENT, &[SECCOMP_TYPE])),
    (Scope::Both, since(0), SAFE_SYSCTLS),
    (Scope::Both, since(0), HOST_PROCESS),
    (Scope::RestrictedLinux, since(8), ESCALATION),
    (Scope::RestrictedLinux, since(22), DROPPED_CAPABILITIES),
    (Scope::Restricted, since(35), PROC_MOUNT),
    (Scope::Restricted, since(0), RESTRICTED_VOLUMES),
    (Scope::HostUsers(&Scope::Restricted), since(0), NON_ROOT),
    (Scope::HostUsers(&Scope::Restricted), since(23), NON_ROOT_USER),
    (Scope::RestrictedLinux, since(19), SECCOMP_REQUIRED),
];

/// A failed check, with the parts of the pod that failed it.
pub(super) struct Violation {
    pub(super) reason: &'static str,
    requirement: &'static str,
    locations: Vec<String>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({}: {})", self.reason, self.locations.join(", "), self.requirement)
    }
}

/// Runs the checks of a level and a minor version on a pod, and returns those that fail. A version that is later than
/// the profile's counts as the profile's.
pub(super) fn evaluate(level: Level, minor: u32, profile: Profile, pod: &Value) -> Vec<Violation> {
    if level == Level::Privileged {
        return Vec::new();
    }
    let minor = minor.min(profile.version().minor());
    let violation = |&(.., (reason, requirement, tests)): &(Scope, Versions, Check)| {
        let locations: Vec<_> = tests.iter().flat_map(|predicate| predicate.locations(pod, minor)).collect();
        (!locations.is_empty()).then_some(Violation { reason, requirement, locations })
    };
    CHECKS
        .iter()
        .filter(|(scope, versions, _)| scope.includes(level, minor, profile, pod) && versions.contains(&minor))
        .filter_map(violation)
        .collect()
}

impl Predicate {
    fn locations(self, pod: &Value, minor: u32) -> Vec<String> {
        let name = |noun: &str, item: &Value| format!("{noun} {:?}", item.text("name"));
        let violating_containers = |violates: &dyn Fn(&Value) -> bool| {
            containers(pod)
                .filter(|container| violates(container))
                .map(|container| name("container", container))
                .collect()
        };
        let violating_pod = |violates: bool| Vec::from_iter(violates.then(|| "pod".to_owned()));
        let context = pod.at("spec.securityContext");
        let contexts = |violates: &dyn Fn(&Value) -> bool| {
            [
                violating_pod(violates(context)),
                violating_containers(&|container| violates(&container["securityContext"])),
            ]
            .concat()
        };
        match self {
            Pod(violates) => violating_pod(violates(pod)),
            Containers(violates) => violating_containers(&violates),
            Volumes(violates) => pod
                .list("spec.volumes")
                .iter()
                .filter(|volume| violates(volume))
                .map(|volume| name("volume", volume))
                .collect(),
            Contexts(violates) => contexts(&violates),
            VersionedContexts(violates) => contexts(&|context| violates(context, minor)),
            Unset(field) => {
                violating_containers(&|container| !context.has(field) && !container["securityContext"].has(field))
            }
        }
    }
}

/// Returns a pod's init, regular and ephemeral containers.
pub(super) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(|list| pod["spec"].list(list))
}

/// Whether the field at `path` is set to a value that is not among the space-separated `allowed` values.
fn has_disallowed_value(value: &Value, path: &str, allowed: &str) -> bool {
    value.at(path).as_str().is_some_and(|text| !allowed.split(' ').any(|word| word == text))
}

fn has_disallowed_value_in_version(value: &Value, path: &str, allowed: &[(u32, &str)], minor: u32) -> bool {
    allowed.iter().all(|(since, words)| minor < *since || has_disallowed_value(value, path, words))
}

fn has_forbidden_seccomp_annotation(pod: &Value) -> bool {
    let container_key = |each: &Value| format!("container.seccomp.security.alpha.kubernetes.io/{}", each.text("name"));
    let keys = containers(pod).map(container_key).chain(["seccomp.security.alpha.kubernetes.io/pod".to_owned()]);
    let mut profiles = keys.filter_map(|key| pod.at("metadata.annotations").get(&key)?.as_str());
    profiles
        .any(|profile| !matches!(profile, "runtime/default" | "docker/default") && !profile.starts_with("localhost/"))
}

fn adds_disallowed_capability(container: &Value, allowed: &str) -> bool {
    container.list("securityContext.capabilities.add").iter().any(|name| has_disallowed_value(name, "", allowed))
}

fn has_forbidden_app_armor_annotation(pod: &Value) -> bool {
    let is_confined = |profile: &str| matches!(profile, "" | "runtime/default") || profile.starts_with("localhost/");
    pod.map("metadata.annotations")
        .any(|(key, profile)| key.starts_with(APP_ARMOR_PREFIX) && !is_confined(profile.text("")))
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn each_violation_is_reported_at_the_levels_that_forbid_it() {
        let none = "";
        let root = "runAsNonRoot != true";
        for (path, value, baseline, restricted) in [
            ("image", json!("any"), none, none),
            ("securityContext.privileged", json!(true), "privileged", "privileged"),
            ("securityContext.capabilities.add", json!(["KILL"]), none, "unrestricted capabilities"),
            (
                "securityContext.capabilities.add",
                json!(["BPF"]),
                "non-default capabilities",
                "unrestricted capabilities",
            ),
            ("securityContext.seccompProfile.type", json!("Unconfined"), "seccompProfile", "seccompProfile"),
            ("securityContext.seLinuxOptions.user", json!("u"), "seLinuxOptions", "seLinuxOptions"),
            ("securityContext.runAsNonRoot", json!(false), none, root),
            ("securityContext.runAsUser", json!(0), none, "runAsUser=0"),
            ("securityContext.allowPrivilegeEscalation", Value::Null, none, "allowPrivilegeEscalation != false"),
            ("ports", json!([{"hostPort": 80}]), "hostPort", "hostPort"),
            ("lifecycle.preStop.httpGet.host", json!("h"), "probe or lifecycle host", "probe or lifecycle host"),
            ("spec.hostPID", json!(true), "host namespaces", "host namespaces"),
            ("spec.volumes", json!([{"hostPath": {}}]), "hostPath volumes", "restricted volume types"),
            ("spec.volumes", json!([{"nfs": {}}]), none, "restricted volume types"),
            ("spec.securityContext.runAsNonRoot", Value::Null, none, root),
            ("spec.securityContext.sysctls", json!([{"name": "net.ipv4.tcp_rmem"}]), none, none),
            ("spec.securityContext.sysctls", json!([{"name": "kernel.sem"}]), "forbidden sysctls", "forbidden sysctls"),
        ] {
            let mut pod = json!({"spec": {
                "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
                "containers": [{"securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}}}],
            }});
            if path.starts_with("spec.") { &mut pod } else { &mut pod["spec"]["containers"][0] }.put(path, value);
            let reasons = |level| {
                evaluate(level, u32::MAX, Profile::default(), &pod)
                    .iter()
                    .map(|violation| violation.reason)
                    .collect::<String>()
            };
            assert_eq!(
                [Level::Privileged, Level::Baseline, Level::Restricted].map(reasons),
                [none, baseline, restricted],
                "{path}"
            );
        }
    }
}
