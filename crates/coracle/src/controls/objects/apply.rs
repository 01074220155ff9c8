//! Applying manifests in an order that works.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use coracle_api::{ObjectKey, ResourceId};
use coracle_client::{Backoff, ResourceInfo};
use coracle_proto::v1::api_client::ApiClient;
use coracle_proto::v1::{CreateRequest, FieldValidation, PatchRequest, PatchType, WriteOptions};
use serde_json::Value;

use super::manifest::{self, Manifest};
use super::reference::resource_of;
use super::wait::PATIENCE;
use super::{condition, items, text};
use crate::{Controls, Error, Result};

const ACCOUNTS: ResourceId = ResourceId::of("", "v1", "serviceaccounts");

impl Controls {
    /// Applies a YAML or JSON file, or each such file directly in a folder, by forced server-side apply.
    ///
    /// Namespaces and CustomResourceDefinitions go first, and can be used when this returns. If a file cannot be read,
    /// nothing is applied; at an object that the cluster refuses, applying stops. Either error names a file and a line.
    pub async fn apply(&self, path: impl AsRef<Path>) -> Result<()> {
        self.apply_paths(&[path.as_ref().to_owned()]).await
    }

    #[doc(hidden)]
    pub async fn apply_paths(&self, paths: &[PathBuf]) -> Result<()> {
        self.apply_all(manifest::read_all(paths)?).await
    }

    /// Like [`apply`](Self::apply), for YAML or JSON in a string.
    pub async fn apply_text(&self, manifests: &str) -> Result<()> {
        let manifests = manifest::parse("text", manifests)?;
        if manifests.is_empty() {
            return Err(Error::new("the text has no objects"));
        }
        self.apply_all(manifests).await
    }

    async fn apply_all(&self, manifests: Vec<Manifest>) -> Result<()> {
        let (first, rest): (Vec<_>, Vec<_>) =
            manifests.into_iter().partition(|each| is_namespace(each) || is_definition(each));
        self.send_all(&first).await?;
        for manifest in &first {
            self.usable(manifest).await.with_context(|| manifest.place.clone())?;
        }
        self.send_all(&rest).await
    }

    async fn send_all(&self, manifests: &[Manifest]) -> Result<()> {
        if !manifests.is_empty() {
            let served = self.client().discover().await?;
            for manifest in manifests {
                self.send(manifest, &served).await.with_context(|| manifest.place.clone())?;
            }
        }
        Ok(())
    }

    async fn send(&self, manifest: &Manifest, served: &[ResourceInfo]) -> Result<()> {
        let Manifest { object, .. } = manifest;
        let kind = served.iter().find(|each| manifest.is(&resource_of(each).api_version(), &each.kind));
        let kind =
            kind.with_context(|| format!("the cluster has no kind {} in {}", object["kind"], object["apiVersion"]))?;
        let namespace = match text(object, "/metadata/namespace") {
            _ if !kind.namespaced => "",
            "" => "default",
            namespace => namespace,
        };
        let (resource, namespace, json) = (kind.resource.clone(), namespace.to_owned(), object.to_string());
        let field_validation = FieldValidation::Strict.into();
        let options =
            Some(WriteOptions { field_manager: "coracle".to_owned(), field_validation, ..Default::default() });
        let mut api = ApiClient::new(self.transport());
        if manifest.name().is_empty() {
            api.create(CreateRequest { resource, namespace, json, options, ..Default::default() }).await?;
        } else {
            let (name, r#type, subresource) = (manifest.name().to_owned(), PatchType::Apply.into(), String::new());
            api.patch(PatchRequest { resource, namespace, name, subresource, r#type, json, options, force: true })
                .await?;
        }
        Ok(())
    }

    async fn usable(&self, manifest: &Manifest) -> anyhow::Result<()> {
        let name = manifest.name();
        if is_definition(manifest) {
            let refused = |crd: &Value| condition(crd, "NamesAccepted")["status"] == "False";
            let decided = |crd: &Value| refused(crd) || condition(crd, "Established")["status"] == "True";
            let crd = self.wait_for(&format!("crd/{name}"), decided).await?;
            ensure!(!refused(&crd), "{name} is not served: {}", text(condition(&crd, "NamesAccepted"), "/message"));
            tokio::time::timeout(PATIENCE, self.discovered(&crd))
                .await
                .with_context(|| format!("{name} is not served"))??;
        } else if !name.is_empty() && self.client().get(&ACCOUNTS, &ObjectKey::new("default", "default")).await.is_ok()
        {
            // Where a controller makes these accounts, a pod is refused until its namespace has one.
            self.wait_for(&format!("serviceaccount/default -n {name}"), |_| true).await?;
        }
        Ok(())
    }

    /// Discovery follows a definition's status by a moment, and cannot be watched.
    async fn discovered(&self, crd: &Value) -> Result<()> {
        let (group, plural) = (text(crd, "/spec/group"), text(crd, "/spec/names/plural"));
        let versions = items(&crd["spec"]["versions"]).iter().filter(|version| version["served"] == true);
        let wanted: Vec<_> = versions.map(|version| ResourceId::new(group, text(version, "/name"), plural)).collect();
        let mut backoff = Backoff::default();
        loop {
            let served: Vec<_> = self.client().discover().await?.iter().map(resource_of).collect();
            if wanted.iter().all(|resource| served.contains(resource)) {
                return Ok(());
            }
            backoff.wait().await;
        }
    }
}

fn is_namespace(manifest: &Manifest) -> bool {
    manifest.is("v1", "Namespace")
}

fn is_definition(manifest: &Manifest) -> bool {
    manifest.is("apiextensions.k8s.io/v1", "CustomResourceDefinition")
}
