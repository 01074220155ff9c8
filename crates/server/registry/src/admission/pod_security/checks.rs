//! What the baseline and restricted standards ask of a pod or a pod template.

use std::fmt;
use std::ops::RangeInclusive;

use Test::{Containers, Contexts, ContextsAt, Pod, Unset, Volumes};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use super::Level;

const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID \
                            SETPCAP SETUID SYS_CHROOT";
/// What is allowed, by the minor version from which it is.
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

/// The places of a pod that a check looks at, each with how it tells that the place is at fault.
#[derive(Clone, Copy)]
enum Test {
    Pod(fn(&Value) -> bool),
    Containers(fn(&Value) -> bool),
    Volumes(fn(&Value) -> bool),
    /// The `securityContext` of the pod and of each container.
    Contexts(fn(&Value) -> bool),
    /// The same, for a test that depends on the minor version of the standard.
    ContextsAt(fn(&Value, u32) -> bool),
    /// Containers for which neither they nor the pod set this field of the `securityContext`.
    Unset(&'static str),
}

/// Kubernetes' short name for a violation, the demand, and the tests.
type Check = (&'static str, &'static str, &'static [Test]);

const APP_ARMOR: Check = (
    "forbidden AppArmor profile",
    "an AppArmor profile must be RuntimeDefault or Localhost",
    &[Contexts(|context| strays(context, "appArmorProfile.type", PROFILES)), Pod(annotates_app_armor)],
);
const ADDED_CAPABILITIES: Check = (
    "non-default capabilities",
    "securityContext.capabilities.add may hold only a runtime's default capabilities",
    &[Containers(|container| adds_beyond(container, CAPABILITIES))],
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
    &[Contexts(|context| strays(context, "procMount", "Default"))],
);
const SELINUX: Check = (
    "seLinuxOptions",
    "securityContext.seLinuxOptions may have no user or role, and only a container type",
    &[ContextsAt(|context, minor| {
        let options = &context["seLinuxOptions"];
        options.has("user") || options.has("role") || strays_at(options, "type", &SELINUX_TYPES, minor)
    })],
);
const SECCOMP_TYPE: Test = Contexts(|context| strays(context, "seccompProfile.type", PROFILES));
const SECCOMP_DEMAND: &str = "securityContext.seccompProfile.type must be RuntimeDefault or Localhost";
const SECCOMP_ANNOTATIONS: Check =
    ("seccompProfile", "a seccomp annotation must name a default or localhost profile", &[Pod(annotates_seccomp)]);
const SAFE_SYSCTLS: Check = (
    "forbidden sysctls",
    "securityContext.sysctls may hold only the safe ones",
    &[ContextsAt(|context, minor| {
        context.list("sysctls").iter().any(|sysctl| strays_at(sysctl, "name", &SYSCTLS, minor))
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
            || adds_beyond(container, "NET_BIND_SERVICE")
    })],
);
const PLAIN_VOLUMES: Check = (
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
const SOME_SECCOMP: Check = ("seccompProfile", SECCOMP_DEMAND, &[SECCOMP_TYPE, Unset("seccompProfile")]);

/// Which pods a check is for.
enum For {
    Both,
    /// From this minor version on, `restricted` has a stricter check in its place.
    BaselineOnlyFrom(u32),
    Restricted,
    /// From 1.25 on, a Windows pod is exempt.
    RestrictedLinux,
}

/// The minor versions of the standard that have a check.
type Versions = RangeInclusive<u32>;

const fn since(minor: u32) -> Versions {
    minor..=u32::MAX
}

static CHECKS: [(For, Versions, Check); 19] = [
    (For::Both, since(0), APP_ARMOR),
    (For::BaselineOnlyFrom(22), since(0), ADDED_CAPABILITIES),
    (For::Both, since(0), HOST_NAMESPACES),
    (For::BaselineOnlyFrom(0), since(0), HOST_PATHS),
    (For::Both, since(0), HOST_PORTS),
    (For::Both, since(34), PROBE_HOSTS),
    (For::Both, since(0), PRIVILEGED),
    (For::Both, since(0), PROC_MOUNT),
    (For::Both, since(0), SELINUX),
    (For::Both, 0..=18, SECCOMP_ANNOTATIONS),
    (For::BaselineOnlyFrom(19), since(19), ("seccompProfile", SECCOMP_DEMAND, &[SECCOMP_TYPE])),
    (For::Both, since(0), SAFE_SYSCTLS),
    (For::Both, since(0), HOST_PROCESS),
    (For::RestrictedLinux, since(8), ESCALATION),
    (For::RestrictedLinux, since(22), DROPPED_CAPABILITIES),
    (For::Restricted, since(0), PLAIN_VOLUMES),
    (For::Restricted, since(0), NON_ROOT),
    (For::Restricted, since(23), NON_ROOT_USER),
    (For::RestrictedLinux, since(19), SOME_SECCOMP),
];

pub(super) struct Violation {
    pub(super) reason: &'static str,
    demand: &'static str,
    places: Vec<String>,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({}: {})", self.reason, self.places.join(", "), self.demand)
    }
}

pub(super) fn run(level: Level, minor: u32, pod: &Value) -> Vec<Violation> {
    let applies = |scope: &For| match scope {
        For::Both => level >= Level::Baseline,
        For::BaselineOnlyFrom(twin) => level == Level::Baseline || (level == Level::Restricted && minor < *twin),
        For::Restricted => level == Level::Restricted,
        For::RestrictedLinux => level == Level::Restricted && (minor < 25 || pod.text("spec.os.name") != "windows"),
    };
    let violation = |&(.., (reason, demand, tests)): &(For, Versions, Check)| {
        let places: Vec<_> = tests.iter().flat_map(|test| test.places(pod, minor)).collect();
        (!places.is_empty()).then_some(Violation { reason, demand, places })
    };
    CHECKS
        .iter()
        .filter(|(scope, versions, _)| applies(scope) && versions.contains(&minor))
        .filter_map(violation)
        .collect()
}

impl Test {
    fn places(self, pod: &Value, minor: u32) -> Vec<String> {
        let name = |noun: &str, item: &Value| format!("{noun} {:?}", item.text("name"));
        let among = |fails: &dyn Fn(&Value) -> bool| {
            containers(pod).filter(|container| fails(container)).map(|container| name("container", container)).collect()
        };
        let whole = |fails: bool| Vec::from_iter(fails.then(|| "pod".to_owned()));
        let context = pod.at("spec.securityContext");
        let contexts = |fails: &dyn Fn(&Value) -> bool| {
            [whole(fails(context)), among(&|container| fails(&container["securityContext"]))].concat()
        };
        match self {
            Pod(fails) => whole(fails(pod)),
            Containers(fails) => among(&fails),
            Volumes(fails) => pod
                .list("spec.volumes")
                .iter()
                .filter(|volume| fails(volume))
                .map(|volume| name("volume", volume))
                .collect(),
            Contexts(fails) => contexts(&fails),
            ContextsAt(fails) => contexts(&|context| fails(context, minor)),
            Unset(field) => among(&|container| !context.has(field) && !container["securityContext"].has(field)),
        }
    }
}

pub(super) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["initContainers", "containers", "ephemeralContainers"].into_iter().flat_map(|list| pod["spec"].list(list))
}

/// Whether a field is set to something other than one of these words.
fn strays(value: &Value, path: &str, allowed: &str) -> bool {
    value.at(path).as_str().is_some_and(|text| !allowed.split(' ').any(|word| word == text))
}

fn strays_at(value: &Value, path: &str, allowed: &[(u32, &str)], minor: u32) -> bool {
    allowed.iter().all(|(since, words)| minor < *since || strays(value, path, words))
}

fn annotates_seccomp(pod: &Value) -> bool {
    let of_container = |each: &Value| format!("container.seccomp.security.alpha.kubernetes.io/{}", each.text("name"));
    let keys = containers(pod).map(of_container).chain(["seccomp.security.alpha.kubernetes.io/pod".to_owned()]);
    let mut profiles = keys.filter_map(|key| pod.at("metadata.annotations").get(&key)?.as_str());
    profiles
        .any(|profile| !matches!(profile, "runtime/default" | "docker/default") && !profile.starts_with("localhost/"))
}

fn adds_beyond(container: &Value, allowed: &str) -> bool {
    container.list("securityContext.capabilities.add").iter().any(|name| strays(name, "", allowed))
}

fn annotates_app_armor(pod: &Value) -> bool {
    let is_confined = |profile: &str| matches!(profile, "" | "runtime/default") || profile.starts_with("localhost/");
    pod.map("metadata.annotations")
        .any(|(key, profile)| key.starts_with(APP_ARMOR_PREFIX) && !is_confined(profile.text("")))
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn each_departure_from_a_restricted_pod_is_named_at_the_levels_that_forbid_it() {
        let (none, root) = ("", "runAsNonRoot != true");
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
            let reasons =
                |level| run(level, u32::MAX, &pod).iter().map(|violation| violation.reason).collect::<String>();
            assert_eq!(
                [Level::Privileged, Level::Baseline, Level::Restricted].map(reasons),
                [none, baseline, restricted],
                "{path}"
            );
        }
    }
}
