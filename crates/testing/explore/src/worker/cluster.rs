//! A run's cluster, and what the explorer does to it as a user would.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use coracle::Controls;
use coracle::manifest::Manifest;
use coracle_api::{ObjectKey, ResourceId};
use coracle_client::{Client, Patch, Transport};
use coracle_host::Host;
use coracle_kubeconfig::Kubeconfig;
use coracle_kubeconfig::write_kubeconfig;
use coracle_registry::Registry;
use coracle_registry::catalog::ResourceInfo;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::interceptor::{ControllerInterceptor, Shared};
use super::observer::kind_name;
use super::{StartHost, pod_controller};
use crate::Options;
use crate::state::{ObjectId, object_id};

/// The controller's user, unless it runs as a ServiceAccount.
const ADMIN_USER: &str = "controller";
const CONTROLLER_LOG: &str = "controller.log";
/// A deleted namespace stays for five seconds, as in Kubernetes. The clock skips them.
const NAMESPACE_DELETION_DELAY: Duration = Duration::from_secs(6);

pub(super) struct Cluster {
    host: Host,
    pub(super) controls: Controls,
    client: Client,
    pub(super) controller_kubeconfig: PathBuf,
    /// The controller's ServiceAccount, unless it is an administrator.
    pub(super) account: Option<ObjectKey>,
    /// Last, so that the cluster has stopped before its folder is removed.
    dir: TempDir,
}

/// An object that a step applies.
#[derive(Clone)]
pub(super) struct Located {
    pub(super) served: Arc<ResourceInfo>,
    pub(super) key: ObjectKey,
}

impl Located {
    pub(super) fn id(&self) -> ObjectId {
        object_id(&kind_name(&self.served), &self.key.namespace, &self.key.name)
    }
}

impl Cluster {
    /// Starts a cluster, applies the files of `-f`, and writes the controller's kubeconfig.
    pub(super) async fn start(
        options: &Options,
        manifests: Vec<Manifest>,
        parent_dir: &Path,
        shared: Arc<Shared>,
        start_host: StartHost,
    ) -> Result<Self> {
        let dir = tempfile::tempdir_in(parent_dir).context("cannot make a temporary folder")?;
        let mut account =
            options.service_account.as_deref().map(|account| coracle::name::service_account(account, "default"));
        let user = Arc::<OnceLock<String>>::default();
        let interceptor_state = shared.clone();
        let interceptor_user = user.clone();
        let layer = move |others| {
            Arc::new(ControllerInterceptor { shared: interceptor_state, user: interceptor_user, others }) as _
        };
        let host = start_host(dir.path().to_owned(), Box::new(layer)).await?;
        shared.reader.get_or_init(|| host.registry().reader().clone());

        let controls = Controls::connect(host.kubeconfig()).await?;
        controls.apply_manifests(manifests).await?;
        if let Some(controller) = &options.pod_controller {
            let found = pod_controller::find_account(controller, host.registry().reader(), account)?;
            controller.gate.select(found.clone(), File::create(dir.path().join(CONTROLLER_LOG))?);
            account = Some(found);
        }
        let user_name = user.get_or_init(|| match &account {
            Some(key) => format!("system:serviceaccount:{}:{}", key.namespace, key.name),
            None => ADMIN_USER.to_owned(),
        });
        let client = Client::new(Transport::dial(&Kubeconfig::read(host.kubeconfig())?)?, "coracle-explore");
        let kubeconfig = match account.as_ref().filter(|_| options.pod_controller.is_none()) {
            Some(key) => {
                let credentials = controls.service_account_credentials(user_name).await;
                credentials.with_context(|| format!("--service-account {key}"))?
            }
            None => host.admins()(ADMIN_USER),
        };
        let controller_kubeconfig = write_kubeconfig(dir.path(), &kubeconfig)?;
        Ok(Self { host, controls, client, controller_kubeconfig, account, dir })
    }

    pub(super) fn registry(&self) -> &Registry {
        self.host.registry()
    }

    /// An administrator's kubeconfig.
    pub(super) fn kubeconfig(&self) -> &Path {
        self.host.kubeconfig()
    }

    pub(super) fn controller_log(&self) -> PathBuf {
        self.dir.path().join(CONTROLLER_LOG)
    }

    /// Where each manifest's object is stored. Manifests of kinds that are not served are left out.
    pub(super) fn locate(&self, manifests: &[Manifest]) -> Vec<Located> {
        let kinds = self.registry().catalog().snapshot();
        let locate = |manifest: &Manifest| {
            let served = kinds.all().find(|served| manifest.is(&served.api_version, &served.kind.name))?.clone();
            let key = ObjectKey::new(if served.kind.namespaced { manifest.namespace() } else { "" }, manifest.name());
            Some(Located { served, key })
        };
        manifests.iter().filter_map(locate).collect()
    }

    /// The schemas of the custom kinds among these manifests, by kind.
    pub(super) fn schemas(&self, manifests: &[Manifest]) -> BTreeMap<String, Value> {
        let schema = |object: Located| {
            let schema = serde_json::to_value(object.served.published_schema.as_ref()?).ok()?;
            Some((object.served.kind.name.to_string(), schema))
        };
        self.locate(manifests).into_iter().filter_map(schema).collect()
    }

    pub(super) fn exists(&self, object: &Located) -> bool {
        self.registry().reader().get(&object.served.collection, &object.key).is_some()
    }

    /// Applies a merge patch to an object, if it exists.
    pub(super) async fn patch(&self, resource: &ResourceId, key: &ObjectKey, patch: Value) -> Result<()> {
        match self.client.patch(resource, key, Patch::merge(patch)).await {
            Err(error) if !error.is_not_found() => {
                Err(error).with_context(|| format!("cannot patch {} {key}", resource.plural))
            }
            _ => Ok(()),
        }
    }

    /// Deletes an object if it exists, without waiting for its finalizers.
    pub(super) async fn delete(&self, resource: &ResourceId, key: &ObjectKey) -> Result<()> {
        let deleted = self.client.delete(resource, key, Default::default()).await;
        if deleted.with_context(|| format!("cannot delete {} {key}", resource.plural))?.is_some()
            && resource.plural == "namespaces"
        {
            self.controls.settle_with(Duration::ZERO, NAMESPACE_DELETION_DELAY).await.ok();
            self.controls.advance(NAMESPACE_DELETION_DELAY).await?;
        }
        Ok(())
    }

    /// Gives an object a new resourceVersion and changes nothing that a controller acts on, so that it is reconciled
    /// once more. Any client that records itself in `managedFields` has this effect.
    pub(super) async fn touch(&self, object: &Located) {
        let resource = &object.served.kind.resource;
        let Ok(mut current) = self.client.get(resource, &object.key).await.and_then(|raw| raw.value()) else { return };
        let Some(managers) = current["metadata"]["managedFields"].as_array_mut() else { return };
        managers.push(json!({
            "manager": "coracle-explore-touch",
            "operation": "Update",
            "apiVersion": object.served.api_version,
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:metadata": {"f:annotations": {"f:explore.coracle.dev/touched": {}}}},
        }));
        let metadata = &current["metadata"];
        let patch = json!({"metadata": {"managedFields": metadata["managedFields"], "resourceVersion": metadata["resourceVersion"]}});
        // A conflict means that the controller has just written the object, which causes a reconcile as well.
        drop(self.client.patch(resource, &object.key, Patch::merge(patch)).await);
    }
}
