//! Binds claims to volumes, asks provisioners for more, and releases the volumes of deleted claims.

use std::sync::Arc;

use coracle_api::{ObjectKey, Result};
use coracle_client::{EventRecorder, Index, Requeue};
use coracle_objects::storage::{BIND_COMPLETED, BOUND_BY_CONTROLLER, Phase};
use coracle_objects::{PersistentVolume, PersistentVolumeClaim, Resource, StorageClass, View};
use serde_json::json;

use super::matching::{self, Verdict};
use super::reclaim::{self, Fate};
use super::{PROVISIONER, relay};
use crate::objects::Objects;
use crate::{Setup, WORKERS};

const BETA_PROVISIONER: &str = "volume.beta.kubernetes.io/storage-provisioner";

struct Binder {
    claims: Objects<PersistentVolumeClaim>,
    volumes: Objects<PersistentVolume>,
    classes: Objects<StorageClass>,
    /// By `NAMESPACE/CLAIM`, and free ones by the name of their class.
    volumes_for: Index<PersistentVolume>,
    recorder: EventRecorder,
}

pub(super) fn is_complete(claim: &PersistentVolumeClaim) -> bool {
    claim.metadata.annotations.contains_key(BIND_COMPLETED)
}

/// The claims that name no volume, by the name of their class.
pub(super) fn unmatched(claims: &Objects<PersistentVolumeClaim>) -> Index<PersistentVolumeClaim> {
    claims.index("unmatched", |claim| {
        Vec::from_iter(claim.spec.volume_name.is_empty().then(|| claim.class().unwrap_or_default().to_owned()))
    })
}

pub(super) fn keys<T: View>(objects: Vec<Arc<T>>) -> Vec<ObjectKey> {
    objects.iter().map(|object| object.key()).collect()
}

pub(crate) async fn run(Setup { context, .. }: &Setup) {
    let (claims, volumes, classes) = (Objects::new(context), Objects::new(context), Objects::new(context));
    let volumes_for = volumes.index("for", |volume: &PersistentVolume| {
        vec![volume.claim().map_or_else(|| volume.class().to_owned(), |claim| claim.to_string())]
    });
    let naming = claims.index("volume", |claim: &PersistentVolumeClaim| vec![claim.spec.volume_name.clone()]);
    let (wanting, wanting_class, held) = (unmatched(&claims), unmatched(&claims), volumes_for.clone());
    let [claim_queue, volume_queue] = ["claim-binder", "volume-binder"].map(|name| context.queue(name));
    let _changes = [
        claims.feed(&claim_queue),
        volumes.feed(&volume_queue),
        relay(&claims, &volume_queue, move |claim| keys(held.get(&claim.key().to_string()))),
        relay(&volumes, &claim_queue, move |volume| {
            let suitors = volume.claim().map_or_else(|| keys(wanting.get(volume.class())), |claim| vec![claim]);
            [suitors, keys(naming.get(&volume.metadata.name))].concat()
        }),
        relay(&classes, &claim_queue, move |class: &StorageClass| {
            keys([wanting_class.get(&class.metadata.name), wanting_class.get("")].concat())
        }),
    ];
    tokio::join!(claims.wait_for_sync(), volumes.wait_for_sync(), classes.wait_for_sync());
    let recorder = context.recorder("persistentvolume-controller", "");
    let binder = Binder { claims, volumes, classes, volumes_for, recorder };
    tokio::join!(
        claim_queue.run(WORKERS, async |key| binder.tend_claim(key).await.map(|()| Requeue::OnChange)),
        volume_queue.run(WORKERS, async |key| binder.tend_volume(key).await.map(|()| Requeue::OnChange)),
    );
}

impl Binder {
    async fn tend_claim(&self, key: ObjectKey) -> Result<()> {
        let Some(claim) = self.claims.get(&key) else { return Ok(()) };
        if claim.spec.volume_name.is_empty() && !is_complete(&claim) {
            return self.find_volume(&claim).await;
        }
        match matching::judge(&claim, self.volumes.get(&ObjectKey::cluster(&claim.spec.volume_name))) {
            Verdict::Bind(volume) => return self.bind(&claim, &volume).await,
            Verdict::Refused(reason, message) => self.recorder.warning(claim.reference(), reason, message),
            Verdict::Lost(reason, message) if claim.status.phase != Phase::Lost => {
                let status = json!({"status": {"phase": Phase::Lost, "accessModes": null, "capacity": null}});
                self.claims.amend_status(&claim, status).await?;
                self.recorder.warning(claim.reference(), reason, message);
            }
            Verdict::Lost(..) | Verdict::Wait => {}
        }
        Ok(())
    }

    async fn find_volume(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let name = claim.class().unwrap_or_default();
        let class = self.classes.get(&ObjectKey::cluster(name));
        let is_delayed = class.as_ref().is_some_and(|class| class.waits_for_consumer());
        let free = if is_delayed { Vec::new() } else { self.volumes_for.get(name) };
        if let Some(volume) = matching::best(claim, [self.volumes_for.get(&claim.key().to_string()), free].concat()) {
            return self.bind(claim, &volume).await;
        }
        if claim.class().is_none()
            && let Some(default) = StorageClass::default_among(self.classes.all().iter().map(|class| &**class))
        {
            let assigned = json!({"spec": {"storageClassName": default.metadata.name}});
            return self.claims.amend(claim, assigned).await.map(drop);
        }

        let (recorder, subject) = (&self.recorder, claim.reference());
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
            self.claims.amend(claim, json!({"metadata": {"annotations": annotations}})).await?;
            recorder.normal(subject, "ExternalProvisioning", format!("waiting for {provisioner} to make a volume"));
        }
        Ok(())
    }

    /// Makes whichever of the four writes are missing. The volume's comes first, and settles a race between claims.
    async fn bind(&self, claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Result<()> {
        let (mut claim, mut volume) = (claim.clone(), volume.clone());
        if volume.spec.claim_ref.as_ref().is_none_or(|to| to.uid != claim.metadata.uid) {
            volume = self.volumes.amend(&volume, volume.bind_patch(&claim)).await?;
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
            claim = self.claims.amend(&claim, bound).await?;
        }
        let mut status = json!({"phase": Phase::Bound, "accessModes": volume.spec.access_modes});
        if claim.status.phase != Phase::Bound {
            // Later changes of size are for whoever resizes the volume to report.
            status["capacity"] = json!(volume.spec.capacity);
            let attributes = Some(&volume.spec.volume_attributes_class_name).filter(|name| !name.is_empty());
            status["currentVolumeAttributesClassName"] = json!(attributes);
        } else if claim.status.access_modes == volume.spec.access_modes {
            return Ok(());
        }
        self.claims.amend_status(&claim, json!({"status": status})).await.map(drop)
    }

    async fn tend_volume(&self, key: ObjectKey) -> Result<()> {
        let Some(volume) = self.volumes.get(&key) else { return Ok(()) };
        let is_its = |claim: &Arc<PersistentVolumeClaim>| volume.is_for(claim);
        let mut claim = volume.claim().and_then(|key| self.claims.get(&key)).filter(is_its);
        if claim.is_none()
            && reclaim::fate(&volume, None) == Fate::Become(Phase::Released)
            && let Some(key) = volume.claim()
        {
            // The claim may only be too new for the cache, and a released volume may be deleted.
            claim = self.claims.client.get_uncached(&key).await?.map(Arc::new).filter(is_its);
        }
        match reclaim::fate(&volume, claim.as_deref()) {
            Fate::Become(phase) => self.set_phase(&volume, phase, "").await?,
            Fate::Unbind => _ = self.volumes.amend(&volume, reclaim::unbound(&volume)).await?,
            Fate::Delete if !volume.metadata.is_deleting() => self.volumes.delete(&volume).await?,
            Fate::Fail if volume.status.phase != Phase::Failed => {
                let message = "its reclaim policy is Delete, but no provisioner can delete it";
                self.set_phase(&volume, Phase::Failed, message).await?;
                self.recorder.warning(volume.reference(), "VolumeFailedDelete", message);
            }
            Fate::Stay | Fate::Delete | Fate::Fail => {}
        }
        Ok(())
    }

    async fn set_phase(&self, volume: &PersistentVolume, phase: Phase, message: &str) -> Result<()> {
        if volume.status.phase != phase {
            self.volumes.amend_status(volume, json!({"status": {"phase": phase, "message": message}})).await?;
        }
        Ok(())
    }
}
