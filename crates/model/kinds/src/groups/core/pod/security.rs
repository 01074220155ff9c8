//! Validates security contexts, host namespaces and the pod's operating system.

use std::collections::HashSet;

use coracle_api::Gate;

use super::{containers, stored_spec};
use crate::ValueExt;
use crate::validation::Cursor;
use crate::validation::syntax::{descending_path, dns_label, dns_subdomain, failed_rules};

const LINUX_ONLY: [&str; 5] = ["appArmorProfile", "seLinuxOptions", "seccompProfile", "runAsUser", "runAsGroup"];
const LINUX_ONLY_FOR_PODS: [&str; 5] =
    ["fsGroup", "fsGroupChangePolicy", "sysctls", "supplementalGroupsPolicy", "seLinuxChangePolicy"];
const LINUX_ONLY_FOR_CONTAINERS: [&str; 5] =
    ["capabilities", "readOnlyRootFilesystem", "privileged", "allowPrivilegeEscalation", "procMount"];
const WRONG_SYSTEM: &str = "cannot be set for this operating system";
const PROFILE_TYPES: &[&str] = &["Localhost", "RuntimeDefault", "Unconfined"];

fn uses_user_namespace(spec: Cursor) -> bool {
    *spec.value.at("hostUsers") == false
}

pub(super) fn validate_unix_id(number: Cursor) {
    number.within(0..=i32::MAX.into());
}

pub(super) fn validate_for_pod(spec: Cursor) {
    let context = spec.field("securityContext");
    validate_common(context);
    context.if_set("fsGroup", validate_unix_id);
    context.items_at("supplementalGroups").for_each(validate_unix_id);
    context.field("fsGroupChangePolicy").one_of_if_set(&["Always", "OnRootMismatch"]);
    context.field("supplementalGroupsPolicy").one_of_if_set(&["Merge", "Strict"]);
    if let Some(policy) = context.field_if_set("seLinuxChangePolicy") {
        let can_mount =
            spec.profile().has(Gate::SELinuxMount) || stored_spec(spec).has("securityContext.seLinuxChangePolicy");
        policy.one_of(if can_mount { &["MountOption", "Recursive"] } else { &["Recursive"] });
    }
    validate_sysctls(context, spec);
    let sharing = spec.field_as("shareProcessNamespace", "securityContext.shareProcessNamespace");
    sharing
        .invalid_if(sharing.flag() && spec.has("hostPID"), "ShareProcessNamespace and HostPID cannot both be enabled");
    if uses_user_namespace(spec) {
        let stored = stored_spec(spec);
        let may_share_network = spec.profile().has(Gate::UserNamespacesHostNetworkSupport)
            || (stored.has("hostNetwork") && *stored.at("hostUsers") == false);
        if !may_share_network {
            spec.field("hostNetwork").forbid_if_set("when `hostUsers` is false");
        }
        for (field, shown) in [("hostPID", "HostPID"), ("hostIPC", "HostIPC")] {
            spec.field_as(field, shown).forbid_if_set("when `hostUsers` is false");
        }
        containers(spec)
            .for_each(|container| container.field("volumeDevices").forbid_if_set("when `hostUsers` is false"));
    }
    validate_host_processes(spec);
    spec.if_set("os", |os| validate_operating_system(os, spec));
}

pub(super) fn validate_for_container(context: Cursor, spec: Cursor) {
    validate_common(context);
    let proc_mount = context.field("procMount");
    proc_mount.one_of_if_set(&["Default", "Unmasked"]);
    proc_mount
        .invalid_if(proc_mount.text() == "Unmasked" && !uses_user_namespace(spec), "Unmasked needs `hostUsers: false`");
    if *context.value.at("allowPrivilegeEscalation") == false {
        context.invalid_if(context.value.flag("privileged"), "a privileged container can always escalate");
        for _ in context.value.texts("capabilities.add").filter(|name| *name == "CAP_SYS_ADMIN") {
            context.invalid("a container with CAP_SYS_ADMIN can always escalate");
        }
    }
}

/// Validates the fields that the security contexts of pods and containers have in common.
fn validate_common(context: Cursor) {
    context.if_set("runAsUser", validate_unix_id);
    context.if_set("runAsGroup", validate_unix_id);
    if let Some(profile) = context.field_if_set("seccompProfile") {
        let r#type = profile.field("type");
        let path = profile.field("localhostProfile");
        r#type.require_one_of(PROFILE_TYPES);
        if r#type.text() == "Localhost" {
            path.missing_if(!path.is_set(), "must be set when seccomp type is Localhost");
            path.check_syntax(descending_path);
        } else {
            path.invalid_if(path.is_set(), "can only be set when seccomp type is Localhost");
        }
    }
    if let Some(profile) = context.field_if_set("appArmorProfile") {
        let r#type = profile.field("type");
        let name = profile.field("localhostProfile");
        match r#type.text() {
            "Localhost" if name.text() != name.text().trim() => name.invalid("must not be padded with whitespace"),
            "Localhost" => name.required().into_iter().for_each(|name| name.max_bytes(4095)),
            "RuntimeDefault" | "Unconfined" => name.invalid_if(name.is_set(), "can only be set when type is Localhost"),
            _ => r#type.require_one_of(PROFILE_TYPES),
        }
    }
    if let Some(windows) = context.field_if_set("windowsOptions") {
        windows.if_set("gmsaCredentialSpecName", |name| name.check_syntax(dns_subdomain));
        windows.if_set("gmsaCredentialSpec", |text| {
            text.invalid_if(!(1..=65536).contains(&text.len()), "must be 1 B to 64 KiB")
        });
        windows.if_set("runAsUserName", |name| name.check_syntax(windows_user));
    }
}

fn windows_user(text: &str) -> Vec<String> {
    let (domain, user) = text.split_once('\\').unwrap_or(("", text));
    if text.is_empty() || text.contains(char::is_control) || user.contains('\\') {
        return vec!["must be USER or DOMAIN\\USER, without control characters".to_owned()];
    }
    let net_bios = domain.len() <= 15 && !domain.starts_with('.') && !domain.contains(|c| "/:*?\"<>|".contains(c));
    failed_rules(&[
        (text.starts_with('\\'), "the domain must not be empty"),
        (domain.len() >= 256, "the domain must be shorter than 256 characters"),
        (
            !net_bios && !domain.split('.').all(|part| dns_label(&part.to_lowercase()).is_empty()),
            "the domain is malformed",
        ),
        (!(1..=104).contains(&user.len()), "the user must have 1 to 104 characters"),
        (!user.is_empty() && user.trim_matches(['.', ' ']).is_empty(), "the user cannot be only dots and spaces"),
        (user.contains(|c| "\"/:;|=,+*?<>@[]".contains(c)), "the user has a character that Windows reserves"),
    ])
}

fn validate_sysctls(context: Cursor, spec: Cursor) {
    let mut names = HashSet::new();
    for name in context.items_at("sysctls").filter_map(|sysctl| sysctl.field("name").required()) {
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_word = |word: &str| {
            word.starts_with(plain) && word.ends_with(plain) && word.chars().all(|c| plain(c) || "-_".contains(c))
        };
        if name.len() <= 253 && name.text().split(['.', '/']).all(is_word) {
            name.unique(&mut names);
        } else {
            name.invalid("must be at most 253 characters of lowercase words joined by '.' or '/'");
        }
        let dotted = name.text().replace('/', ".");
        let of_ipc =
            ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."].iter().any(|each| dotted.starts_with(each));
        let of_host = (dotted.starts_with("net.") && spec.has("hostNetwork")) || (of_ipc && spec.has("hostIPC"));
        name.invalid_if(of_host, "may not be specified when the pod shares that namespace with the host");
    }
}

fn validate_host_processes(spec: Cursor) {
    const FLAG: &str = "securityContext.windowsOptions.hostProcess";
    let of_pod = spec.value.at(FLAG).as_bool();
    let mut all = true;
    let mut any = false;
    for container in containers(spec) {
        let own = container.value.at(FLAG).as_bool();
        if own.zip(of_pod).is_some_and(|(own, of_pod)| own != of_pod) {
            container.field(FLAG).invalid("must agree with the pod's hostProcess");
        }
        let is_host_process = own.or(of_pod).unwrap_or(false);
        all = all && is_host_process;
        any = any || is_host_process;
    }
    spec.field_as(FLAG, "").invalid_if(any && !all, "either every container is a host process, or none");
    spec.field("hostNetwork").invalid_if(any && !spec.has("hostNetwork"), "must be true for host processes");
}

fn validate_operating_system(os: Cursor, spec: Cursor) {
    let forbid = |holder: Cursor, fields: &[&'static str]| {
        fields.iter().for_each(|field| holder.field(field).forbid_if_set(WRONG_SYSTEM));
    };
    let context = spec.field("securityContext");
    let contexts = || containers(spec).map(|container| container.field("securityContext"));
    match os.value.text("name") {
        "linux" => contexts().chain([context]).for_each(|context| forbid(context, &["windowsOptions"])),
        "windows" => {
            forbid(spec, &["hostUsers", "hostPID", "hostIPC", "shareProcessNamespace"]);
            forbid(context, &LINUX_ONLY_FOR_PODS);
            context.field("supplementalGroups").forbid_if_sent(WRONG_SYSTEM);
            contexts().chain([context]).for_each(|context| forbid(context, &LINUX_ONLY));
            contexts().for_each(|context| forbid(context, &LINUX_ONLY_FOR_CONTAINERS));
        }
        "" => os.field("name").missing(""),
        _ => os.field_as("name", "").unsupported(&["linux", "windows"]),
    }
}
