//! What every namespace has: its `default` service account, and the cluster's certificate authority.

use coracle_api::{Labels, ObjectKey, Result};
use coracle_client::{Context, Informer, Requeue, Selection};
use coracle_objects::{Namespace, ObjectMeta, Resource, resource};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::objects::{Objects, is_namespace_terminating};
use crate::{Config, Setup, WORKERS, template};

const DEFAULT: &str = "default";
const DESCRIPTION: &str = "kubernetes.io/description";
const PURPOSE: &str = "The certificate authority with which pods can verify the API server.";

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceAccount {
    metadata: ObjectMeta,
}

resource!(ServiceAccount, "", "v1", "serviceaccounts");

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigMap {
    metadata: ObjectMeta,
    data: Labels,
}

resource!(ConfigMap, "", "v1", "configmaps");

pub(crate) async fn keep_default_account(setup: &Setup) {
    furnish(setup, DEFAULT, json!({}), |_: &ServiceAccount| None).await;
}

/// Waits until the `default` namespace can take a pod, if its service account is ours to make.
pub async fn ready(context: &Context, config: &Config) {
    if config.runs("serviceaccount-controller") {
        let selection = Selection { namespace: DEFAULT.to_owned(), ..Default::default() };
        let accounts = Informer::<ServiceAccount>::start(&context.client, ServiceAccount::RESOURCE, selection);
        accounts.wait_for(|accounts| accounts.get(&ObjectKey::new(DEFAULT, DEFAULT))).await;
    }
}

pub(crate) async fn publish_root_ca(setup: &Setup) {
    let object = json!({"metadata": {"annotations": {DESCRIPTION: PURPOSE}}, "data": {"ca.crt": setup.root_ca}});
    furnish(setup, "kube-root-ca.crt", object, |found| repair_root_ca(found, &setup.root_ca)).await;
}

fn repair_root_ca(found: &ConfigMap, root_ca: &str) -> Option<Value> {
    let is_described = found.metadata.annotations.get(DESCRIPTION).is_some_and(|text| !text.is_empty());
    if is_described && found.data.iter().map(|(key, value)| (&**key, &**value)).eq([("ca.crt", root_ca)]) {
        return None;
    }
    let mut data: Value = found.data.keys().map(|key| (key.clone(), Value::Null)).collect();
    data["ca.crt"] = root_ca.into();
    Some(json!({"metadata": {"annotations": {DESCRIPTION: PURPOSE}}, "data": data}))
}

/// Keeps `object` in every live namespace. `repair` gives the patch that one needs, if it was tampered with.
async fn furnish<T: Resource>(
    setup: &Setup,
    name: &str,
    mut object: Value,
    repair: impl Fn(&T) -> Option<Value> + Sync,
) {
    let context = &setup.context;
    *template::field(&mut object, &["metadata", "name"]) = name.into();
    let selection = Selection { field_selector: format!("metadata.name={name}"), ..Default::default() };
    let objects = Objects::<T>::over(context, Informer::start(&context.client, T::RESOURCE, selection));
    let namespaces = Objects::<Namespace>::new(context);
    let queue = context.queue(T::KIND);
    let woken = queue.clone();
    let _changes = [
        namespaces.feed(&queue),
        objects.on_change(move |before, after| {
            after.or(before).into_iter().for_each(|object| woken.add(ObjectKey::cluster(&object.meta().namespace)));
        }),
    ];
    objects.wait_for_sync().await;
    let (objects, namespaces, object, repair) = (&objects, &namespaces, &object, &repair);
    let reconcile = |namespace: ObjectKey| async move {
        if namespaces.get(&namespace).is_some_and(|namespace| !namespace.metadata.is_deleting()) {
            match objects.get(&ObjectKey::new(&namespace.name, name)) {
                None => unless_needless(objects.create(&namespace.name, object).await)?,
                Some(found) => {
                    if let Some(patch) = repair(&found) {
                        objects.amend(&found, patch).await?;
                    }
                }
            }
        }
        Ok(Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}

fn unless_needless<T>(created: Result<T>) -> Result<()> {
    match created {
        Err(error) if !error.is_already_exists() && !is_namespace_terminating(&error) => Err(error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::view;

    #[test]
    fn anything_but_the_authority_itself_is_repaired() {
        let intact = json!({"metadata": {"annotations": {DESCRIPTION: "mine"}}, "data": {"ca.crt": "pem"}});
        for (change, data) in [
            (json!({}), None),
            (json!({"data": {"ca.crt": "old"}}), Some(json!({"ca.crt": "pem"}))),
            (json!({"data": {"extra": "1"}}), Some(json!({"ca.crt": "pem", "extra": null}))),
            (json!({"metadata": {"annotations": null}}), Some(json!({"ca.crt": "pem"}))),
        ] {
            assert_eq!(repair_root_ca(&view(intact.clone(), change), "pem").map(|patch| patch["data"].clone()), data);
        }
    }
}
