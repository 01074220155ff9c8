//! Filling a pod's volumes, and keeping them current while it runs.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use coracle_api::{Clock, ObjectKey, ResourceId};
use coracle_client::{Backoff, Informer, Selection};
use coracle_objects::PartialObjectMetadata;
use serde_json::json;
use tokio::time::Instant;

use crate::config_data::Kind;
use crate::pod_spec::{Reference, Source, Token, Volume};
use crate::pod_worker::Guest;
use crate::tasks::{self, Contents, File};

const SERVICE_ACCOUNTS: ResourceId = ResourceId::of("", "v1", "serviceaccounts");
const DEFAULT_MODE: u32 = 0o644;
/// How often tokens are checked for their age.
const PERIOD: Duration = Duration::from_secs(60);
const TASK_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_TOKEN_USE: Duration = Duration::from_secs(24 * 3600);

/// What the sandbox was last given.
#[derive(Default)]
pub(crate) struct Furnished {
    volumes: Option<Vec<tasks::Volume>>,
    /// By volume and path: each token, and when to replace it.
    tokens: HashMap<(String, String), (String, Instant)>,
}

fn file(bytes: impl AsRef<[u8]>, mode: u32) -> File {
    File { base64: BASE64_STANDARD.encode(bytes), mode }
}

impl Guest {
    /// Writes the volumes that have changed. The first time, it also gives the pod its route to Services.
    pub(crate) async fn furnish(&self) -> anyhow::Result<()> {
        let (mut furnished, site) = (self.furnished.lock().await, self.shared.site()?);
        let (mut volumes, group) = (Vec::new(), self.manifest.security_context.fs_group);
        for volume in self.manifest.mounted_volumes().filter(|volume| volume.host_path.is_none()) {
            let contents = self.contents(volume, &mut furnished).await;
            let written = furnished.volumes.iter().flatten().find(|it| it.name == volume.name);
            volumes.push(match (contents, written) {
                (Ok(contents), _) => {
                    let mount_points = self.manifest.nested_mount_points(&volume.name);
                    tasks::Volume { name: volume.name.clone(), group, contents, mount_points }
                }
                // A source that is gone leaves its files as they were, and does not hold up the other volumes.
                (Err(_), Some(written)) => written.clone(),
                (Err(_), None) if self.is_adopted => continue,
                (Err(error), None) => return Err(error.context(format!("cannot fill the volume {:?}", volume.name))),
            });
        }
        let is_new = |volume: &&tasks::Volume| !furnished.volumes.iter().flatten().any(|old| old == *volume);
        let changed: Vec<_> = volumes.iter().filter(is_new).collect();
        if furnished.volumes.is_none() || !changed.is_empty() {
            let (services, node) = (self.shared.cluster.service_cidr.to_string(), site.plan.node.to_string());
            let task = ["furnish", &services, &node];
            let task = if self.manifest.host_network { &task[..2] } else { &task };
            let line = serde_json::to_string(&changed)? + "\n";
            self.in_sandbox(task, line.as_bytes()).await?;
        }
        furnished.volumes = Some(volumes);
        Ok(())
    }

    /// Has a deadline, so that a command that Docker loses track of does not hold the pod for ever.
    pub(crate) async fn in_sandbox(&self, task: &[&str], input: &[u8]) -> anyhow::Result<String> {
        let command = self.shared.site()?.program.command(task);
        let outcome = tokio::time::timeout(TASK_TIMEOUT, self.shared.engine.run(&self.sandbox, command, input)).await;
        outcome.context("the pod's sandbox does not answer")?
    }

    async fn contents(&self, volume: &Volume, furnished: &mut Furnished) -> anyhow::Result<Option<Contents>> {
        let (Some(sources), mut contents) = (volume.sources(), Contents::new()) else { return Ok(None) };
        let (pod, mode) =
            (self.pod(), volume.projected.as_ref().and_then(|it| it.default_mode).unwrap_or(DEFAULT_MODE));
        for Source { config_map, secret, downward_api, service_account_token } in sources {
            if let Some((kind, from)) = Kind::of(config_map, secret) {
                contents.extend(self.files(kind, from, from.default_mode.unwrap_or(mode)).await?);
            }
            for (from, item) in downward_api.iter().flat_map(|from| from.items.iter().map(move |item| (from, item))) {
                let value = self.facts(&pod)?.value(&item.origin, "")?;
                contents.insert(item.path.clone(), file(value, item.mode.or(from.default_mode).unwrap_or(mode)));
            }
            if let Some(token) = service_account_token {
                let key = (volume.name.clone(), token.path.clone());
                let (value, due) = match furnished.tokens.get(&key).filter(|(_, due)| Instant::now() < *due) {
                    Some(current) => current.clone(),
                    None => self.request_token(token).await?,
                };
                contents.insert(token.path.clone(), file(&value, mode));
                furnished.tokens.insert(key, (value, due));
            }
        }
        Ok(Some(contents))
    }

    async fn files(&self, kind: Kind, from: &Reference, mode: u32) -> anyhow::Result<Contents> {
        let data = kind.read(&self.shared.client, &self.key.namespace, from).await?;
        if from.items.is_empty() {
            return Ok(data.values.into_iter().map(|(key, value)| (key, file(value, mode))).collect());
        }
        let mut contents = Contents::new();
        for item in &from.items {
            let value = data.get(&item.key, from)?;
            contents.extend(value.map(|value| (item.path.clone(), file(value, item.mode.unwrap_or(mode)))));
        }
        Ok(contents)
    }

    async fn request_token(&self, token: &Token) -> anyhow::Result<(String, Instant)> {
        let seconds = token.expiration_seconds.unwrap_or(3600);
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {
            "audiences": Vec::from_iter(Some(&token.audience).filter(|audience| !audience.is_empty())),
            "expirationSeconds": seconds,
            "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": self.key.name, "uid": self.uid},
        }});
        let account = ObjectKey::new(&self.key.namespace, &self.manifest.service_account_name);
        let answer =
            self.shared.client.create_subresource(&SERVICE_ACCOUNTS, &account, "token", &request).await?.value()?;
        let value = answer["status"]["token"].as_str().context("the API server gave no token")?;
        Ok((value.to_owned(), Instant::now() + Duration::from_secs(seconds / 5 * 4).min(LONGEST_TOKEN_USE)))
    }

    pub(crate) async fn keep_furnished(self: Arc<Self>) {
        let sources = self.manifest.mounted_volumes().filter_map(Volume::sources).flatten();
        let named =
            sources.filter_map(|it| Kind::of(&it.config_map, &it.secret)).map(|(kind, from)| (kind, &from.name));
        let watch = |(kind, name): (Kind, &String)| {
            let (namespace, field_selector) = (self.key.namespace.clone(), format!("metadata.name={name}"));
            let (selection, stale) =
                (Selection { namespace, field_selector, ..Default::default() }, self.stale.clone());
            Informer::<PartialObjectMetadata>::start(&self.shared.client, kind.resource(), selection)
                .on_change(move |_, _| stale.notify_one())
        };
        let _watches: Vec<_> = BTreeSet::from_iter(named).into_iter().map(watch).collect();
        let clock = Clock::system();
        loop {
            let mut backoff = Backoff::default();
            while let Err(error) = self.furnish().await {
                tracing::debug!(pod = %self.key, "cannot update the volumes: {error:#}");
                backoff.wait().await;
            }
            tokio::select! {
                () = self.stale.notified() => {}
                () = clock.sleep(PERIOD) => {}
            }
        }
    }
}
