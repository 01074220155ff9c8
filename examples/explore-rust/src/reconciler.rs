//! Makes one Database's children and status match its spec. Most of the bugs are planted here.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::reflector::Store;
use kube::{Api, Client, Resource, ResourceExt, Result};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::bug::Bug;
use crate::children::{self, Child, TOKEN_TYPE, UID_LABEL};
use crate::database::{Condition, Database, DatabaseStatus, Phase};

/// The operator's name as a field manager, as the source of Events, and as the name of its Lease.
pub(crate) const OPERATOR_NAME: &str = "database-operator";
const FINALIZER: &str = "examples.coracle.dev/backup-volume";

/// What all reconciles share.
pub(crate) struct Reconciler {
    client: Client,
    bug: Option<Bug>,
    recorder: Recorder,
    /// Only [`Bug::StaleCache`] fills and reads this cache.
    secret_cache: Store<Secret>,
    /// Only [`Bug::RestartChanges`] uses this password.
    password_of_process: String,
}

impl Reconciler {
    /// Returns a reconciler that is correct, except for `bug`.
    pub(crate) fn new(client: Client, bug: Option<Bug>, secret_cache: Store<Secret>) -> Self {
        let recorder = Recorder::new(client.clone(), OPERATOR_NAME.into());
        Self { client, bug, recorder, secret_cache, password_of_process: random_text() }
    }

    /// Does whatever is left to do for a Database. It is safe to stop this at any write and to run it again.
    pub(crate) async fn reconcile(&self, cached: Arc<Database>) -> Result<()> {
        let database = if self.has(Bug::DeleteByName) && is_terminating(&cached) {
            // BUG delete-by-name, first half: after a restart the cache can go back in time, and show a terminating
            // Database that has since been made again. The second half is in `delete`.
            Some(Database::clone(&cached))
        } else {
            self.databases(&cached).get_opt(&cached.name_any()).await?
        };
        match database {
            Some(database) if is_terminating(&database) => self.finalize(database).await,
            Some(database) => self.provision(database).await,
            None => Ok(()),
        }
    }

    async fn provision(&self, mut database: Database) -> Result<()> {
        // BUG missed-step: without a finalizer, only an operator that sees the deletion happen deletes the volume.
        // The fix is the finalizer, which keeps the Database until the operator has dealt with it.
        if !self.has(Bug::MissedStep) {
            self.set_finalizer(&mut database, true).await?;
        }

        let status = database.status.clone().unwrap_or_default();
        if self.has(Bug::BadSpecSticks) && status.phase == Phase::Failed {
            // BUG bad-spec-sticks: Failed is taken as final, so a corrected spec is never read. The fix is to validate
            // the spec in every reconcile, whatever the status says.
            return Ok(());
        }
        let Some(cache_megabytes) = database.spec.cache_megabytes() else {
            return self.set_phase(&mut database, Phase::Failed, "spec.cacheSize must look like 64MB").await;
        };
        if status.observed_generation != database.metadata.generation {
            self.set_phase(&mut database, Phase::Progressing, "The children are being updated").await?;
        }

        let had_password = self.ensure_password(&database).await?;
        // BUG first-write-as-proof: the Secret is taken as proof that the Service was created too, but the operator can
        // stop between the two writes. The fix is to check each child for itself.
        if !(self.has(Bug::FirstWriteAsProof) && had_password) {
            self.apply(&children::client_service(&database)).await?;
        }
        self.ensure_token(&database).await?;
        self.apply(&children::backup_volume(&database)).await?;
        for child in children::workload(&database, cache_megabytes) {
            self.apply(&child).await?;
        }

        let metrics_service = children::metrics_service(&database);
        if database.spec.metrics {
            self.apply(&metrics_service).await?;
        } else if self.has(Bug::NeverTurnedOff) {
            // BUG never-turned-off: not creating the Service is not enough, since an earlier spec may have wanted it.
        } else {
            self.delete(&metrics_service).await?;
        }
        self.set_phase(&mut database, Phase::Ready, "The children match the spec").await
    }

    async fn finalize(&self, mut database: Database) -> Result<()> {
        let outcome = self.delete(&children::backup_volume(&database)).await;
        if self.has(Bug::DroppedError) {
            // BUG dropped-error: the finalizer is removed although the volume is still there, so nothing tries again.
            if let Err(error) = outcome {
                eprintln!("cannot delete the backup volume: {error}");
            }
        } else {
            outcome?;
        }
        self.set_finalizer(&mut database, false).await?;
        self.publish(&database, "Deleted", "The backup volume is deleted").await;
        Ok(())
    }

    /// Creates the Secret with the password, and returns whether it existed already.
    async fn ensure_password(&self, database: &Database) -> Result<bool> {
        let secret = children::credentials(database, &random_text());
        let existed = self.get(&secret).await?.is_some();
        if self.has(Bug::RestartChanges) {
            // BUG restart-changes: the password lives in this process, so each restart replaces the one that clients
            // use. The fix is to generate one only if the Secret is missing.
            self.apply(&children::credentials(database, &self.password_of_process)).await?;
        } else if !existed {
            self.create(&secret).await?;
        }
        Ok(existed)
    }

    /// Creates the Database's one access token. Its name is generated, so the API server would accept a second one.
    async fn ensure_token(&self, database: &Database) -> Result<()> {
        let uid = database.uid().unwrap_or_default();
        let is_token = |secret: &Secret| {
            secret.type_.as_deref() == Some(TOKEN_TYPE) && secret.labels().get(UID_LABEL) == Some(&uid)
        };
        let exists = if self.has(Bug::StaleCache) {
            // BUG stale-cache: the cache may not yet hold the token that the last reconcile created. The fix is to ask
            // the API server, or to give the child a fixed name.
            self.secret_cache.find(is_token).is_some()
        } else {
            let secrets = Api::<Secret>::namespaced(self.client.clone(), &database.namespace().unwrap_or_default());
            secrets.list(&ListParams::default().labels(&format!("{UID_LABEL}={uid}"))).await?.iter().any(is_token)
        };
        if exists { Ok(()) } else { self.create(&children::token(database, &random_text())).await }
    }

    /// Writes the status and publishes an Event, unless the status says this already.
    async fn set_phase(&self, database: &mut Database, phase: Phase, message: &str) -> Result<()> {
        let old = database.status.clone().unwrap_or_default();
        let ready = if phase == Phase::Ready { "True" } else { "False" };
        let last_transition_time = match old.conditions.first() {
            // BUG never-rests: a new time makes each status differ from the last, and each write of it starts another
            // reconcile. The fix is to keep the time until the condition changes.
            _ if self.has(Bug::NeverRests) => Timestamp::now().to_string(),
            Some(condition) if condition.status == ready => condition.last_transition_time.clone(),
            _ => Timestamp::now().to_string(),
        };
        let reason = format!("{phase:?}");
        let condition = Condition {
            r#type: "Ready".to_owned(),
            status: ready.to_owned(),
            reason: reason.clone(),
            message: message.to_owned(),
            last_transition_time,
        };
        let observed_generation = database.metadata.generation;
        let new = DatabaseStatus { observed_generation, phase, conditions: vec![condition] };
        if new == old {
            return Ok(());
        }
        let patch = Patch::Merge(json!({"metadata": {"resourceVersion": database.resource_version()}, "status": new}));
        let databases = self.databases(database);
        *database = databases.patch_status(&database.name_any(), &PatchParams::default(), &patch).await?;
        if phase != old.phase && phase != Phase::Progressing {
            self.publish(database, &reason, message).await;
        }
        Ok(())
    }

    /// Adds or removes the finalizer. The resource version keeps the patch from changing a newer Database.
    async fn set_finalizer(&self, database: &mut Database, wanted: bool) -> Result<()> {
        let mut finalizers = database.finalizers().to_vec();
        match (finalizers.iter().any(|name| name == FINALIZER), wanted) {
            (false, true) => finalizers.push(FINALIZER.to_owned()),
            (true, false) => finalizers.retain(|name| name != FINALIZER),
            _ => return Ok(()),
        }
        let metadata = json!({"resourceVersion": database.resource_version(), "finalizers": finalizers});
        let patch = Patch::Merge(json!({"metadata": metadata}));
        *database = self.databases(database).patch(&database.name_any(), &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// Publishes an Event. Events only inform people, so losing one is not a bug.
    async fn publish(&self, database: &Database, reason: &str, note: &str) {
        let event = Event {
            type_: EventType::Normal,
            reason: reason.to_owned(),
            note: Some(note.to_owned()),
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        if let Err(error) = self.recorder.publish(&event, &database.object_ref(&())).await {
            eprintln!("cannot publish an Event: {error}");
        }
    }

    /// Deletes a child, if it exists and belongs to the Database that `child` was built from.
    pub(crate) async fn delete(&self, child: &Child) -> Result<()> {
        let Some(live) = self.get(child).await?.filter(|live| live.metadata.deletion_timestamp.is_none()) else {
            return Ok(());
        };
        let params = if self.has(Bug::DeleteByName) {
            // BUG delete-by-name, second half: the object with this name may belong to a newer Database. The fix is to
            // check whose it is, and to delete only the uid that was checked.
            DeleteParams::default()
        } else if live.labels().get(UID_LABEL) == child.object.labels().get(UID_LABEL) {
            DeleteParams::default().preconditions(Preconditions { uid: live.uid(), resource_version: None })
        } else {
            return Ok(());
        };
        self.api(child).delete(&live.name_any(), &params).await.map(drop)
    }

    /// Creates or updates a child, unless it has the wanted content already.
    async fn apply(&self, child: &Child) -> Result<()> {
        if self.get(child).await?.is_some_and(|live| contains(&json!(live), &json!(child.object))) {
            return Ok(());
        }
        let params = PatchParams::apply(OPERATOR_NAME).force();
        self.api(child).patch(&child.object.name_any(), &params, &Patch::Apply(&child.object)).await.map(drop)
    }

    async fn create(&self, child: &Child) -> Result<()> {
        self.api(child).create(&PostParams::default(), &child.object).await.map(drop)
    }

    async fn get(&self, child: &Child) -> Result<Option<DynamicObject>> {
        self.api(child).get_opt(&child.object.name_any()).await
    }

    fn api(&self, child: &Child) -> Api<DynamicObject> {
        match child.object.namespace() {
            Some(namespace) => Api::namespaced_with(self.client.clone(), &namespace, &child.resource),
            None => Api::all_with(self.client.clone(), &child.resource),
        }
    }

    fn databases(&self, database: &Database) -> Api<Database> {
        Api::namespaced(self.client.clone(), &database.namespace().unwrap_or_default())
    }

    fn has(&self, bug: Bug) -> bool {
        self.bug == Some(bug)
    }
}

fn is_terminating(database: &Database) -> bool {
    database.metadata.deletion_timestamp.is_some()
}

fn random_text() -> String {
    Uuid::new_v4().simple().to_string()
}

/// Returns whether `live` has every field of `wanted`. It may have more, such as the API server's defaults.
fn contains(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(_), Value::Object(fields)) => fields.iter().all(|(key, field)| contains(&live[key], field)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(live, wanted)| contains(live, wanted))
        }
        _ => live == wanted,
    }
}
