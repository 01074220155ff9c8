//! The ConfigMaps, Secrets and claims without which a pod cannot start.

use std::collections::BTreeMap;

use coracle_api::{ObjectKey, ResourceId, Result};
use coracle_client::{Client, Informer, Selection, Subscription, WorkQueue};
use coracle_objects::pod::{Container, Source, Volume};
use coracle_objects::{PartialObjectMetadata, Pod, View};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    ConfigMap,
    Secret,
    Claim,
}

impl Kind {
    fn singular(self) -> &'static str {
        match self {
            Self::ConfigMap => "configmap",
            Self::Secret => "secret",
            Self::Claim => "persistentvolumeclaim",
        }
    }

    fn resource(self) -> ResourceId {
        ResourceId::new("", "v1", format!("{}s", self.singular()))
    }
}

pub(super) struct Input {
    kind: Kind,
    name: String,
    keys: Vec<String>,
}

impl Input {
    fn lack(&self, namespace: &str, object: Option<&Value>) -> Option<String> {
        let Self { kind, name, keys } = self;
        let Some(object) = object else { return Some(format!("{} {name:?} not found", kind.singular())) };
        if *kind == Kind::Claim {
            return (object["status"]["phase"] != "Bound")
                .then(|| format!("{} {name:?} is not bound", kind.singular()));
        }
        let key = keys.iter().find(|key| object["data"].get(key).or(object["binaryData"].get(key)).is_none())?;
        Some(format!("couldn't find key {key} in {kind:?} {namespace}/{name}"))
    }
}

fn required<'a>(config_map: &'a Option<Box<Source>>, secret: &'a Option<Box<Source>>) -> impl Iterator<Item = Input> {
    [(Kind::ConfigMap, config_map), (Kind::Secret, secret)].into_iter().filter_map(|(kind, source)| {
        let source = source.as_ref().filter(|source| !source.optional)?;
        let keys = source.key.iter().chain(source.items.iter().map(|item| &item.key)).cloned().collect();
        Some(Input { kind, name: source.name.clone(), keys })
    })
}

pub(super) fn of_container(container: &Container) -> Vec<Input> {
    let sources = container.env_from.iter().chain(container.env.iter().map(|variable| &variable.value_from));
    sources.flat_map(|source| required(&source.config_map, &source.secret)).collect()
}

pub(super) fn of_volume(pod: &Pod, volume: &Volume) -> Vec<Input> {
    // Every pod has this one, and should start whether or not the controller that publishes its certificate runs.
    if volume.name.starts_with("kube-api-access-") {
        return Vec::new();
    }
    let named = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone());
    let claim = named.or_else(|| volume.ephemeral.as_ref().map(|_| format!("{}-{}", pod.metadata.name, volume.name)));
    required(&volume.config_map, &volume.secret)
        .chain(
            volume.projected.sources.iter().flatten().flat_map(|source| required(&source.config_map, &source.secret)),
        )
        .chain(claim.map(|name| Input { kind: Kind::Claim, name, keys: Vec::new() }))
        .collect()
}

/// A watch on each object that a pod is waiting for.
#[derive(Default)]
pub(super) struct Watches(BTreeMap<(Kind, String), Subscription>);

impl Watches {
    /// Says what the first lacking input lacks, and queues the pod when that object changes.
    pub(super) async fn first_lack(
        &mut self,
        client: &Client,
        queue: &WorkQueue,
        pod: &Pod,
        inputs: Vec<Input>,
    ) -> Result<Option<String>> {
        let namespace = &pod.metadata.namespace;
        for input in inputs {
            let resource = input.kind.resource();
            let object = match client.get(&resource, &ObjectKey::new(namespace, &input.name)).await {
                Err(error) if error.is_not_found() => None,
                found => Some(found?.value()?),
            };
            let Some(lack) = input.lack(namespace, object.as_ref()) else { continue };
            let field_selector = format!("metadata.name={}", input.name);
            self.0.entry((input.kind, input.name)).or_insert_with(|| {
                let selection = Selection { namespace: namespace.clone(), field_selector, ..Default::default() };
                let (queue, key) = (queue.clone(), pod.key());
                Informer::<PartialObjectMetadata>::start(client, resource, selection)
                    .on_change(move |_, _| queue.add(key.clone()))
            });
            return Ok(Some(lack));
        }
        Ok(None)
    }
}
