//! The container that holds a pod's network and volumes.

use std::net::IpAddr;

use bollard::models::{ContainerCreateBody, HostConfig, Mount, MountType, MountVolumeOptions, VolumeCreateRequest};
use coracle_objects::Pod;

use crate::engine::{CONTAINER, IP, Labels, NAMESPACE, NODE, POD, SUBNET, UID, label, plain, short_digest};
use crate::node_setup::Site;
use crate::node_state::Shared;
use crate::pod_spec::{DnsConfig, Manifest, Pair, Volume};
use crate::proxy::DOMAIN;
use crate::tasks::VOLUMES;
use crate::{isolation, network, termination_message};

/// A volume is a folder on the engine's host, and Linux allows no longer name for one.
const MAX_VOLUME_NAME: usize = 255;

impl Shared {
    pub(crate) fn pod_labels(&self, pod: &Pod, more: &[(&str, &str)]) -> anyhow::Result<Labels> {
        let (meta, subnet) = (&pod.metadata, self.site()?.plan.subnet.to_string());
        let own =
            [(NODE, &self.node), (SUBNET, &subnet), (NAMESPACE, &meta.namespace), (POD, &meta.name), (UID, &meta.uid)];
        Ok(self.engine.labels(&[&own.map(|(key, value)| (key, value.as_str())), more].concat()))
    }

    /// How the names of the pod's containers and volumes begin.
    pub(crate) fn pod_name(&self, pod: &Pod) -> String {
        let meta = &pod.metadata;
        let uid: String = meta.uid.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
        format!("{}_{}_{}_{uid}", self.engine.prefix(), meta.namespace, meta.name)
    }

    pub(crate) fn volume_mount(&self, pod: &Pod, volume: &str, target: String) -> Mount {
        Mount {
            typ: Some(MountType::VOLUME),
            source: Some(fit_volume_name(format!("{}_{volume}", self.pod_name(pod)))),
            target: Some(target),
            volume_options: Some(MountVolumeOptions { no_copy: Some(true), ..Default::default() }),
            ..Default::default()
        }
    }

    /// Ends whatever is left of the pod's last sandbox, and starts a new one.
    pub(crate) async fn create_sandbox(&self, pod: &Pod, manifest: &Manifest, ip: IpAddr) -> anyhow::Result<()> {
        let (engine, site) = (&self.engine, self.site()?);
        self.halt(&pod.metadata.uid).await?;
        let mut mounts = Vec::new();
        let volumes = manifest.mounted_volumes().filter(|volume| volume.host_path.is_none());
        let volumes = Vec::from_iter(volumes.map(|volume| (volume.name.as_str(), in_memory(volume))));
        for (volume, driver_opts) in volumes.into_iter().chain([(termination_message::VOLUME, None)]) {
            let mount = self.volume_mount(pod, volume, format!("{VOLUMES}/{volume}"));
            let labels = Some(self.pod_labels(pod, &[])?);
            let request = VolumeCreateRequest { name: mount.source.clone(), labels, driver_opts, ..Default::default() };
            engine.api.create_volume(request).await.map_err(plain)?;
            mounts.push(mount);
        }
        let mut host = HostConfig {
            mounts: Some(mounts),
            ipc_mode: Some("shareable".to_owned()),
            sysctls: Some(isolation::sysctls(manifest)),
            // Something must reap the orphans of a shared process namespace.
            init: Some(manifest.share_process_namespace),
            network_mode: Some(format!("container:{}", Site::proxy(self))),
            ..Default::default()
        };
        if !manifest.host_network {
            let dns = resolver(manifest, &pod.metadata.namespace, site.plan.node.into());
            let aliases = manifest.host_aliases.iter();
            let aliases = aliases.flat_map(|it| it.hostnames.iter().map(|name| format!("{name}:{}", it.ip)));
            let option = |Pair { name, value }| value.map_or(name.clone(), |value| format!("{name}:{value}"));
            host = HostConfig {
                network_mode: Some(engine.prefix()),
                dns: Some(dns.nameservers),
                dns_search: Some(dns.searches),
                dns_options: Some(dns.options.into_iter().map(option).collect()),
                extra_hosts: Some(aliases.collect()),
                ..host
            };
        }
        let labels = self.pod_labels(pod, &[(CONTAINER, ""), (IP, &ip.to_string())])?;
        let may = ["NET_ADMIN", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"];
        let mut body = site.program.container(&["pause"], labels, &may, host);
        if !manifest.host_network {
            let (subdomain, namespace) = (&pod.spec.subdomain, &pod.metadata.namespace);
            body = ContainerCreateBody {
                hostname: Some(hostname(if pod.spec.hostname.is_empty() {
                    &pod.metadata.name
                } else {
                    &pod.spec.hostname
                })),
                domainname: (!subdomain.is_empty()).then(|| format!("{subdomain}.{namespace}.svc.{DOMAIN}")),
                networking_config: Some(network::placed(engine, ip.to_string())),
                ..body
            };
        }
        engine.launch(self.pod_name(pod), body).await.map(drop)
    }

    /// Kills the pod's containers and removes its sandbox. Their logs and the volumes stay.
    pub(crate) async fn halt(&self, uid: &str) -> anyhow::Result<()> {
        for container in self.engine.containers(&[(NODE, &self.node), (UID, uid)]).await? {
            let id = container.id.as_deref().unwrap_or_default();
            if label(&container.labels, CONTAINER).is_empty() {
                self.engine.remove(id).await?;
            } else if container.state == Some(bollard::models::ContainerSummaryStateEnum::RUNNING) {
                self.engine.signal(id, "SIGKILL").await?;
            }
        }
        Ok(())
    }
}

/// Whatever the agent fills may hold secrets, and so never reaches a disk.
fn in_memory(volume: &Volume) -> Option<Labels> {
    let size = match &volume.empty_dir {
        Some(folder) if folder.medium != "Memory" => return None,
        folder => folder.as_ref().and_then(|it| it.size_limit).filter(|size| !size.is_zero()),
    };
    let options = size.map_or("nodev".to_owned(), |size| format!("nodev,size={}", size.units()));
    let settings = [("type", "tmpfs".to_owned()), ("device", "tmpfs".to_owned()), ("o", options)];
    Some(settings.map(|(key, value)| (key.to_owned(), value)).into())
}

/// Leaves a name that fits as it is, so that the volumes of a running pod are found again after an upgrade.
fn fit_volume_name(mut name: String) -> String {
    if name.len() > MAX_VOLUME_NAME {
        let suffix = format!("_{}", short_digest(name.as_bytes()));
        name.replace_range(name.floor_char_boundary(MAX_VOLUME_NAME - suffix.len()).., &suffix);
    }
    name
}

pub(crate) fn hostname(name: &str) -> String {
    name.chars().take(63).collect::<String>().trim_end_matches(['-', '.']).to_owned()
}

/// The pod's `dnsConfig` on top of what its `dnsPolicy` gives. With no server, Docker uses the host's.
fn resolver(manifest: &Manifest, namespace: &str, node: IpAddr) -> DnsConfig {
    let mut dns = manifest.dns_config.clone();
    if !["Default", "None"].contains(&manifest.dns_policy.as_str()) {
        dns.nameservers.insert(0, node.to_string());
        dns.searches.splice(..0, [format!("{namespace}.svc.{DOMAIN}"), format!("svc.{DOMAIN}"), DOMAIN.to_owned()]);
        if dns.options.iter().all(|option| option.name != "ndots") {
            dns.options.push(Pair { name: "ndots".to_owned(), value: Some("5".to_owned()) });
        }
    }
    dns
}
