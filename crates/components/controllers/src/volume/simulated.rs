//! A provisioner of simulated volumes, and the default StorageClass that uses it. It makes only the objects. Under the
//! Docker runtime, the agents keep the data.

use coracle_api::{ObjectKey, Result};
use coracle_client::{Backoff, EventRecorder, Requeue};
use coracle_objects::csi::SIMULATED_DRIVER;
use coracle_objects::node::HOSTNAME_LABEL;
use coracle_objects::storage::{Phase, SELECTED_NODE, TopologyTerm, VolumeAttributesClass};
use coracle_objects::{Node, PersistentVolume, PersistentVolumeClaim, Resource, StorageClass};
use serde_json::{Value, json};

use super::binder::{index_unbound_by_class, keys};
use super::{PROVISIONED_BY, PROVISIONER, enqueue_related, simulated_attacher};
use crate::cached_client::CachedClient;
use crate::setup::{Setup, WORKERS};

const NAME: &str = "coracle.dev/simulated";

struct Provisioner {
    claims: CachedClient<PersistentVolumeClaim>,
    volumes: CachedClient<PersistentVolume>,
    classes: CachedClient<StorageClass>,
    attributes: CachedClient<VolumeAttributesClass>,
    recorder: EventRecorder,
}

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let claims = CachedClient::new(context);
    let volumes = CachedClient::new(context);
    let classes = CachedClient::new(context);
    let [claim_queue, volume_queue] = ["provisioning", "deprovisioning"].map(|name| context.queue(name));
    let unbound_by_class = index_unbound_by_class(&claims);
    let attributes = CachedClient::new(context);
    let by_attributes_class = claims.index("wanted attributes class", |claim: &PersistentVolumeClaim| {
        Vec::from_iter(Some(claim.spec.volume_attributes_class_name.clone()).filter(|name| !name.is_empty()))
    });
    let _subscriptions = [
        enqueue_related(&attributes, &claim_queue, move |class: &VolumeAttributesClass| {
            keys(by_attributes_class.get(&class.metadata.name))
        }),
        claims.enqueue_changes(&claim_queue),
        volumes.enqueue_changes(&volume_queue),
        enqueue_related(&volumes, &claim_queue, |volume: &PersistentVolume| Vec::from_iter(volume.claim())),
        enqueue_related(&classes, &claim_queue, move |class: &StorageClass| {
            keys(unbound_by_class.get(&class.metadata.name))
        }),
    ];
    tokio::join!(volumes.wait_for_sync(), classes.wait_for_sync(), attributes.wait_for_sync());
    let provisioner = Provisioner { claims, volumes, classes, attributes, recorder: context.recorder(NAME, "") };
    tokio::join!(
        provisioner.create_default_class(),
        simulated_attacher::run(context),
        claim_queue.run(WORKERS, async |key| provisioner.sync_claim(key).await.map(|()| Requeue::OnChange)),
        volume_queue.run(WORKERS, async |key| provisioner.reclaim(key).await.map(|()| Requeue::OnChange)),
    );
}

fn is_ours(volume: &PersistentVolume) -> bool {
    volume.metadata.annotations.get(PROVISIONED_BY).is_some_and(|name| name == NAME)
}

impl Provisioner {
    /// Creates the class only at the start, and only in a cluster without classes, so that users can replace it.
    async fn create_default_class(&self) {
        let standard = json!({
            "metadata": {"name": "standard", "annotations": {StorageClass::DEFAULT_ANNOTATION: "true"}},
            "provisioner": NAME,
            "allowVolumeExpansion": true,
        });
        let mut backoff = Backoff::default();
        while self.classes.all().is_empty()
            && let Err(error) = self.classes.create("", &standard).await
        {
            tracing::debug!(error = error.to_string(), "cannot create the default storage class");
            backoff.wait().await;
        }
    }

    async fn sync_claim(&self, key: ObjectKey) -> Result<()> {
        let Some(claim) = self.claims.get(&key).filter(|claim| !claim.metadata.is_deleting()) else { return Ok(()) };
        let changes_class =
            claim.spec.volume_attributes_class_name != claim.status.current_volume_attributes_class_name;
        if claim.spec.volume_name.is_empty() {
            self.provision(&claim).await
        } else if changes_class && self.modify(&claim).await? {
            Ok(())
        } else {
            self.expand(&claim).await
        }
    }

    async fn provision(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let name = format!("pvc-{}", claim.metadata.uid);
        let class = self.classes.get(&ObjectKey::cluster(claim.class().unwrap_or_default()));
        let Some(class) = class.filter(|class| !class.waits_for_consumer() || claim.selected_node().is_some()) else {
            return Ok(());
        };
        let is_asked = claim.metadata.annotations.get(PROVISIONER).is_some_and(|name| name == NAME);
        if !is_asked || self.volumes.get(&ObjectKey::cluster(&name)).is_some() {
            return Ok(());
        }
        if claim.spec.selector.as_ref().is_some_and(|selector| !selector.is_empty()) {
            self.recorder.warning(claim.reference(), "ProvisioningFailed", "a claim with a selector cannot be served");
            return Ok(());
        }
        let mut node = None;
        if let Some(selected) = claim.selected_node() {
            node = self.claims.client.get_uncached::<Node>(&ObjectKey::cluster(selected)).await?;
            if node.is_none() {
                let choose_again = json!({"metadata": {"annotations": {SELECTED_NODE: null}}});
                return self.claims.merge_patch(claim, choose_again).await.map(drop);
            }
        }
        self.volumes.create("", &volume(&name, claim, &class, node.as_ref())).await?;
        let message = format!("Successfully provisioned volume {name}");
        self.recorder.normal(claim.reference(), "ProvisioningSucceeded", message);
        Ok(())
    }

    async fn expand(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let reported = claim.status.capacity.get("storage").filter(|_| claim.status.phase == Phase::Bound);
        if reported.is_some_and(|reported| *reported < claim.size())
            && let Some(volume) = self.volumes.get(&ObjectKey::cluster(&claim.spec.volume_name))
            && is_ours(&volume)
        {
            let capacity = json!({"storage": claim.size().max(volume.size())});
            self.volumes.merge_patch(&volume, json!({"spec": {"capacity": capacity}})).await?;
            self.claims.merge_patch_status(claim, json!({"status": {"capacity": capacity}})).await?;
            self.recorder.normal(claim.reference(), "VolumeResizeSuccessful", format!("grew to {}", claim.size()));
        }
        Ok(())
    }

    /// Gives a bound claim's volume the VolumeAttributesClass that the claim now names. Returns whether it did.
    async fn modify(&self, claim: &PersistentVolumeClaim) -> Result<bool> {
        let name = &claim.spec.volume_attributes_class_name;
        let volume = self.volumes.get(&ObjectKey::cluster(&claim.spec.volume_name));
        let is_due = claim.status.phase == Phase::Bound && !name.is_empty();
        let Some(volume) = volume.filter(|volume| is_due && is_ours(volume)) else { return Ok(false) };
        if self.attributes.get(&ObjectKey::cluster(name)).is_none() {
            let pending = json!({"status": "Pending", "targetVolumeAttributesClassName": name});
            self.claims.merge_patch_status(claim, json!({"status": {"modifyVolumeStatus": pending}})).await?;
            return Ok(false);
        }
        self.volumes.merge_patch(&volume, json!({"spec": {"volumeAttributesClassName": name}})).await?;
        let status = json!({"currentVolumeAttributesClassName": name, "modifyVolumeStatus": null});
        self.claims.merge_patch_status(claim, json!({"status": status})).await.map(|_| true)
    }

    async fn reclaim(&self, key: ObjectKey) -> Result<()> {
        if let Some(volume) = self.volumes.get(&key).filter(|volume| is_ours(volume) && !volume.metadata.is_deleting())
            && volume.status.phase == Phase::Released
            && volume.spec.persistent_volume_reclaim_policy == "Delete"
        {
            self.volumes.delete(&volume).await?;
        }
        Ok(())
    }
}

/// Builds the volume for a claim. One that is provisioned for a node can be used only on that node.
fn volume(name: &str, claim: &PersistentVolumeClaim, class: &StorageClass, node: Option<&Node>) -> Value {
    let one_of = |key: &str, values: Value| json!({"key": key, "operator": "In", "values": values});
    let allowed = |term: &TopologyTerm| {
        let expressions = term.match_label_expressions.iter().map(|each| one_of(&each.key, json!(each.values)));
        json!({"matchExpressions": expressions.collect::<Value>()})
    };
    let terms: Vec<Value> = match node.and_then(|node| node.metadata.labels.get(HOSTNAME_LABEL)) {
        Some(host) => vec![json!({"matchExpressions": [one_of(HOSTNAME_LABEL, json!([host]))]})],
        None => class.allowed_topologies.iter().map(allowed).collect(),
    };
    let attributes = Some(&claim.spec.volume_attributes_class_name).filter(|name| !name.is_empty());
    json!({
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: NAME}},
        "spec": {
            "accessModes": claim.spec.access_modes,
            "capacity": {"storage": claim.size()},
            "claimRef": claim.reference(),
            "csi": {"driver": SIMULATED_DRIVER, "volumeHandle": name},
            "mountOptions": class.mount_options,
            "nodeAffinity": (!terms.is_empty()).then(|| json!({"required": {"nodeSelectorTerms": terms}})),
            "persistentVolumeReclaimPolicy": class.reclaim_policy,
            "storageClassName": class.metadata.name,
            "volumeAttributesClassName": attributes,
            "volumeMode": claim.spec.volume_mode,
        },
    })
}
