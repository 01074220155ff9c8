//! Publishes the cluster's certificate authority as a ClusterTrustBundle, and deletes the signer's other bundles.

use coracle_api::{Gate, ObjectKey};
use coracle_client::Requeue;
use coracle_objects::{ObjectMeta, Resource, resource};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::json;

use crate::cached_client::CachedClient;
use crate::discovery::wait_unless_served;
use crate::setup::Setup;

const SIGNER: &str = "kubernetes.io/kube-apiserver-serving";

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClusterTrustBundle {
    metadata: ObjectMeta,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    signer_name: String,
    trust_bundle: String,
}

resource!(ClusterTrustBundle, "certificates.k8s.io", "v1beta1", "clustertrustbundles");

pub(crate) async fn run(Setup { context, root_ca, .. }: &Setup) {
    wait_unless_served(context, &ClusterTrustBundle::RESOURCE, Gate::ClusterTrustBundle).await;
    let hash = digest(&SHA256, root_ca.as_bytes());
    let suffix: String = hash.as_ref()[..12].iter().map(|byte| format!("{byte:02x}")).collect();
    let own = &ObjectKey::cluster(format!("{}:{suffix}", SIGNER.replace('/', ":")));
    let bundles = &CachedClient::<ClusterTrustBundle>::new(context);
    let queue = context.queue("kube-apiserver-serving-clustertrustbundle-publisher-controller");
    let _subscription = bundles.enqueue_changes(&queue);
    bundles.wait_for_sync().await;
    queue.add(own.clone());
    let reconcile = |key: ObjectKey| async move {
        let desired = json!({"metadata": {"name": own.name}, "spec": {"signerName": SIGNER, "trustBundle": root_ca}});
        match bundles.get(&key) {
            None if key == *own => drop(bundles.create("", &desired).await?),
            Some(bundle) if key == *own && bundle.spec.trust_bundle != *root_ca => {
                bundles.merge_patch(&bundle, desired).await?;
            }
            Some(bundle) if key != *own && bundle.spec.signer_name == SIGNER => bundles.delete(&bundle).await?,
            _ => {}
        }
        Ok(Requeue::OnChange)
    };
    queue.run(1, reconcile).await;
}
