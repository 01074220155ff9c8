//! The persistent volume binder. It binds claims to volumes, asks provisioners for new ones, and releases the volumes
//! of deleted claims.

use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_client::{EventRecorder, Index, Requeue, WorkQueue};
use coracle_objects::storage::{BIND_COMPLETED, BOUND_BY_CONTROLLER, Phase};
use coracle_objects::{PersistentVolume, PersistentVolumeClaim, Resource, StorageClass, View};
use parking_lot::Mutex;
use serde_json::json;

use super::free_volumes::{FreeVolumes, is_free};
use super::matching::{self, BindDecision, is_bind_completed};
use super::reclaim::{self, VolumeAction};
use super::{PROVISIONER, enqueue_related};
use crate::cached_client::CachedClient;
use crate::setup::{Setup, WORKERS};

const BETA_PROVISIONER: &str = "volume.beta.kubernetes.io/storage-provisioner";

struct Binder {
    claims: CachedClient<PersistentVolumeClaim>,
    volumes: CachedClient<PersistentVolume>,
    classes: CachedClient<StorageClass>,
    /// The volumes by their claim's `NAMESPACE/NAME`.
    volumes_for: Index<PersistentVolume>,
    /// A volume is taken out while it is being bound, so that the workers do not all choose the same one.
    free: Arc<Mutex<FreeVolumes>>,
    unbound_by_class: Index<PersistentVolumeClaim>,
    claim_queue: WorkQueue,
    /// The names of the classes whose free volumes may suit a waiting claim.
    class_queue: WorkQueue,
    recorder: EventRecorder,
}

/// Indexes the claims that name no volume by the name of their class.
pub(super) fn index_unbound_by_class(claims: &CachedClient<PersistentVolumeClaim>) -> Index<PersistentVolumeClaim> {
    claims.index("unmatched", |claim| {
        Vec::from_iter(claim.spec.volume_name.is_empty().then(|| claim.class().unwrap_or_default().to_owned()))
    })
}

pub(super) fn keys<T: View>(objects: Vec<Arc<T>>) -> Vec<ObjectKey> {
    objects.iter().map(|object| object.key()).collect()
}

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let claims = CachedClient::new(context);
    let volumes = CachedClient::new(context);
    let classes = CachedClient::new(context);
    let volumes_for =
        volumes.index("for", |volume: &PersistentVolume| Vec::from_iter(volume.claim().map(|claim| claim.to_string())));
    let by_volume_name = claims.index("volume", |claim: &PersistentVolumeClaim| vec![claim.spec.volume_name.clone()]);
    let unbound_by_class = index_unbound_by_class(&claims);
    let unbound_for_class_changes = index_unbound_by_class(&claims);
    let volumes_by_claim = volumes_for.clone();
    let free = Arc::<Mutex<FreeVolumes>>::default();
    let [claim_queue, volume_queue, class_queue] =
        ["claim-binder", "volume-binder", "class-binder"].map(|name| context.queue(name));
    let _subscriptions = [
        volumes.on_change({
            let free = free.clone();
            let class_queue = class_queue.clone();
            move |before, after| {
                let mut free = free.lock();
                before.into_iter().for_each(|volume| free.remove(volume));
                after.into_iter().for_each(|volume| free.insert(volume));
                let changed = before.into_iter().chain(after).filter(|volume| is_free(volume));
                changed.for_each(|volume| class_queue.add(ObjectKey::cluster(volume.class())));
            }
        }),
        // A claim that was offered a volume may be changed or deleted before it takes it.
        enqueue_related(&claims, &class_queue, |claim| {
            Vec::from_iter(
                claim.spec.volume_name.is_empty().then(|| ObjectKey::cluster(claim.class().unwrap_or_default())),
            )
        }),
        claims.enqueue_changes(&claim_queue),
        volumes.enqueue_changes(&volume_queue),
        enqueue_related(&claims, &volume_queue, move |claim| keys(volumes_by_claim.get(&claim.key().to_string()))),
        enqueue_related(&volumes, &claim_queue, move |volume| {
            volume.claim().into_iter().chain(keys(by_volume_name.get(&volume.metadata.name))).collect()
        }),
        enqueue_related(&classes, &claim_queue, move |class: &StorageClass| {
            keys([unbound_for_class_changes.get(&class.metadata.name), unbound_for_class_changes.get("")].concat())
        }),
    ];
    tokio::join!(claims.wait_for_sync(), volumes.wait_for_sync(), classes.wait_for_sync());
    let recorder = context.recorder("persistentvolume-controller", "");
    let binder =
        Binder { claims, volumes, classes, volumes_for, free, unbound_by_class, claim_queue, class_queue, recorder };
    tokio::join!(
        binder.class_queue.run(1, async |key| {
            binder.offer_volumes(&key);
            Ok(Requeue::OnChange)
        }),
        binder.claim_queue.run(WORKERS, async |key| binder.sync_claim(key).await.map(|()| Requeue::OnChange)),
        volume_queue.run(WORKERS, async |key| binder.sync_volume(key).await.map(|()| Requeue::OnChange)),
    );
}

impl Binder {
    /// Queues one waiting claim for each free volume of a class that suits one. Queuing them all would reconcile every
    /// waiting claim for each new volume.
    fn offer_volumes(&self, class: &ObjectKey) {
        if self.classes.get(class).is_some_and(|class| class.waits_for_consumer()) {
            return;
        }
        let mut free = self.free.lock();
        let mut offered = Vec::new();
        let mut visited = 0;
        for claim in self.unbound_by_class.iter(&class.name).filter(|claim| !is_bind_completed(claim)) {
            if !free.has_class(&class.name) {
                break;
            }
            visited += 1;
            if let Some(volume) = free.take_for(&claim) {
                offered.push(volume);
                self.claim_queue.add(claim.key());
            }
        }
        offered.iter().for_each(|volume| free.insert(volume));
        self.class_queue.pace(class, visited);
    }

    /// Binds a claim to a volume that was taken out of the free ones, and puts the volume back if it stays free.
    async fn bind_free(&self, claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Result<()> {
        let outcome = self.bind(claim, volume).await;
        let mut free = self.free.lock();
        self.volumes.get(&volume.key()).iter().for_each(|volume| free.insert(volume));
        outcome
    }

    async fn sync_claim(&self, key: ObjectKey) -> Result<()> {
        let Some(claim) = self.claims.get(&key) else { return Ok(()) };
        if claim.spec.volume_name.is_empty() && !is_bind_completed(&claim) {
            return self.find_volume(&claim).await;
        }
        match matching::decide_binding(&claim, self.volumes.get(&ObjectKey::cluster(&claim.spec.volume_name))) {
            BindDecision::Bind(volume) => return self.bind(&claim, &volume).await,
            BindDecision::Refused(reason, message) => self.recorder.warning(claim.reference(), reason, message),
            BindDecision::Lost(reason, message) if claim.status.phase != Phase::Lost => {
                let status = json!({"status": {"phase": Phase::Lost, "accessModes": null, "capacity": null}});
                self.claims.merge_patch_status(&claim, status).await?;
                self.recorder.warning(claim.reference(), reason, message);
            }
            BindDecision::Lost(..) | BindDecision::Wait => {}
        }
        Ok(())
    }

    async fn find_volume(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let name = claim.class().unwrap_or_default();
        let class = self.classes.get(&ObjectKey::cluster(name));
        let is_delayed = class.as_ref().is_some_and(|class| class.waits_for_consumer());
        if let Some(reserved) = matching::best_match(claim, self.volumes_for.get(&claim.key().to_string())) {
            return self.bind(claim, &reserved).await;
        }
        let free = if is_delayed { None } else { self.free.lock().take_for(claim) };
        if let Some(volume) = free {
            return self.bind_free(claim, &volume).await;
        }
        if claim.class().is_none()
            && let Some(default) = StorageClass::default_among(self.classes.all().iter().map(|class| &**class))
        {
            let assigned = json!({"spec": {"storageClassName": default.metadata.name}});
            return self.claims.merge_patch(claim, assigned).await.map(drop);
        }

        let recorder = &self.recorder;
        let subject = claim.reference();
        let Some(class) = class else {
            match name {
                "" => recorder.normal(subject, "FailedBinding", "no volume suits this claim, and it has no class"),
                _ => recorder.warning(subject, "ProvisioningFailed", format!("storage class {name:?} not found")),
            }
            return Ok(());
        };
        let provisioner = &class.provisioner;
        if is_delayed && claim.selected_node().is_none() {
            recorder.normal(subject, "WaitForFirstConsumer", "waiting for first consumer: a pod that uses this claim");
        } else if !class.provisions() {
            recorder.warning(subject, "ProvisioningFailed", "no volume suits this claim, and its class makes none");
        } else if claim.metadata.annotations.get(PROVISIONER) != Some(provisioner) {
            let annotations = json!({PROVISIONER: provisioner, BETA_PROVISIONER: provisioner});
            self.claims.merge_patch(claim, json!({"metadata": {"annotations": annotations}})).await?;
            recorder.normal(subject, "ExternalProvisioning", format!("waiting for {provisioner} to make a volume"));
        }
        Ok(())
    }

    /// Binds a claim to a volume, with whichever of the four writes are still missing. The volume is written first, so
    /// that of two claims that race for it only one succeeds.
    async fn bind(&self, claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Result<()> {
        let mut claim = claim.clone();
        let mut volume = volume.clone();
        if volume.spec.claim_ref.as_ref().is_none_or(|to| to.uid != claim.metadata.uid) {
            volume = self.volumes.merge_patch(&volume, volume.bind_patch(&claim)).await?.parse()?;
        }
        self.set_phase(&volume, Phase::Bound, "").await?;
        if !claim.is_bound() {
            let mut bound = json!({
                "metadata": {"annotations": {BIND_COMPLETED: "yes"}},
                "spec": {"volumeName": volume.metadata.name},
            });
            if claim.spec.volume_name.is_empty() {
                bound["metadata"]["annotations"][BOUND_BY_CONTROLLER] = "yes".into();
            }
            claim = self.claims.merge_patch(&claim, bound).await?.parse()?;
        }
        let mut status = json!({"phase": Phase::Bound, "accessModes": volume.spec.access_modes});
        if claim.status.phase != Phase::Bound {
            // The capacity is copied only once. Whoever resizes the volume reports any later change.
            status["capacity"] = json!(volume.spec.capacity);
            let attributes = Some(&volume.spec.volume_attributes_class_name).filter(|name| !name.is_empty());
            status["currentVolumeAttributesClassName"] = json!(attributes);
        } else if claim.status.access_modes == volume.spec.access_modes {
            return Ok(());
        }
        self.claims.merge_patch_status(&claim, json!({"status": status})).await.map(drop)
    }

    async fn sync_volume(&self, key: ObjectKey) -> Result<()> {
        let Some(volume) = self.volumes.get(&key) else { return Ok(()) };
        let is_its_claim = |claim: &Arc<PersistentVolumeClaim>| volume.is_for(claim);
        let mut claim = volume.claim().and_then(|key| self.claims.get(&key)).filter(is_its_claim);
        if claim.is_none()
            && reclaim::next_action(&volume, None) == VolumeAction::SetPhase(Phase::Released)
            && let Some(key) = volume.claim()
        {
            // The server is asked, because the claim may just be missing from the cache, and a released volume may be
            // deleted.
            claim = self.claims.client.get_uncached(&key).await?.map(Arc::new).filter(is_its_claim);
        }
        match reclaim::next_action(&volume, claim.as_deref()) {
            VolumeAction::SetPhase(phase) => self.set_phase(&volume, phase, "").await?,
            VolumeAction::Unbind => _ = self.volumes.merge_patch(&volume, reclaim::unbind_patch(&volume)).await?,
            VolumeAction::Delete if !volume.metadata.is_deleting() => self.volumes.delete(&volume).await?,
            VolumeAction::Fail if volume.status.phase != Phase::Failed => {
                let message = "its reclaim policy is Delete, but no provisioner can delete it";
                self.set_phase(&volume, Phase::Failed, message).await?;
                self.recorder.warning(volume.reference(), "VolumeFailedDelete", message);
            }
            VolumeAction::Keep | VolumeAction::Delete | VolumeAction::Fail => {}
        }
        Ok(())
    }

    async fn set_phase(&self, volume: &PersistentVolume, phase: Phase, message: &str) -> Result<()> {
        if volume.status.phase != phase {
            self.volumes.merge_patch_status(volume, json!({"status": {"phase": phase, "message": message}})).await?;
        }
        Ok(())
    }
}
