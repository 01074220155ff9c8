//! Finds the ConfigMaps, Secrets, claims and trust bundles that a pod needs before it can start, and waits for them.

use std::collections::BTreeMap;

use coracle_api::{ObjectKey, ResourceId, Result};
use coracle_client::{Client, Informer, Selection, Subscription, WorkQueue};
use coracle_objects::pod::{Container, Source, Volume};
use coracle_objects::{PartialObjectMetadata, Pod, Resource, View};
use serde_json::Value;

use crate::runtime::Runtime;
use crate::trust_bundles;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    ConfigMap,
    Secret,
    PersistentVolumeClaim,
    ResourceClaim,
}

impl Kind {
    fn singular(self) -> &'static str {
        match self {
            Self::ConfigMap => "configmap",
            Self::Secret => "secret",
            Self::PersistentVolumeClaim => "persistentvolumeclaim",
            Self::ResourceClaim => "resourceclaim",
        }
    }

    fn resource(self) -> ResourceId {
        let group = if self == Self::ResourceClaim { "resource.k8s.io" } else { "" };
        ResourceId::new(group, "v1", format!("{}s", self.singular()))
    }
}

/// An object that must exist, with the keys that it must have. For a ResourceClaim, the key is the uid of the pod that
/// it must be reserved for.
pub(super) struct Dependency {
    kind: Kind,
    name: String,
    keys: Vec<String>,
}

impl Dependency {
    /// Returns whether the runtime starts the pod without this object.
    pub(super) fn is_assumed(&self, runtime: &dyn Runtime, pod: &Pod) -> bool {
        self.kind != Kind::PersistentVolumeClaim && runtime.assumes(pod, self.kind.singular(), &self.name)
    }

    /// Returns the kubelet's message for what is missing, or `None` if `object` satisfies the dependency.
    fn describe_missing(&self, namespace: &str, object: Option<&Value>) -> Option<String> {
        let Self { kind, name, keys } = self;
        let Some(object) = object else { return Some(format!("{} {name:?} not found", kind.singular())) };
        if *kind == Kind::PersistentVolumeClaim {
            return (object["status"]["phase"] != "Bound")
                .then(|| format!("{} {name:?} is not bound", kind.singular()));
        }
        if *kind == Kind::ResourceClaim {
            let mut consumers = object["status"]["reservedFor"].as_array().into_iter().flatten();
            return (!consumers.any(|consumer| keys.iter().any(|uid| consumer["uid"] == *uid))).then(|| {
                format!("the pod is not allowed to use {} {name:?}, which is not reserved for it", kind.singular())
            });
        }
        let key = keys.iter().find(|key| object["data"].get(key).or(object["binaryData"].get(key)).is_none())?;
        Some(format!("couldn't find key {key} in {kind:?} {namespace}/{name}"))
    }
}

/// Returns the dependencies for those of the two references that are set and are not optional.
fn required<'a>(
    config_map: &'a Option<Box<Source>>,
    secret: &'a Option<Box<Source>>,
) -> impl Iterator<Item = Dependency> {
    [(Kind::ConfigMap, config_map), (Kind::Secret, secret)].into_iter().filter_map(|(kind, source)| {
        let source = source.as_ref().filter(|source| !source.optional)?;
        let keys = source.key.iter().chain(source.items.iter().map(|item| &item.key)).cloned().collect();
        Some(Dependency { kind, name: source.name.clone(), keys })
    })
}

/// Returns the objects from which the container's environment variables come.
pub(super) fn of_container(container: &Container) -> Vec<Dependency> {
    let sources = container.env_from.iter().chain(container.env.iter().map(|variable| &variable.value_from));
    sources.flat_map(|source| required(&source.config_map, &source.secret)).collect()
}

/// Returns a message if one of the container's variables must come from a file that no container can have written. Even
/// a runtime that has no files can tell that much.
pub(super) async fn unwritten_file(client: &Client, pod: &Pod, container: &Container) -> Result<Option<String>> {
    let files = container.env.iter().filter_map(|variable| variable.value_from.file_key_ref.as_deref());
    let volumes: Vec<&str> = files.filter(|file| !file.optional).map(|file| file.volume_name.as_str()).collect();
    if volumes.is_empty() {
        return Ok(None);
    }
    // The cached pod does not have its mounts.
    let stored = client.get(&Pod::RESOURCE, &pod.key()).await?.value()?;
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let mut others =
        ["initContainers", "containers", "ephemeralContainers"].map(|list| items(&stored["spec"][list])).concat();
    match pod.spec.init_containers.iter().position(|each| each.name == container.name) {
        Some(position) => others.truncate(position),
        None => others.retain(|other| other["name"] != *container.name),
    }
    let mounts: Vec<Value> = others.iter().flat_map(|other| items(&other["volumeMounts"])).collect();
    let is_written = |volume: &str| mounts.iter().any(|mount| mount["name"] == volume && mount["readOnly"] != true);
    let unwritten = volumes.into_iter().find(|volume| !is_written(volume));
    Ok(unwritten.map(|volume| format!("couldn't parse env file: no container writes to the volume {volume:?} first")))
}

/// Returns the objects from which the volume's contents come.
pub(super) fn of_volume(pod: &Pod, volume: &Volume) -> Vec<Dependency> {
    // Every pod has this volume. Pods should start even where the controller that publishes `kube-root-ca.crt` is
    // turned off.
    if volume.name.starts_with("kube-api-access-") {
        return Vec::new();
    }
    let named_claim = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone());
    let claim =
        named_claim.or_else(|| volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.metadata.name, volume.name)));
    required(&volume.config_map, &volume.secret)
        .chain(
            volume.projected.sources.iter().flatten().flat_map(|source| required(&source.config_map, &source.secret)),
        )
        .chain(claim.map(|name| Dependency { kind: Kind::PersistentVolumeClaim, name, keys: Vec::new() }))
        .collect()
}

/// Returns the ResourceClaim of this name, which must be reserved for the pod.
pub(super) fn of_resource_claim(pod: &Pod, name: String) -> Vec<Dependency> {
    vec![Dependency { kind: Kind::ResourceClaim, name, keys: vec![pod.metadata.uid.clone()] }]
}

/// A watch on each object that a pod is waiting for. Dropping it ends the watches.
#[derive(Default)]
pub(super) struct DependencyWatches {
    by_name: BTreeMap<(Kind, String), Subscription>,
    trust_bundles: Option<Subscription>,
}

impl DependencyWatches {
    /// Like [`Self::first_missing`], for the trust bundles that a projected volume holds.
    pub(super) async fn missing_trust_bundle(
        &mut self,
        client: &Client,
        queue: &WorkQueue,
        pod: &Pod,
        volume: &Volume,
    ) -> Result<Option<String>> {
        for source in volume.projected.sources.iter().flatten() {
            let Some(projection) = &source.cluster_trust_bundle else { continue };
            match trust_bundles::read(client, projection).await {
                Ok(Some(_)) => continue,
                Ok(None) => {}
                Err(error) if error.is_not_found() => return Ok(Some("ClusterTrustBundles are not served".to_owned())),
                Err(error) => return Err(error),
            }
            self.trust_bundles.get_or_insert_with(|| {
                let queue = queue.clone();
                let key = pod.key();
                Informer::<PartialObjectMetadata>::start(client, trust_bundles::RESOURCE, Selection::default())
                    .on_change(move |_, _| queue.add(key.clone()))
            });
            return Ok(Some(format!("no ClusterTrustBundle matches the projection of {:?}", projection.path)));
        }
        Ok(None)
    }

    /// Returns the message for the first dependency that is not satisfied, and queues the pod whenever that object
    /// changes.
    ///
    /// Objects are read and watched by name, because a node's identity may not list them.
    pub(super) async fn first_missing(
        &mut self,
        client: &Client,
        queue: &WorkQueue,
        pod: &Pod,
        dependencies: Vec<Dependency>,
    ) -> Result<Option<String>> {
        let namespace = &pod.metadata.namespace;
        for dependency in dependencies {
            let resource = dependency.kind.resource();
            let object = match client.get(&resource, &ObjectKey::new(namespace, &dependency.name)).await {
                Err(error) if error.is_not_found() => None,
                found => Some(found?.value()?),
            };
            let Some(missing) = dependency.describe_missing(namespace, object.as_ref()) else { continue };
            let field_selector = format!("metadata.name={}", dependency.name);
            self.by_name.entry((dependency.kind, dependency.name)).or_insert_with(|| {
                let selection = Selection { namespace: namespace.clone(), field_selector, ..Default::default() };
                let queue = queue.clone();
                let key = pod.key();
                Informer::<PartialObjectMetadata>::start(client, resource, selection)
                    .on_change(move |_, _| queue.add(key.clone()))
            });
            return Ok(Some(missing));
        }
        Ok(None)
    }
}
