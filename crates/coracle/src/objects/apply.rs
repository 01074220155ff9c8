//! Applies manifests. Namespaces and CustomResourceDefinitions go first, because other objects need them.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use coracle_api::{ObjectKey, ResourceId};
use coracle_client::{Backoff, ResourceInfo};
use coracle_proto::v1::PatchType;
use serde_json::Value;

use super::client_side_apply;
use super::fields::{condition, items, text};
use super::manifest::{self, Manifest};
use super::reference::resource_of;
use super::wait::{DEFAULT_TIMEOUT, Wait};
use super::writer::Writer;
use crate::connection::Connection;
use crate::error::{Error, Result};

const SERVICE_ACCOUNTS: ResourceId = ResourceId::of("", "v1", "serviceaccounts");

pub(crate) async fn apply_paths(connection: &Connection, paths: &[PathBuf]) -> Result<()> {
    apply_all(connection, manifest::read_all(paths)?).await
}

pub(crate) async fn apply_text(connection: &Connection, manifests: &str) -> Result<()> {
    let manifests = manifest::parse("text", manifests)?;
    if manifests.is_empty() {
        return Err(Error::new("the text has no objects"));
    }
    apply_all(connection, manifests).await
}

pub(crate) async fn apply_all(connection: &Connection, manifests: Vec<Manifest>) -> Result<()> {
    let (first, rest): (Vec<_>, Vec<_>) =
        manifests.into_iter().partition(|each| is_namespace(each) || is_definition(each));
    send_all(connection, &first).await?;
    for manifest in &first {
        wait_until_usable(connection, manifest).await.with_context(|| manifest.location.clone())?;
    }
    send_all(connection, &rest).await
}

async fn send_all(connection: &Connection, manifests: &[Manifest]) -> Result<()> {
    if !manifests.is_empty() {
        let served = connection.client().discover().await?;
        for manifest in manifests {
            send(connection, manifest, &served).await.with_context(|| manifest.location.clone())?;
        }
    }
    Ok(())
}

async fn send(connection: &Connection, manifest: &Manifest, served: &[ResourceInfo]) -> Result<()> {
    let Manifest { object, .. } = manifest;
    let kind = served.iter().find(|each| manifest.is(&resource_of(each).api_version(), &each.kind));
    let kind =
        kind.with_context(|| format!("the cluster has no kind {} in {}", object["kind"], object["apiVersion"]))?;
    let namespace = if kind.namespaced { manifest.namespace_or(connection.namespace()) } else { "" };
    let writer = Writer { connection, kind, key: ObjectKey::new(namespace, manifest.name()) };
    if manifest.name().is_empty() {
        return Ok(writer.create(object).await?);
    }
    match writer.patch(PatchType::Apply, object).await {
        Err(status) if client_side_apply::can_mend(&status) => client_side_apply::apply(&writer, object).await,
        // Server-side apply removes no field that an earlier client-side apply has set.
        Ok(applied) if client_side_apply::has_applied(&applied) => client_side_apply::apply(&writer, object).await,
        applied => Ok(applied.map(drop)?),
    }
}

async fn wait_until_usable(connection: &Connection, manifest: &Manifest) -> anyhow::Result<()> {
    let name = manifest.name();
    if is_definition(manifest) {
        let is_rejected = |crd: &Value| condition(crd, "NamesAccepted")["status"] == "False";
        let is_decided = |crd: &Value| is_rejected(crd) || condition(crd, "Established")["status"] == "True";
        let crd = Wait::for_condition(connection, &format!("crd/{name}"), is_decided).await?;
        ensure!(!is_rejected(&crd), "{name} is not served: {}", text(condition(&crd, "NamesAccepted"), "/message"));
        tokio::time::timeout(DEFAULT_TIMEOUT, wait_until_discovered(connection, &crd))
            .await
            .with_context(|| format!("{name} is not served"))??;
    } else if !name.is_empty()
        && connection.client().get(&SERVICE_ACCOUNTS, &ObjectKey::new("default", "default")).await.is_ok()
    {
        // The namespace `default` has its ServiceAccount, so the controller that creates them is running. Pods in the
        // new namespace are rejected until it has one too.
        Wait::for_condition(connection, &format!("serviceaccount/default -n {name}"), |_| true).await?;
    }
    Ok(())
}

/// Polls discovery, which is updated shortly after the CRD's status and cannot be watched.
async fn wait_until_discovered(connection: &Connection, crd: &Value) -> Result<()> {
    let group = text(crd, "/spec/group");
    let plural = text(crd, "/spec/names/plural");
    let versions = items(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true);
    let wanted: Vec<_> = versions.map(|version| ResourceId::new(group, text(version, "/name"), plural)).collect();
    let mut backoff = Backoff::default();
    loop {
        let served: Vec<_> = connection.client().discover().await?.iter().map(resource_of).collect();
        if wanted.iter().all(|resource| served.contains(resource)) {
            return Ok(());
        }
        backoff.wait().await;
    }
}

fn is_namespace(manifest: &Manifest) -> bool {
    manifest.is("v1", "Namespace")
}

fn is_definition(manifest: &Manifest) -> bool {
    manifest.is("apiextensions.k8s.io/v1", "CustomResourceDefinition")
}
