//! The parts of a pod's spec that only real containers need. The informers leave them out to save memory, so the
//! runtime reads them from the API server. Each type has only the fields that are used.

use coracle_api::{IntOrString, Quantity};
use coracle_client::Client;
use coracle_objects::pod::TrustBundleProjection;
use coracle_objects::{Pod, Resource, View};
use serde::Deserialize;

/// Declares structs that are read from the API's JSON, in which any field may be missing.
macro_rules! api_structs {
    ($($(#[$note:meta])* $name:ident { $($(#[$rule:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$note])*
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name { $($(#[$rule])* pub $field: $type),* }
    )*};
}

api_structs! {
    PodSpec {
        service_account_name: String,
        image_pull_secrets: Vec<ConfigReference>,
        enable_service_links: Option<bool>,
        host_network: bool,
        #[serde(rename = "hostPID")]
        host_pid: bool,
        #[serde(rename = "hostIPC")]
        host_ipc: bool,
        share_process_namespace: bool,
        host_users: Option<bool>,
        runtime_class_name: String,
        os: PodOs,
        host_aliases: Vec<HostAlias>,
        dns_policy: String,
        dns_config: DnsConfig,
        security_context: SecurityContext,
        init_containers: Vec<Container>,
        containers: Vec<Container>,
        ephemeral_containers: Vec<Container>,
        volumes: Vec<Volume>,
    }
    PodOs { name: String }
    HostAlias { ip: String, hostnames: Vec<String> }
    DnsConfig { nameservers: Vec<String>, searches: Vec<String>, options: Vec<NameValue> }
    /// A name with a value: a DNS option, a sysctl or an HTTP header.
    NameValue { name: String, value: Option<String> }

    /// The security context of a pod or of a container.
    SecurityContext {
        run_as_user: Option<u32>,
        run_as_group: Option<u32>,
        run_as_non_root: Option<bool>,
        fs_group: Option<u32>,
        fs_group_change_policy: String,
        supplemental_groups: Vec<u32>,
        privileged: bool,
        read_only_root_filesystem: bool,
        allow_privilege_escalation: Option<bool>,
        capabilities: Capabilities,
        seccomp_profile: Option<SecurityProfile>,
        app_armor_profile: Option<SecurityProfile>,
        se_linux_options: Option<SeLinuxOptions>,
        sysctls: Vec<NameValue>,
        proc_mount: String,
        supplemental_groups_policy: String,
    }
    SecurityProfile { r#type: ProfileType, localhost_profile: String }
    SeLinuxOptions { user: String, role: String, r#type: String, level: String }
    Capabilities { add: Vec<String>, drop: Vec<String> }

    Container {
        name: String,
        command: Vec<String>,
        args: Vec<String>,
        working_dir: Option<String>,
        env: Vec<EnvVar>,
        env_from: Vec<EnvFromSource>,
        volume_mounts: Vec<VolumeMount>,
        restart_policy: String,
        security_context: SecurityContext,
        startup_probe: Option<Probe>,
        liveness_probe: Option<Probe>,
        readiness_probe: Option<Probe>,
        lifecycle: Lifecycle,
        termination_message_path: String,
        termination_message_policy: String,
        stdin: bool,
        stdin_once: bool,
        tty: bool,
        target_container_name: String,
    }
    EnvVar { name: String, value: String, value_from: Option<ValueSource> }
    EnvFromSource { prefix: String, config_map_ref: Option<ConfigReference>, secret_ref: Option<ConfigReference> }
    /// Where the value of a variable or of a file comes from.
    ValueSource {
        field_ref: Option<ObjectFieldSelector>,
        resource_field_ref: Option<ResourceFieldSelector>,
        config_map_key_ref: Option<ConfigReference>,
        secret_key_ref: Option<ConfigReference>,
        file_key_ref: Option<FileKeySelector>,
    }
    FileKeySelector { volume_name: String, path: String, key: String, optional: bool }
    ObjectFieldSelector { field_path: String }
    ResourceFieldSelector { container_name: String, resource: String, divisor: Option<Quantity> }
    /// A reference to a ConfigMap or a Secret, or the list of a downward API volume's files.
    ConfigReference {
        #[serde(alias = "secretName")]
        name: String,
        key: String,
        optional: bool,
        items: Vec<KeyToPath>,
        default_mode: Option<u32>,
    }
    KeyToPath {
        key: String,
        path: String,
        mode: Option<u32>,
        #[serde(flatten)]
        origin: ValueSource,
    }

    VolumeMount {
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
        projected: Option<ProjectedVolumeSource>,
        persistent_volume_claim: Option<ClaimSource>,
        ephemeral: Option<EphemeralSource>,
        image: Option<ImageSource>,
        #[serde(flatten)]
        source: VolumeProjection,
        /// What the volume's claim is bound to, or why it cannot be mounted. The runtime fills this in. For a claim
        /// that is bound to a path of the host, it fills in `host_path` instead.
        #[serde(skip)]
        bound: Option<Result<BoundVolume, String>>,
    }
    ClaimSource { claim_name: String, read_only: bool }
    EphemeralSource {}
    ImageSource { reference: String }
    /// A simulated PersistentVolume.
    BoundVolume { name: String, handle: String, claim_uid: String, is_recycled: bool }
    EmptyDir { medium: String, size_limit: Option<Quantity> }
    HostPath { path: String, r#type: String }
    ProjectedVolumeSource { sources: Option<Vec<VolumeProjection>>, default_mode: Option<u32> }
    /// One source of a volume's files.
    VolumeProjection {
        config_map: Option<ConfigReference>,
        secret: Option<ConfigReference>,
        #[serde(rename = "downwardAPI")]
        downward_api: Option<ConfigReference>,
        service_account_token: Option<ServiceAccountTokenProjection>,
        cluster_trust_bundle: Option<TrustBundleProjection>,
        pod_certificate: Option<PodCertificateProjection>,
    }
    PodCertificateProjection { credential_bundle_path: String, key_path: String, certificate_chain_path: String }
    ServiceAccountTokenProjection { audience: String, expiration_seconds: Option<u64>, path: String }

    Lifecycle { post_start: Option<Handler>, pre_stop: Option<Handler> }
    Probe {
        #[serde(flatten)]
        handler: Handler,
        initial_delay_seconds: u64,
        timeout_seconds: u64,
        period_seconds: u64,
        success_threshold: u32,
        failure_threshold: u32,
        termination_grace_period_seconds: Option<i64>,
    }
    /// What a probe or a lifecycle hook does.
    Handler {
        exec: Option<ExecAction>,
        http_get: Option<Endpoint>,
        tcp_socket: Option<Endpoint>,
        grpc: Option<Endpoint>,
        sleep: Option<SleepAction>,
    }
    ExecAction { command: Vec<String> }
    SleepAction { seconds: u64 }
    /// Where an HTTP, TCP or gRPC handler connects.
    Endpoint {
        host: String,
        port: IntOrString,
        scheme: String,
        path: String,
        http_headers: Vec<NameValue>,
        service: String,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub enum ProfileType {
    #[default]
    RuntimeDefault,
    Localhost,
    Unconfined,
}

/// Returns a path in a container as an absolute one, without `.`, `..` or repeated slashes.
pub fn clean_path(path: &str) -> String {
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

impl VolumeMount {
    /// Returns the cleaned `mountPath`.
    pub fn target(&self) -> String {
        clean_path(&self.mount_path)
    }

    pub fn has_sub_path(&self) -> bool {
        !self.sub_path.is_empty() || !self.sub_path_expr.is_empty()
    }
}

impl PodSpec {
    /// Reads the pod's spec from the API server.
    pub async fn fetch(client: &Client, pod: &Pod) -> anyhow::Result<Self> {
        let object = client.get(&Pod::RESOURCE, &pod.key()).await?;
        anyhow::ensure!(object.uid == pod.metadata.uid, "the pod was replaced");
        Ok(serde_json::from_value(object.value()?["spec"].take())?)
    }

    /// Returns the containers that the pod was created with, which leaves out the ephemeral ones.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers)
    }

    pub fn container(&self, name: &str) -> anyhow::Result<&Container> {
        let found = self.all_containers().find(|container| container.name == name);
        found.ok_or_else(|| anyhow::anyhow!("the pod has no container {name:?}"))
    }

    /// Returns the volumes that some container mounts. The runtime ignores the others.
    pub fn mounted_volumes(&self) -> impl Iterator<Item = &Volume> {
        let mounts = || self.all_containers().flat_map(|container| &container.volume_mounts);
        self.volumes.iter().filter(move |volume| mounts().any(|mount| mount.name == volume.name))
    }

    /// Returns the paths within this volume at which some container mounts another volume.
    pub fn nested_mount_points(&self, volume: &str) -> Vec<String> {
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
    /// Returns the simulated PersistentVolume that holds the volume's files, if one does.
    pub fn persistent(&self) -> Option<&BoundVolume> {
        self.bound.as_ref()?.as_ref().ok()
    }

    /// Returns whether no container may write to the volume, whatever its mount says.
    pub fn is_read_only(&self) -> bool {
        self.sources().is_some()
            || self.image.is_some()
            || self.persistent_volume_claim.as_ref().is_some_and(|claim| claim.read_only)
    }

    /// Returns the sources of the volume's files, or `None` if the agent does not fill it.
    pub fn sources(&self) -> Option<&[VolumeProjection]> {
        let VolumeProjection { config_map, secret, downward_api, .. } = &self.source;
        let single = (config_map.is_some() || secret.is_some() || downward_api.is_some()).then_some(&self.source);
        single
            .map(std::slice::from_ref)
            .or(self.projected.as_ref().map(|projected| projected.sources.as_deref().unwrap_or_default()))
    }
}
