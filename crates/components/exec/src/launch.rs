//! Translates a container's spec into a command line, an environment and a list of mounts.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_agent::runtime::{ClusterInfo, Rejection};
use coracle_client::Informer;
use coracle_containers::environment::Environment;
use coracle_containers::pod_dns::{dns_config, pod_domain, pod_hostname};
use coracle_containers::pod_spec::{Container, NameValue, VolumeMount, clean_path};
use coracle_containers::proxy::{self, Service};
use coracle_containers::{files, termination_message};
use coracle_objects::Pod;
use serde_json::json;

use crate::protocol::{ContainerSetup, Filesystem, GATEWAY, Isolation, Mount};
use crate::sandbox::Sandbox;

const SERVICE_ACCOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The variables that an image would set, and that a program of the host needs to find its tools and libraries.
const HOST_VARIABLES: [&str; 2] = ["HOME", "PATH"];
/// The user of images that are built not to run as root.
const NON_ROOT_USER: u32 = 65532;

/// Everything that is needed to start a container's program.
pub(crate) struct Launch {
    pub(crate) spec: Container,
    pub(crate) command: Vec<String>,
    pub(crate) setup: ContainerSetup,
    /// The host's path of the file at `terminationMessagePath`.
    pub(crate) message_file: Option<PathBuf>,
}

/// What a [`Launch`] is made from.
pub(crate) struct LaunchInputs<'a> {
    pub(crate) sandbox: &'a Sandbox,
    pub(crate) cluster: &'a ClusterInfo,
    pub(crate) services: &'a Informer<Service>,
    pub(crate) pod: &'a Pod,
    pub(crate) spec: &'a Container,
    /// The mapped command, which takes the place of the image's program.
    pub(crate) program: &'a [String],
    pub(crate) default_dir: &'a Path,
}

/// Rejects a container whose volumes a program cannot be given. It must not start without them, because it would then
/// see, and write to, whatever the host has at those paths.
pub(crate) fn check_volumes(sandbox: &Sandbox, spec: &Container) -> Result<(), Rejection> {
    let pod_spec = &sandbox.context.pod_spec;
    for mount in &spec.volume_mounts {
        let mut volumes = pod_spec.volumes.iter().filter(|volume| volume.name == mount.name);
        let reason = if !volumes.any(|volume| volume.empty_dir.is_some() || volume.sources().is_some()) {
            "--exec gives a program only ConfigMap, Secret, downward API, projected and emptyDir volumes"
        } else if pod_spec.mounted_volumes().all(|volume| volume.name != mount.name) {
            "an ephemeral container gets only the volumes that another program of its pod mounts"
        } else if sandbox.holder.isolation == Isolation::None && mount.target() != SERVICE_ACCOUNT_PATH {
            &sandbox.shortfall
        } else {
            continue;
        };
        return Err(Rejection(format!("cannot mount the volume {:?} at {}: {reason}", mount.name, mount.target())));
    }
    Ok(())
}

impl LaunchInputs<'_> {
    /// The pod's volumes must have been written.
    pub(crate) async fn prepare(&self) -> anyhow::Result<Launch> {
        let Self { sandbox, spec, .. } = self;
        let (user, group) = self.user_and_group()?;
        let environment = self.environment().await?;
        let own_dir = spec.working_dir.as_deref().filter(|dir| !dir.is_empty()).map(clean_path).map(PathBuf::from);
        let mut command = self.program.to_vec();
        if own_dir.is_some() {
            command.iter_mut().for_each(|word| self.make_file_absolute(word));
        }
        command.extend(spec.command.iter().skip(1).chain(&spec.args).map(|word| environment.expand(word)));

        let mut message_file = None;
        let mut filesystem = None;
        if sandbox.holder.isolation != Isolation::None {
            let mut mounts = self.system_mounts()?;
            for mount in &spec.volume_mounts {
                mounts.push(self.volume_mount(mount, &environment)?);
            }
            if termination_message::has_message_file(spec) {
                let source = sandbox.path(&format!("message.{}", spec.name));
                termination_message::create(&source)?;
                message_file = Some(source.clone());
                mounts.push(Mount {
                    source,
                    target: clean_path(&spec.termination_message_path).into(),
                    is_read_only: false,
                });
            }
            let named = self.program.iter().map(|word| self.default_dir.join(word));
            filesystem = Some(Filesystem {
                staging: self.empty_dir("staging")?,
                mounts,
                kept: named.chain([self.default_dir.to_owned()]).filter(|path| path.exists()).collect(),
                is_read_only: spec.security_context.read_only_root_filesystem,
                user,
                group,
            });
        }
        // Only a mount namespace can give the program a folder that the host lacks.
        let own_dir = own_dir.filter(|dir| filesystem.is_some() || dir.is_dir());
        let working_dir = own_dir.unwrap_or_else(|| self.default_dir.to_owned());
        let setup = ContainerSetup { environment: environment.0, working_dir, filesystem };
        Ok(Launch { spec: (*spec).clone(), command, setup, message_file })
    }

    /// Keeps a word such as `operator.py` valid in another working directory.
    fn make_file_absolute(&self, word: &mut String) {
        let path = self.default_dir.join(&*word);
        if let Some(absolute) = path.to_str().filter(|_| path.is_file()) {
            absolute.clone_into(word);
        }
    }

    fn user_and_group(&self) -> Result<(u32, u32), Rejection> {
        let of_pod = &self.sandbox.context.pod_spec.security_context;
        let own = &self.spec.security_context;
        let must_not_be_root = own.run_as_non_root.or(of_pod.run_as_non_root) == Some(true);
        let user = match (own.run_as_user.or(of_pod.run_as_user), rustix::process::geteuid().as_raw()) {
            (Some(0), _) if must_not_be_root => {
                return Err(Rejection("the container has runAsNonRoot, and would run as root".to_owned()));
            }
            (Some(user), _) => user,
            (None, 0) if must_not_be_root => NON_ROOT_USER,
            (None, host_user) => host_user,
        };
        Ok((user, own.run_as_group.or(of_pod.run_as_group).unwrap_or(rustix::process::getegid().as_raw())))
    }

    async fn environment(&self) -> anyhow::Result<Environment> {
        let context = &self.sandbox.context;
        let server = proxy::api_server_addresses(&self.cluster.servers).pop().unwrap_or_default();
        let (host, port) = server.rsplit_once(':').unwrap_or_default();
        // Off the pods' network, the variables of Services would name addresses that must not be dialled.
        let in_cluster = match self.sandbox.holder.isolation {
            Isolation::Full { .. } => Environment::for_pod(context, self.services).await,
            Isolation::HostNetwork => Environment(BTreeMap::from([
                ("KUBERNETES_SERVICE_HOST".to_owned(), host.trim_matches(['[', ']']).to_owned()),
                ("KUBERNETES_SERVICE_PORT".to_owned(), port.to_owned()),
            ])),
            Isolation::None => Environment(BTreeMap::from([("KUBECONFIG".to_owned(), self.write_kubeconfig()?)])),
        };
        let downward_api = context.downward_api(self.pod);
        let mut environment = in_cluster.with_container_variables(self.spec, &downward_api, self.sandbox).await?;
        // These come last, because `$(NAME)` does not see an image's variables. A log must not wait in Python's buffer.
        let from_host = HOST_VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
        for (name, value) in
            from_host.chain([("HOSTNAME", pod_hostname(self.pod)), ("PYTHONUNBUFFERED", "1".to_owned())])
        {
            environment.0.entry(name.to_owned()).or_insert(value);
        }
        Ok(environment)
    }

    /// Writes a kubeconfig with the pod's token, and returns its path. A pod without a token gets one too, so that its
    /// program does not fall back on the user's own.
    fn write_kubeconfig(&self) -> anyhow::Result<String> {
        let mount = self.spec.volume_mounts.iter().find(|mount| mount.target() == SERVICE_ACCOUNT_PATH);
        let user = match mount.map(|mount| self.sandbox.volume_dir(&mount.name).join("token")) {
            // Some clients read only `token`. Those that read `tokenFile` get each new token.
            Some(file) => {
                json!({"token": fs::read_to_string(&file).context("cannot read the token")?, "tokenFile": file})
            }
            None => json!({}),
        };
        let authority = BASE64_STANDARD.encode(&self.cluster.authority);
        let cluster = json!({"server": self.cluster.servers.first(), "certificate-authority-data": authority});
        let context = json!({"cluster": "coracle", "user": "pod", "namespace": self.pod.metadata.namespace});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "pod",
            "clusters": [{"name": "coracle", "cluster": cluster}],
            "users": [{"name": "pod", "user": user}],
            "contexts": [{"name": "pod", "context": context}],
        });
        let path = self.sandbox.path(&format!("kubeconfig.{}", self.spec.name));
        fs::write(&path, kubeconfig.to_string())?;
        Ok(path.to_string_lossy().into_owned())
    }

    fn volume_mount(&self, mount: &VolumeMount, environment: &Environment) -> anyhow::Result<Mount> {
        let volumes = &self.sandbox.context.pod_spec.volumes;
        let is_projected = volumes.iter().any(|volume| volume.name == mount.name && volume.sources().is_some());
        let dir = self.sandbox.volume_dir(&mount.name);
        let target = mount.target();
        ensure!(target != "/", Rejection(format!("cannot mount {:?} over the host's whole file system", mount.name)));
        let sub_path = files::resolve(&dir, &environment.sub_path(mount));
        let sub_path = sub_path.map_err(|error| Rejection(format!("cannot mount {:?}: {error:#}", mount.name)))?;
        let source = dir.join(sub_path).components().collect();
        Ok(Mount { source, target: target.into(), is_read_only: mount.read_only || is_projected })
    }

    fn empty_dir(&self, name: &str) -> std::io::Result<PathBuf> {
        let path = self.sandbox.path(name);
        fs::create_dir_all(&path).map(|()| path)
    }

    /// Hides the user's kubeconfig, which some clients prefer to the pod's token, and sets up the pod's name resolution.
    fn system_mounts(&self) -> anyhow::Result<Vec<Mount>> {
        let mut mounts = Vec::new();
        let kube_dir = std::env::var_os("HOME").map(|home| Path::new(&home).join(".kube"));
        if let Some(target) = kube_dir.filter(|dir| dir.is_absolute() && dir.is_dir()) {
            let source = self.empty_dir(&format!("kube.{}", self.spec.name))?;
            mounts.push(Mount { source, target, is_read_only: false });
        }
        if self.sandbox.has_own_network() {
            // The host's own nsswitch.conf may ask a daemon of the host, which knows nothing of the cluster.
            let name_services = "passwd: files\ngroup: files\nhosts: files dns\n".to_owned();
            for (name, text) in
                [("hosts", self.hosts()), ("resolv.conf", self.resolv_conf()), ("nsswitch.conf", name_services)]
            {
                let source = self.sandbox.path(&format!("{name}.{}", self.spec.name));
                fs::write(&source, text)?;
                mounts.push(Mount { source, target: Path::new("/etc").join(name), is_read_only: true });
            }
        }
        Ok(mounts)
    }

    fn hosts(&self) -> String {
        let context = &self.sandbox.context;
        let hostname = pod_hostname(self.pod);
        let full_name = pod_domain(self.pod).map(|domain| format!("{hostname}.{domain} ")).unwrap_or_default();
        let mut lines = vec![format!("127.0.0.1 localhost\n::1 localhost\n{} {full_name}{hostname}", context.ip)];
        lines.extend(
            context.pod_spec.host_aliases.iter().map(|alias| format!("{} {}", alias.ip, alias.hostnames.join(" "))),
        );
        lines.join("\n") + "\n"
    }

    fn resolv_conf(&self) -> String {
        let dns = dns_config(&self.sandbox.context.pod_spec, &self.pod.metadata.namespace, GATEWAY.into());
        let option = |NameValue { name, value }| value.map_or(name.clone(), |value| format!("{name}:{value}"));
        let options = Vec::from_iter(dns.options.into_iter().map(option));
        let servers = dns.nameservers.into_iter().map(|server| ("nameserver", server));
        let lines = servers.chain([("search", dns.searches.join(" ")), ("options", options.join(" "))]);
        lines.filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!("{key} {value}\n")).collect()
    }
}
