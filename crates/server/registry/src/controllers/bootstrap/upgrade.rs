//! Remembers a cluster's version of Kubernetes in its store, and brings the stored objects to a new profile.
//!
//! Kubernetes applies defaults whenever it reads an object. Coracle serves the stored bytes, so it applies them once, when
//! the profile changes.

use anyhow::{Context, ensure};
use coracle_api::{Profile, Result, Status, Version};
use coracle_json::Value;
use coracle_kinds::Kind;
use coracle_store::{Content, Fields, Filter, Record, Store, WatchEnd};
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::catalog::all_builtin;
use crate::controllers::local_api_services;
use crate::dispatch::Registry;
use crate::object;
use crate::storage::{Reader, State, Storage, state};

/// The profile of a store that has no record of one, which is the only profile that Coracle once had.
const UNRECORDED: Profile = Profile::of(Version::V1_34);
/// How many objects are rewritten at once.
const BATCH: usize = 256;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredProfile {
    version: String,
    feature_gates: String,
    runtime_config: String,
    /// Whether some objects may still lack this profile's defaults.
    is_upgrading: bool,
}

impl State for StoredProfile {
    const NAME: &str = "profile";
    const FORMAT: u32 = 1;
}

impl StoredProfile {
    fn of(profile: Profile) -> Self {
        Self {
            version: profile.version().to_string(),
            feature_gates: profile.feature_gates(),
            runtime_config: profile.runtime_config(),
            is_upgrading: false,
        }
    }
}

/// Returns the version under which the store was last opened, if it has a record of that.
pub fn stored_version(store: &Store) -> anyhow::Result<Option<Version>> {
    read_version(&Reader::new(store.clone()))
}

fn read_version(reader: &Reader) -> anyhow::Result<Option<Version>> {
    let version = state::read::<StoredProfile>(reader)?.map(|stored| stored.version.parse::<Version>());
    version.transpose().map_err(anyhow::Error::msg).context("the stored cluster needs a newer Coracle")
}

/// Fails if the store has been opened under a later version, whose fields this server would drop from each object that
/// it updates.
pub fn refuse_downgrade(registry: &Registry) -> anyhow::Result<()> {
    let version = registry.profile().version();
    let stored = read_version(registry.reader())?.unwrap_or(version);
    ensure!(
        stored <= version,
        "the stored cluster is of Kubernetes {stored}, and {version} would lose the fields that it does not have: \
         use --kubernetes-version {stored} or later"
    );
    Ok(())
}

/// Waits until another server has moved the cluster to a later version, and returns why this one must stop.
pub async fn outdated(registry: &Registry) -> anyhow::Error {
    let watch = || registry.reader().list_and_watch(state::COLLECTION, Filter::default()).1;
    let mut changes = watch();
    loop {
        if let Err(error) = refuse_downgrade(registry) {
            return error;
        }
        match changes.next().await {
            Ok(_) => {}
            Err(WatchEnd::Lagged) => changes = watch(),
            Err(WatchEnd::Closed) => std::future::pending().await,
        }
    }
}

/// Does nothing unless the profile differs from the stored one.
pub(super) async fn run(registry: &Registry) -> Result<()> {
    let internal = |error: anyhow::Error| Status::internal(format_args!("{error:#}"));
    let profile = registry.profile();
    let stored = state::read::<StoredProfile>(registry.reader()).map_err(internal)?;
    if stored.map_or(profile == UNRECORDED, |stored| stored == StoredProfile::of(profile)) {
        return Ok(());
    }
    refuse_downgrade(registry).map_err(internal)?;
    let storage = registry.storage();
    // The version is stored first, so that no older one opens the store after a crash part of the way through.
    let upgrading = || StoredProfile { is_upgrading: true, ..StoredProfile::of(profile) };
    state::write(storage, upgrading).await.map_err(internal)?;
    for info in all_builtin(profile).filter(|each| each.is_stored && each.kind.resource == each.kind.stored_as) {
        for records in registry.reader().all(&info.collection, None).chunks(BATCH) {
            try_join_all(records.iter().map(|record| apply_defaults(storage, &info.collection, &info.kind, record)))
                .await?;
        }
    }
    local_api_services::delete_unserved(registry).await?;
    state::write(storage, || StoredProfile::of(profile)).await.map_err(internal)
}

async fn apply_defaults(storage: &Storage, collection: &str, kind: &Kind, record: &Record) -> Result<()> {
    let key = &record.key;
    storage
        .guaranteed_update(collection, key, |current| async move {
            let Some(current) = current else { return Ok(()) };
            match with_defaults(kind, &current)? {
                Some(content) => {
                    storage.put_record(collection, key, Some(current.revision), content, Status::internal).await
                }
                None => Ok(()),
            }
        })
        .await
}

/// Returns the object with its defaults, or `None` if it has them all.
fn with_defaults(kind: &Kind, record: &Record) -> Result<Option<Content>> {
    // Defaulting skips the parts of an object that are marked as stored, and this parse marks none.
    let stored: Value = serde_json::from_slice(&record.body.bytes()).map_err(Status::internal)?;
    let mut value = stored.clone();
    kind.strategy.default(&kind.schema, &mut value);
    Ok((value != stored).then(|| {
        let mut content = object::encode(&value);
        content.summary.fields = Fields::new(&kind.strategy.fields(&value));
        content
    }))
}
