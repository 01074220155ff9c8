//! The parts of a pod that only real containers need. The informers' slim view leaves them out.

use coracle_api::{IntOrString, Quantity};
use serde::Deserialize;

macro_rules! views {
    ($($(#[$note:meta])* $name:ident { $($(#[$rule:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$note])*
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(crate) struct $name { $($(#[$rule])* pub(crate) $field: $type),* }
    )*};
}

views! {
    Manifest {
        service_account_name: String,
        image_pull_secrets: Vec<Reference>,
        enable_service_links: Option<bool>,
        host_network: bool,
        #[serde(rename = "hostPID")]
        host_pid: bool,
        #[serde(rename = "hostIPC")]
        host_ipc: bool,
        share_process_namespace: bool,
        host_users: Option<bool>,
        runtime_class_name: String,
        os: Os,
        host_aliases: Vec<HostAlias>,
        dns_policy: String,
        dns_config: DnsConfig,
        security_context: Security,
        init_containers: Vec<Container>,
        containers: Vec<Container>,
        volumes: Vec<Volume>,
    }
    Os { name: String }
    HostAlias { ip: String, hostnames: Vec<String> }
    DnsConfig { nameservers: Vec<String>, searches: Vec<String>, options: Vec<Pair> }
    Pair { name: String, value: Option<String> }

    /// A pod's or a container's.
    Security {
        run_as_user: Option<u32>,
        run_as_group: Option<u32>,
        run_as_non_root: Option<bool>,
        fs_group: Option<u32>,
        supplemental_groups: Vec<u32>,
        privileged: bool,
        read_only_root_filesystem: bool,
        allow_privilege_escalation: Option<bool>,
        capabilities: Capabilities,
        seccomp_profile: Option<Profile>,
        app_armor_profile: Option<Profile>,
        se_linux_options: Option<SeLinux>,
        sysctls: Vec<Pair>,
        proc_mount: String,
        supplemental_groups_policy: String,
    }
    Profile { r#type: ProfileType, localhost_profile: String }
    SeLinux { user: String, role: String, r#type: String, level: String }
    Capabilities { add: Vec<String>, drop: Vec<String> }

    Container {
        name: String,
        command: Vec<String>,
        args: Vec<String>,
        working_dir: Option<String>,
        env: Vec<Variable>,
        env_from: Vec<Variables>,
        volume_mounts: Vec<Mount>,
        restart_policy: String,
        security_context: Security,
        startup_probe: Option<Probe>,
        liveness_probe: Option<Probe>,
        readiness_probe: Option<Probe>,
        lifecycle: Hooks,
        termination_message_path: String,
        termination_message_policy: String,
        stdin: bool,
        tty: bool,
    }
    Variable { name: String, value: String, value_from: Option<Origin> }
    Variables { prefix: String, config_map_ref: Option<Reference>, secret_ref: Option<Reference> }
    /// Where a variable's or a file's value comes from.
    Origin {
        field_ref: Option<Field>,
        resource_field_ref: Option<Amount>,
        config_map_key_ref: Option<Reference>,
        secret_key_ref: Option<Reference>,
    }
    Field { field_path: String }
    Amount { container_name: String, resource: String, divisor: Option<Quantity> }
    /// A ConfigMap or a Secret, or the downward API's files.
    Reference {
        #[serde(alias = "secretName")]
        name: String,
        key: String,
        optional: bool,
        items: Vec<Item>,
        default_mode: Option<u32>,
    }
    Item {
        key: String,
        path: String,
        mode: Option<u32>,
        #[serde(flatten)]
        origin: Origin,
    }

    Mount {
        name: String,
        mount_path: String,
        read_only: bool,
        recursive_read_only: String,
        sub_path: String,
        sub_path_expr: String,
    }
    Volume {
        name: String,
        empty_dir: Option<EmptyDir>,
        host_path: Option<HostPath>,
        projected: Option<Projected>,
        #[serde(flatten)]
        source: Source,
    }
    EmptyDir { medium: String, size_limit: Option<Quantity> }
    HostPath { path: String, r#type: String }
    Projected { sources: Option<Vec<Source>>, default_mode: Option<u32> }
    Source {
        config_map: Option<Reference>,
        secret: Option<Reference>,
        #[serde(rename = "downwardAPI")]
        downward_api: Option<Reference>,
        service_account_token: Option<Token>,
    }
    Token { audience: String, expiration_seconds: Option<u64>, path: String }

    Hooks { post_start: Option<Action>, pre_stop: Option<Action> }
    Probe {
        #[serde(flatten)]
        action: Action,
        initial_delay_seconds: u64,
        timeout_seconds: u64,
        period_seconds: u64,
        success_threshold: u32,
        failure_threshold: u32,
        termination_grace_period_seconds: Option<i64>,
    }
    Action {
        exec: Option<Exec>,
        http_get: Option<Endpoint>,
        tcp_socket: Option<Endpoint>,
        grpc: Option<Endpoint>,
        sleep: Option<Sleep>,
    }
    Exec { command: Vec<String> }
    Sleep { seconds: u64 }
    Endpoint { host: String, port: IntOrString, scheme: String, path: String, http_headers: Vec<Pair>, service: String }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub(crate) enum ProfileType {
    #[default]
    RuntimeDefault,
    Localhost,
    Unconfined,
}

/// A path in a container, made absolute and without `.`, `..` or repeated slashes.
pub(crate) fn clean_path(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    format!("/{}", parts.join("/"))
}

impl Mount {
    pub(crate) fn target(&self) -> String {
        clean_path(&self.mount_path)
    }

    pub(crate) fn has_sub_path(&self) -> bool {
        !self.sub_path.is_empty() || !self.sub_path_expr.is_empty()
    }
}

impl Manifest {
    pub(crate) fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    pub(crate) fn container(&self, name: &str) -> anyhow::Result<&Container> {
        let found = self.all_containers().find(|container| container.name == name);
        found.ok_or_else(|| anyhow::anyhow!("the pod has no container {name:?}"))
    }

    /// The volumes that some container mounts. The others are left alone.
    pub(crate) fn mounted_volumes(&self) -> impl Iterator<Item = &Volume> {
        let mounts = || self.all_containers().flat_map(|container| &container.volume_mounts);
        self.volumes.iter().filter(move |volume| mounts().any(|mount| mount.name == volume.name))
    }

    /// The paths within this volume at which some container mounts another.
    pub(crate) fn nested_mount_points(&self, volume: &str) -> Vec<String> {
        let mut points = Vec::new();
        for mounts in self.all_containers().map(|container| &container.volume_mounts) {
            for outer in mounts.iter().filter(|mount| mount.name == volume && !mount.has_sub_path()) {
                let prefix = format!("{}/", outer.target());
                points.extend(mounts.iter().filter_map(|inner| Some(inner.target().strip_prefix(&prefix)?.to_owned())));
            }
        }
        points
    }
}

impl Volume {
    /// What fills the volume, if the agent does.
    pub(crate) fn sources(&self) -> Option<&[Source]> {
        let Source { config_map, secret, downward_api, .. } = &self.source;
        let single = (config_map.is_some() || secret.is_some() || downward_api.is_some()).then_some(&self.source);
        single
            .map(std::slice::from_ref)
            .or(self.projected.as_ref().map(|projected| projected.sources.as_deref().unwrap_or_default()))
    }
}
