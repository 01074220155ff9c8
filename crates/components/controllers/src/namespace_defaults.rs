//! The loop that keeps one object, such as the `default` ServiceAccount, in every namespace.

use coracle_api::{ObjectKey, Result};
use coracle_client::{Informer, Requeue, Selection};
use coracle_objects::{Namespace, Resource};
use serde_json::Value;

use crate::cached_client::CachedClient;
use crate::requests::is_namespace_terminating;
use crate::setup::{Setup, WORKERS};
use crate::template;

/// Creates `object` under `name` in every namespace that is not terminating, until the future is dropped. `repair`
/// returns the merge patch that an existing object needs, if any.
pub(crate) async fn ensure_in_every_namespace<T: Resource>(
    setup: &Setup,
    name: &str,
    mut object: Value,
    repair: impl Fn(&T) -> Option<Value> + Sync,
) {
    let context = &setup.context;
    *template::field(&mut object, &["metadata", "name"]) = name.into();
    let selection = Selection { field_selector: format!("metadata.name={name}"), ..Default::default() };
    let objects = CachedClient::<T>::with_informer(context, Informer::start(&context.client, T::RESOURCE, selection));
    let namespaces = CachedClient::<Namespace>::new(context);
    let queue = context.queue(T::KIND);
    let handler_queue = queue.clone();
    let _subscriptions = [
        namespaces.enqueue_changes(&queue),
        objects.on_change(move |before, after| {
            after
                .or(before)
                .into_iter()
                .for_each(|object| handler_queue.add(ObjectKey::cluster(&object.meta().namespace)));
        }),
    ];
    objects.wait_for_sync().await;
    let objects = &objects;
    let namespaces = &namespaces;
    let object = &object;
    let repair = &repair;
    let reconcile = |namespace: ObjectKey| async move {
        if namespaces.get(&namespace).is_some_and(|namespace| !namespace.metadata.is_deleting()) {
            match objects.get(&ObjectKey::new(&namespace.name, name)) {
                None => ignore_existing_or_terminating(objects.create(&namespace.name, object).await)?,
                Some(found) => {
                    if let Some(patch) = repair(&found) {
                        objects.merge_patch(&found, patch).await?;
                    }
                }
            }
        }
        Ok(Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}

fn ignore_existing_or_terminating<T>(created: Result<T>) -> Result<()> {
    match created {
        Err(error) if !error.is_already_exists() && !is_namespace_terminating(&error) => Err(error),
        _ => Ok(()),
    }
}
