//! The token controller. It fills in each Secret of type `kubernetes.io/service-account-token`, and deletes the Secret
//! if its service account does not exist.

use std::collections::HashMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use coracle_api::{Labels, ObjectKey, Result};
use coracle_client::{Client, Informer, Patch, Requeue, Selection};
use coracle_objects::{ObjectMeta, Resource, View, resource};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::cached_client::CachedClient;
use crate::requests::ignore_not_found;
use crate::setup::{Setup, WORKERS};

const ACCOUNT_NAME: &str = "kubernetes.io/service-account.name";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Secret {
    metadata: ObjectMeta,
    data: Labels,
    immutable: bool,
}

resource!(Secret, "", "v1", "secrets");

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServiceAccount {
    metadata: ObjectMeta,
    secrets: Vec<Value>,
}

resource!(ServiceAccount, "", "v1", "serviceaccounts");

impl Secret {
    fn account_key(&self) -> ObjectKey {
        let name = self.metadata.annotations.get(ACCOUNT_NAME);
        ObjectKey::new(&self.metadata.namespace, name.map_or("", String::as_str))
    }

    /// Reads the Secret's account from the server, because a cache may lack one that was created just before the Secret.
    async fn account(&self, client: &Client) -> Result<Option<ServiceAccount>> {
        let uid = self.metadata.annotations.get(ACCOUNT_UID).filter(|uid| !uid.is_empty());
        let account = client.get_uncached::<ServiceAccount>(&self.account_key()).await?;
        Ok(account.filter(|account| uid.is_none_or(|uid| *uid == account.metadata.uid)))
    }

    fn lacks(&self, key: &str) -> bool {
        self.data.get(key).is_none_or(String::is_empty)
    }
}

pub(crate) async fn run(Setup { context, root_ca, .. }: &Setup) {
    let client = &context.client;
    let field_selector = "type=kubernetes.io/service-account-token".to_owned();
    let secrets = Informer::start(client, Secret::RESOURCE, Selection { field_selector, ..Default::default() });
    let secrets = &CachedClient::<Secret>::with_informer(context, secrets);
    let by_account = secrets.index("account", |secret| vec![secret.account_key().to_string()]);
    let accounts = context.informers.metadata(ServiceAccount::RESOURCE);
    let queue = context.queue("serviceaccount-token-controller");
    // The deleted Secrets that their accounts may still list.
    let deleted = &Arc::<Mutex<HashMap<ObjectKey, Arc<Secret>>>>::default();
    let _subscriptions = [
        secrets.on_change({
            let queue = queue.clone();
            let deleted = deleted.clone();
            move |before, after| {
                deleted.lock().extend(before.filter(|_| after.is_none()).map(|secret| (secret.key(), secret.clone())));
                after.or(before).into_iter().for_each(|secret| queue.add(secret.key()));
            }
        }),
        accounts.on_change({
            let queue = queue.clone();
            move |before, after| {
                if let (Some(account), None) = (before, after) {
                    by_account.get(&account.key().to_string()).iter().for_each(|secret| queue.add(secret.key()));
                }
            }
        }),
    ];
    // A deletion of an account is seen only by a cache that has had the account.
    accounts.wait_for_sync().await;
    let reconcile = |key: ObjectKey| async move {
        let gone = deleted.lock().get(&key).cloned();
        if let Some(gone) = gone {
            remove_from_account(client, &gone).await?;
            deleted.lock().remove(&key);
        }
        if let Some(secret) = secrets.get(&key) {
            match secret.account(client).await? {
                Some(account) => ignore_not_found(fill_in(secrets, &secret, &account, root_ca).await)?,
                None if secret.metadata.is_deleting() => {}
                None => secrets.delete(&secret).await?,
            }
        }
        Ok(Requeue::OnChange)
    };
    queue.run(WORKERS, reconcile).await;
}

/// Adds what the Secret lacks. A token or a namespace that someone else has put in stays, as in Kubernetes.
async fn fill_in(
    secrets: &CachedClient<Secret>,
    secret: &Secret,
    account: &ServiceAccount,
    root_ca: &str,
) -> Result<()> {
    if secret.immutable {
        return Ok(());
    }
    let mut data = Map::new();
    let root_ca = BASE64_STANDARD.encode(root_ca);
    if secret.data.get("ca.crt") != Some(&root_ca) {
        data.insert("ca.crt".to_owned(), root_ca.into());
    }
    if secret.lacks("namespace") {
        data.insert("namespace".to_owned(), BASE64_STANDARD.encode(&secret.metadata.namespace).into());
    }
    if secret.lacks("token") {
        let token = secrets.client.sign_token(&secret.key()).await?;
        data.insert("token".to_owned(), BASE64_STANDARD.encode(token).into());
    }
    if !data.is_empty() {
        let metadata = json!({"annotations": {ACCOUNT_UID: account.metadata.uid}});
        secrets.merge_patch(secret, json!({"metadata": metadata, "data": data})).await?;
    }
    Ok(())
}

/// Removes a deleted Secret from the `secrets` of its account.
async fn remove_from_account(client: &Client, secret: &Secret) -> Result<()> {
    let Some(account) = secret.account(client).await? else { return Ok(()) };
    let others: Vec<_> = account.secrets.iter().filter(|listed| listed["name"] != secret.metadata.name).collect();
    if others.len() == account.secrets.len() {
        return Ok(());
    }
    let patch = Patch::merge(json!({"secrets": others})).if_revision(account.metadata.resource_version);
    ignore_not_found(client.patch(&ServiceAccount::RESOURCE, &account.key(), patch).await)
}
