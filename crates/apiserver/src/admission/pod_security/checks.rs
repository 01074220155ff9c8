//! What the baseline and restricted standards ask of a pod or a pod template.

use std::fmt;

use coracle_json::Value;
use coracle_kinds::Json;

use super::Level;

const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID \
                            SETPCAP SETUID SYS_CHROOT";
const SELINUX_TYPES: &str = "container_t container_init_t container_kvm_t container_engine_t";
const SYSCTLS: &str = "kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.ip_local_reserved_ports \
                       net.ipv4.ip_unprivileged_port_start net.ipv4.ping_group_range net.ipv4.tcp_fin_timeout \
                       net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes net.ipv4.tcp_keepalive_time \
                       net.ipv4.tcp_rmem net.ipv4.tcp_syncookies net.ipv4.tcp_wmem";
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
    /// Containers for which neither they nor the pod set this field of the `securityContext`.
    Unset(&'static str),
}

use Test::{Containers, Contexts, Pod, Unset, Volumes};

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
    &[Contexts(|context| {
        let options = &context["seLinuxOptions"];
        options.has("user") || options.has("role") || strays(options, "type", SELINUX_TYPES)
    })],
);
const SECCOMP_TYPE: Test = Contexts(|context| strays(context, "seccompProfile.type", PROFILES));
const SECCOMP_DEMAND: &str = "securityContext.seccompProfile.type must be RuntimeDefault or Localhost";
const SAFE_SYSCTLS: Check = (
    "forbidden sysctls",
    "securityContext.sysctls may hold only the safe ones",
    &[Contexts(|context| context.list("sysctls").iter().any(|sysctl| strays(sysctl, "name", SYSCTLS)))],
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

/// Which pods a check is for. `Baseline` ones give way to a stricter twin.
enum For {
    Both,
    Baseline,
    Restricted,
    RestrictedLinux,
}

static CHECKS: [(For, Check); 18] = [
    (For::Both, APP_ARMOR),
    (For::Baseline, ADDED_CAPABILITIES),
    (For::Both, HOST_NAMESPACES),
    (For::Baseline, HOST_PATHS),
    (For::Both, HOST_PORTS),
    (For::Both, PROBE_HOSTS),
    (For::Both, PRIVILEGED),
    (For::Both, PROC_MOUNT),
    (For::Both, SELINUX),
    (For::Baseline, ("seccompProfile", SECCOMP_DEMAND, &[SECCOMP_TYPE])),
    (For::Both, SAFE_SYSCTLS),
    (For::Both, HOST_PROCESS),
    (For::RestrictedLinux, ESCALATION),
    (For::RestrictedLinux, DROPPED_CAPABILITIES),
    (For::Restricted, PLAIN_VOLUMES),
    (For::Restricted, NON_ROOT),
    (For::Restricted, NON_ROOT_USER),
    (For::RestrictedLinux, SOME_SECCOMP),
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

pub(super) fn run(level: Level, pod: &Value) -> Vec<Violation> {
    let applies = |scope: &For| match scope {
        For::Both => level >= Level::Baseline,
        For::Baseline => level == Level::Baseline,
        For::Restricted => level == Level::Restricted,
        For::RestrictedLinux => level == Level::Restricted && pod.text("spec.os.name") != "windows",
    };
    let violation = |&(_, (reason, demand, tests)): &(For, Check)| {
        let places: Vec<_> = tests.iter().flat_map(|test| test.places(pod)).collect();
        (!places.is_empty()).then_some(Violation { reason, demand, places })
    };
    CHECKS.iter().filter(|(scope, _)| applies(scope)).filter_map(violation).collect()
}

impl Test {
    fn places(self, pod: &Value) -> Vec<String> {
        let name = |noun: &str, item: &Value| format!("{noun} {:?}", item.text("name"));
        let among = |fails: &dyn Fn(&Value) -> bool| {
            containers(pod).filter(|container| fails(container)).map(|container| name("container", container)).collect()
        };
        let whole = |fails: bool| Vec::from_iter(fails.then(|| "pod".to_owned()));
        let context = pod.at("spec.securityContext");
        match self {
            Pod(fails) => whole(fails(pod)),
            Containers(fails) => among(&fails),
            Volumes(fails) => pod
                .list("spec.volumes")
                .iter()
                .filter(|volume| fails(volume))
                .map(|volume| name("volume", volume))
                .collect(),
            Contexts(fails) => {
                [whole(fails(context)), among(&|container| fails(&container["securityContext"]))].concat()
            }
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
            let reasons = |level| run(level, &pod).iter().map(|violation| violation.reason).collect::<String>();
            assert_eq!(
                [Level::Privileged, Level::Baseline, Level::Restricted].map(reasons),
                [none, baseline, restricted],
                "{path}"
            );
        }
    }
}
