//! Finds what a pod's claims are bound to. The data of a simulated PersistentVolume is in a Docker volume, which all
//! nodes share and which outlasts any pod.

use bollard::models::VolumeCreateRequest;
use bollard::query_parameters::RemoveVolumeOptions;
use coracle_api::{ObjectKey, ResourceId};
use coracle_client::Client;
use coracle_objects::csi::SIMULATED_DRIVER;
use coracle_objects::{PersistentVolume, PersistentVolumeClaim, Pod, Resource};
use serde_json::Value;

use crate::engine::{Engine, error_message, ignore_not_found, short_digest};
use crate::labels::{CLAIM_UID, PERSISTENT_VOLUME};
use crate::pod_spec::{BoundVolume, HostPath, PodSpec, Volume};

/// How much of a volume's handle is in the name of its Docker volume. It is enough for `pvc-` and a uid.
const MAX_HANDLE_CHARS: usize = 40;

/// Fills in what each of the pod's claims is bound to. A claim that cannot be mounted is no error here, because a pod
/// that already runs must still be adopted and stopped.
pub(crate) async fn resolve(client: &Client, pod: &Pod, pod_spec: &mut PodSpec) -> anyhow::Result<()> {
    for volume in &mut pod_spec.volumes {
        let name = match (&volume.persistent_volume_claim, &volume.ephemeral) {
            (Some(source), _) => source.claim_name.clone(),
            (None, Some(_)) => format!("{}-{}", pod.metadata.name, volume.name),
            (None, None) => continue,
        };
        let key = ObjectKey::new(&pod.metadata.namespace, name);
        let claim = read(client, &PersistentVolumeClaim::RESOURCE, &key).await?;
        let mut persistent = Value::Null;
        if let Some(name) = claim["spec"]["volumeName"].as_str().filter(|name| !name.is_empty()) {
            persistent = read(client, &PersistentVolume::RESOURCE, &ObjectKey::cluster(name)).await?;
        }
        bind(volume, &claim, &persistent);
    }
    Ok(())
}

/// Returns null for an object that is missing. A node's own identity is refused such an object, with 403.
async fn read(client: &Client, resource: &ResourceId, key: &ObjectKey) -> anyhow::Result<Value> {
    match client.get(resource, key).await {
        Err(error) if matches!(error.code, 403 | 404) => Ok(Value::Null),
        object => Ok(object?.value()?),
    }
}

/// Records in `volume` where the files of this claim and its PersistentVolume are.
fn bind(volume: &mut Volume, claim: &Value, persistent: &Value) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let spec = &persistent["spec"];
    let name = text(&persistent["metadata"]["name"]);
    let claim_uid = text(&claim["metadata"]["uid"]);
    if spec["csi"]["readOnly"] == true {
        volume.persistent_volume_claim.get_or_insert_default().read_only = true;
    }
    if spec["claimRef"]["uid"] != claim_uid.as_str() {
        volume.bound = Some(Err("its claim is not bound".to_owned()));
    } else if spec["volumeMode"] == "Block" {
        volume.bound = Some(Err(format!("the PersistentVolume {name:?} has volumeMode Block")));
    } else if spec["csi"]["driver"] == SIMULATED_DRIVER {
        let handle = text(&spec["csi"]["volumeHandle"]);
        let is_recycled = spec["persistentVolumeReclaimPolicy"] == "Recycle";
        volume.bound = Some(Ok(BoundVolume { name, handle, claim_uid, is_recycled }));
    } else if spec["hostPath"].is_object() {
        volume.host_path =
            Some(HostPath { path: text(&spec["hostPath"]["path"]), r#type: text(&spec["hostPath"]["type"]) });
    } else if spec["local"].is_object() {
        volume.host_path = Some(HostPath { path: text(&spec["local"]["path"]), r#type: "Directory".to_owned() });
    } else {
        let problem =
            format!("the PersistentVolume {name:?} is not of the driver {SIMULATED_DRIVER}, hostPath or local");
        volume.bound = Some(Err(problem));
    }
}

/// Returns how the names of the cluster's Docker volumes for PersistentVolumes begin. No namespace has a dot, so no
/// pod's volume begins like this.
pub(crate) fn name_prefix(engine: &Engine) -> String {
    format!("{}_persistent.volume_", engine.prefix())
}

/// Returns the name of the Docker volume for a `volumeHandle`. As with any CSI driver, the handle names the data, so a
/// new PersistentVolume can take over what an earlier one retained.
pub(crate) fn volume_name(engine: &Engine, handle: &str) -> String {
    let readable = handle.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(MAX_HANDLE_CHARS);
    format!("{}{}_{}", name_prefix(engine), String::from_iter(readable), short_digest(handle.as_bytes()))
}

/// Creates the Docker volume unless it exists. One that was recycled loses the data of its earlier claim. Returns
/// whether it was first created for a PersistentVolume of another name.
pub(crate) async fn create_volume(engine: &Engine, bound: &BoundVolume) -> anyhow::Result<bool> {
    let name = volume_name(engine, &bound.handle);
    if bound.is_recycled
        && let Some(existing) = ignore_not_found(engine.api.inspect_volume(&name).await)?
        && existing.labels.get(CLAIM_UID) != Some(&bound.claim_uid)
    {
        ignore_not_found(engine.api.remove_volume(&name, None::<RemoveVolumeOptions>).await)?;
    }
    let labels = engine.labels(&[(PERSISTENT_VOLUME, &bound.name), (CLAIM_UID, &bound.claim_uid)]);
    let request = VolumeCreateRequest { name: Some(name), labels: Some(labels), ..Default::default() };
    let volume = engine.api.create_volume(request).await.map_err(error_message)?;
    Ok(volume.labels.get(PERSISTENT_VOLUME) != Some(&bound.name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claim_gives_a_docker_volume_or_a_host_path_or_a_reason() {
        let simulated = json!({"driver": SIMULATED_DRIVER, "volumeHandle": "h"});
        for (uid, mut spec, expected) in [
            ("u", json!({"csi": simulated}), "handle h"),
            ("u", json!({"hostPath": {"path": "/a"}}), "host /a"),
            ("u", json!({"local": {"path": "/b"}}), "host /b"),
            ("another", json!({"csi": simulated}), "not bound"),
            ("u", json!({"csi": simulated, "volumeMode": "Block"}), "volumeMode Block"),
            ("u", json!({"csi": {"driver": "example.com"}}), "is not of the driver"),
        ] {
            spec["claimRef"]["uid"] = uid.into();
            let mut volume = Volume::default();
            bind(&mut volume, &json!({"metadata": {"uid": "u"}}), &json!({"spec": spec}));
            let found = match volume.bound {
                Some(bound) => bound.map_or_else(|problem| problem, |bound| format!("handle {}", bound.handle)),
                None => format!("host {}", volume.host_path.unwrap().path),
            };
            assert!(found.contains(expected), "{found}");
        }
    }
}
