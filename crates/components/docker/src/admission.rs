//! Deciding whether a pod can run as it asks to, and finding the RuntimeClass and the seccomp profiles that it names.

use std::path::{Component, Path};

use anyhow::{Context, ensure};
use coracle_api::{ObjectKey, ResourceId};

use crate::isolation::{self, Profiles, SECCOMP};
use crate::node_state::Shared;
use crate::pod_spec::{Container, Manifest};
use crate::policy;
use coracle_agent::runtime::Refusal;

const RUNTIME_CLASSES: ResourceId = ResourceId::of("node.k8s.io", "v1", "runtimeclasses");

impl Shared {
    /// Refuses a pod that cannot have all of its isolation, and names every field that is in the way.
    pub(crate) async fn admit(&self, manifest: &Manifest) -> anyhow::Result<()> {
        let features = &self.engine.features;
        policy::check(manifest, features, self.config.allow_privileged)?;
        let mut faults = isolation::unsupported(manifest, features, &self.config.allowed_unsafe_sysctls);
        if let Err(error) = self.runtime_handler(manifest).await {
            faults.push(error.downcast::<Refusal>()?.0);
        }
        for container in manifest.all_containers() {
            faults.extend(self.security_options(manifest, container).await.err().map(|refusal| refusal.0));
        }
        faults.sort();
        faults.dedup();
        ensure!(faults.is_empty(), Refusal(format!("the Docker runtime cannot apply {}", faults.join("; "))));
        Ok(())
    }

    /// The Docker runtime that the pod's RuntimeClass names. `None` is the engine's default.
    pub(crate) async fn runtime_handler(&self, manifest: &Manifest) -> anyhow::Result<Option<String>> {
        let name = &manifest.runtime_class_name;
        if name.is_empty() {
            return Ok(None);
        }
        let class = match self.client.get(&RUNTIME_CLASSES, &ObjectKey::cluster(name)).await {
            Err(error) if error.is_not_found() => {
                return Err(Refusal(format!("runtimeClassName: RuntimeClass {name:?} not found")).into());
            }
            class => class?.value()?,
        };
        let handler = class["handler"].as_str().unwrap_or_default().to_owned();
        let runtimes = &self.engine.features.runtimes;
        ensure!(
            runtimes.contains(&handler),
            Refusal(format!(
                "runtimeClassName: the handler {handler:?} is none of Docker's runtimes ({})",
                runtimes.join(", ")
            ))
        );
        Ok(Some(handler))
    }

    /// Docker's `SecurityOpt` for the container.
    pub(crate) async fn security_options(
        &self,
        manifest: &Manifest,
        container: &Container,
    ) -> Result<Vec<String>, Refusal> {
        let profiles = Profiles::of(manifest, container);
        let mut seccomp = None;
        if let Some(name) = profiles.seccomp_file() {
            let root = &self.config.seccomp_profile_root;
            let refuse = |error| Refusal(format!("{SECCOMP}: cannot load {name:?} from {}: {error:#}", root.display()));
            seccomp = Some(read_seccomp_profile(root, Path::new(name)).await.map_err(refuse)?);
        }
        let mut options = profiles.security_options(seccomp.as_deref());
        if container.security_context.allow_privilege_escalation == Some(false) {
            options.push("no-new-privileges".to_owned());
        }
        Ok(options)
    }
}

async fn read_seccomp_profile(root: &Path, name: &Path) -> anyhow::Result<String> {
    let is_below = name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    ensure!(is_below, "the path must be relative, and without \"..\"");
    let text = tokio::fs::read(root.join(name)).await?;
    let profile: serde_json::Value = serde_json::from_slice(&text).context("it is not JSON")?;
    // Docker runs a container without any filter if its profile is empty.
    ensure!(profile["defaultAction"].as_str().is_some_and(|action| !action.is_empty()), "it has no defaultAction");
    Ok(profile.to_string())
}
