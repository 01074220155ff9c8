//! Writes the contents of a pod's volumes, and keeps them up to date while it runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use coracle_agent::pod_certificates::{Credential, ProjectionKey};
use coracle_agent::runtime::RuntimeFuture;
use coracle_agent::trust_bundles;
use coracle_api::{Clock, ObjectKey, ResourceId};
use coracle_client::{Backoff, Informer, Selection};
use coracle_objects::PartialObjectMetadata;
use serde_json::json;
use tokio::time::Instant;

use crate::config_data::ConfigKind;
use crate::files::{self, Contents, File};
use crate::pod_context::{PodContext, VolumeState};
use crate::pod_spec::{ConfigReference, ServiceAccountTokenProjection, Volume, VolumeProjection};

const SERVICE_ACCOUNTS: ResourceId = ResourceId::of("", "v1", "serviceaccounts");
const DEFAULT_MODE: u32 = 0o644;
/// How often the volumes are synced without a reason, which is when tokens and trust bundles are checked.
const RESYNC_PERIOD: Duration = Duration::from_secs(60);

/// As under the kubelet, a token is replaced after this long, or after 80% of its lifetime if that is sooner.
const MAX_TOKEN_AGE: Duration = Duration::from_secs(24 * 3600);

fn file(bytes: impl AsRef<[u8]>, mode: u32) -> File {
    File { base64: BASE64_STANDARD.encode(bytes), mode }
}

/// A pod's sandbox, as the holder of its volumes.
pub trait VolumeWriter: Send + Sync {
    fn context(&self) -> &PodContext;

    /// Writes these volumes. The first call is made even if there are none.
    fn write_volumes<'a>(&'a self, volumes: &'a [&files::Volume]) -> RuntimeFuture<'a>;

    /// Returns the text of a file in one of the volumes, as [`files::read`] does.
    fn read_file<'a>(&'a self, volume: &'a str, path: &'a str) -> RuntimeFuture<'a, String>;
}

/// Writes the volumes that have changed.
pub async fn sync(writer: &dyn VolumeWriter) -> anyhow::Result<()> {
    let sandbox = writer.context();
    let mut volume_state = sandbox.volume_state.lock().await;
    let mut volumes = Vec::new();
    let group = sandbox.pod_spec.security_context.fs_group;
    let is_written = |it: &&Volume| it.host_path.is_none() && it.bound.is_none() && it.image.is_none();
    for volume in sandbox.pod_spec.mounted_volumes().filter(is_written) {
        let contents = volume_contents(sandbox, volume, &mut volume_state).await;
        let written = volume_state.volumes.iter().flatten().find(|written| written.name == volume.name);
        volumes.push(match (contents, written) {
            (Ok(contents), _) => {
                let mount_points = sandbox.pod_spec.nested_mount_points(&volume.name);
                files::Volume { name: volume.name.clone(), group, contents, mount_points }
            }
            // If a source has been deleted, its files stay as they were, and the other volumes are still updated.
            (Err(_), Some(written)) => written.clone(),
            (Err(_), None) if sandbox.is_adopted => continue,
            (Err(error), None) => return Err(error.context(format!("cannot fill the volume {:?}", volume.name))),
        });
    }
    let is_new = |volume: &&files::Volume| !volume_state.volumes.iter().flatten().any(|old| old == *volume);
    let changed: Vec<_> = volumes.iter().filter(is_new).collect();
    if volume_state.volumes.is_none() || !changed.is_empty() {
        writer.write_volumes(&changed).await?;
    }
    volume_state.volumes = Some(volumes);
    Ok(())
}

/// Returns the files of a volume, or `None` for a volume that the pod's containers fill.
async fn volume_contents(
    sandbox: &PodContext,
    volume: &Volume,
    volume_state: &mut VolumeState,
) -> anyhow::Result<Option<Contents>> {
    let Some(sources) = volume.sources() else { return Ok(None) };
    let mut contents = Contents::new();
    let pod = sandbox.pod();
    let mode = volume.projected.as_ref().and_then(|projected| projected.default_mode).unwrap_or(DEFAULT_MODE);
    for (index, source) in sources.iter().enumerate() {
        let VolumeProjection {
            config_map,
            secret,
            downward_api,
            service_account_token,
            cluster_trust_bundle,
            pod_certificate,
        } = source;
        if let Some((kind, reference)) = ConfigKind::of(config_map, secret) {
            contents.extend(config_files(sandbox, kind, reference, reference.default_mode.unwrap_or(mode)).await?);
        }
        for (reference, item) in
            downward_api.iter().flat_map(|reference| reference.items.iter().map(move |item| (reference, item)))
        {
            let value = sandbox.downward_api(&pod).value(&item.origin, "")?;
            contents.insert(item.path.clone(), file(value, item.mode.or(reference.default_mode).unwrap_or(mode)));
        }
        if let Some(projection) = cluster_trust_bundle {
            let certificates = trust_bundles::read(&sandbox.node.client, projection).await?;
            contents
                .insert(projection.path.clone(), file(certificates.context("no ClusterTrustBundle matches")?, mode));
        }
        if let Some(paths) = pod_certificate {
            let projection = ProjectionKey { pod_uid: sandbox.uid.clone(), volume: volume.name.clone(), index };
            let credential = sandbox.node.pod_certificates.get(&projection);
            let Credential { key, chain } = credential.context("credential bundle is not issued yet")?;
            let bundle = format!("{key}{chain}");
            let files = [
                (&paths.credential_bundle_path, bundle),
                (&paths.key_path, key),
                (&paths.certificate_chain_path, chain),
            ];
            let wanted = files.into_iter().filter(|(path, _)| !path.is_empty());
            contents.extend(wanted.map(|(path, text)| (path.clone(), file(text, mode))));
        }
        if let Some(token) = service_account_token {
            let key = (volume.name.clone(), token.path.clone());
            let (value, renew_at) =
                match volume_state.tokens.get(&key).filter(|(_, renew_at)| Instant::now() < *renew_at) {
                    Some(current) => current.clone(),
                    None => request_token(sandbox, token).await?,
                };
            contents.insert(token.path.clone(), file(&value, mode));
            volume_state.tokens.insert(key, (value, renew_at));
        }
    }
    Ok(Some(contents))
}

/// Returns the files for a ConfigMap or a Secret: one for each key, or only those in `items`.
async fn config_files(
    sandbox: &PodContext,
    kind: ConfigKind,
    reference: &ConfigReference,
    mode: u32,
) -> anyhow::Result<Contents> {
    let data = kind.read(&sandbox.node.client, &sandbox.key.namespace, reference).await?;
    if reference.items.is_empty() {
        return Ok(data.values.into_iter().map(|(key, value)| (key, file(value, mode))).collect());
    }
    let mut contents = Contents::new();
    for item in &reference.items {
        let value = data.get(&item.key, reference)?;
        contents.extend(value.map(|value| (item.path.clone(), file(value, item.mode.unwrap_or(mode)))));
    }
    Ok(contents)
}

/// Requests a service account token that is bound to the pod. Returns it with the time to replace it.
async fn request_token(
    sandbox: &PodContext,
    token: &ServiceAccountTokenProjection,
) -> anyhow::Result<(String, Instant)> {
    let seconds = token.expiration_seconds.unwrap_or(3600);
    let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {
        "audiences": Vec::from_iter(Some(&token.audience).filter(|audience| !audience.is_empty())),
        "expirationSeconds": seconds,
        "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": sandbox.key.name, "uid": sandbox.uid},
    }});
    let account = ObjectKey::new(&sandbox.key.namespace, &sandbox.pod_spec.service_account_name);
    let response =
        sandbox.node.client.create_subresource(&SERVICE_ACCOUNTS, &account, "token", &request).await?.value()?;
    let value = response["status"]["token"].as_str().context("the API server gave no token")?;
    Ok((value.to_owned(), Instant::now() + Duration::from_secs(seconds / 5 * 4).min(MAX_TOKEN_AGE)))
}

/// Syncs the volumes whenever one of their sources changes, and never returns.
pub async fn keep_in_sync(writer: Arc<dyn VolumeWriter>) {
    let sandbox = writer.context();
    let sources = || sandbox.pod_spec.mounted_volumes().filter_map(Volume::sources).flatten();
    let has_certificates = sources().any(|source| source.pod_certificate.is_some());
    let mut issued = sandbox.node.pod_certificates.subscribe();
    let objects = sources()
        .filter_map(|source| ConfigKind::of(&source.config_map, &source.secret))
        .map(|(kind, reference)| (kind, &reference.name));
    let watch = |(kind, name): (ConfigKind, &String)| {
        let namespace = sandbox.key.namespace.clone();
        let field_selector = format!("metadata.name={name}");
        let selection = Selection { namespace, field_selector, ..Default::default() };
        let volumes_changed = sandbox.volumes_changed.clone();
        Informer::<PartialObjectMetadata>::start(&sandbox.node.client, kind.resource(), selection)
            .on_change(move |_, _| volumes_changed.notify_one())
    };
    let _watches: Vec<_> = BTreeSet::from_iter(objects).into_iter().map(watch).collect();
    let clock = Clock::system();
    loop {
        let mut backoff = Backoff::default();
        while let Err(error) = sync(&*writer).await {
            tracing::debug!(pod = %sandbox.key, "cannot update the volumes: {error:#}");
            backoff.wait().await;
        }
        tokio::select! {
            () = sandbox.volumes_changed.notified() => {}
            _ = issued.changed(), if has_certificates => {}
            () = clock.sleep(RESYNC_PERIOD) => {}
        }
    }
}
