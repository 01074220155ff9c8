//! The service account controller, which keeps a ServiceAccount named `default` in every namespace.

use coracle_api::ObjectKey;
use coracle_client::{Context, Informer, Selection};
use coracle_objects::{ObjectMeta, Resource, resource};
use serde::Deserialize;
use serde_json::json;

use crate::namespace_defaults::ensure_in_every_namespace;
use crate::setup::Setup;

const DEFAULT: &str = "default";

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceAccount {
    metadata: ObjectMeta,
}

resource!(ServiceAccount, "", "v1", "serviceaccounts");

pub(crate) async fn run(setup: &Setup) {
    ensure_in_every_namespace(setup, DEFAULT, json!({}), |_: &ServiceAccount| None).await;
}

/// Waits until the `default` namespace has its service account.
pub(crate) async fn wait_for_default_account(context: &Context) {
    let selection = Selection { namespace: DEFAULT.to_owned(), ..Default::default() };
    let accounts = Informer::<ServiceAccount>::start(&context.client, ServiceAccount::RESOURCE, selection);
    accounts.wait_for(|accounts| accounts.get(&ObjectKey::new(DEFAULT, DEFAULT))).await;
}
