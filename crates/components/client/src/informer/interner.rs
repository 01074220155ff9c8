//! Lets two informers that see the same version of an object parse it once and share one copy.
//!
//! In a one-process cluster each pod is in the shared informer and in its agent's informer, so this halves the time
//! and memory that pods take.

use std::sync::{Arc, Weak};

use coracle_api::{Result, Revision};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::object::{CachedObject, Decoder, SharedObject};
use crate::client::RawObject;

const MIN_SWEEP_THRESHOLD: usize = 64;

/// Holds the object versions of one type that one informer has parsed and the other has not yet asked for.
pub(super) struct Interner(Mutex<State>);

struct State {
    by_revision: HashMap<Revision, Weak<dyn CachedObject>>,
    /// When the map reaches this size, the versions that no cache holds any more are removed.
    sweep_threshold: usize,
}

impl Default for Interner {
    fn default() -> Self {
        Self(Mutex::new(State { by_revision: HashMap::default(), sweep_threshold: MIN_SWEEP_THRESHOLD }))
    }
}

impl Interner {
    /// Returns the copy of this version that another informer has parsed, or else parses it with `decoder`.
    pub(super) fn get_or_decode(&self, object: &RawObject, decoder: Decoder) -> Result<SharedObject> {
        if let Some(interned) = self.0.lock().take(object) {
            return Ok(interned);
        }
        let decoded = decoder(object)?;
        let mut state = self.0.lock();
        // The other informer may have parsed the object while the lock was released.
        Ok(state.take(object).unwrap_or_else(|| state.insert(object.revision, decoded)))
    }
}

impl State {
    /// The uid is compared too, because a server that restarts without its data uses the same revisions again.
    fn take(&mut self, object: &RawObject) -> Option<SharedObject> {
        self.by_revision.remove(&object.revision)?.upgrade().filter(|interned| interned.metadata().uid == object.uid)
    }

    fn insert(&mut self, revision: Revision, decoded: SharedObject) -> SharedObject {
        if self.by_revision.len() >= self.sweep_threshold {
            self.by_revision.retain(|_, version| version.strong_count() > 0);
            self.sweep_threshold = (self.by_revision.len() * 2).max(MIN_SWEEP_THRESHOLD);
            self.by_revision.shrink_to(self.sweep_threshold);
        }
        self.by_revision.insert(revision, Arc::downgrade(&decoded));
        decoded
    }
}

#[cfg(test)]
mod tests {
    use coracle_api::ObjectKey;
    use coracle_objects::PartialObjectMetadata;

    use super::*;
    use crate::informer::object::decode;

    fn version(uid: &str, revision: u64) -> RawObject {
        let json = serde_json::json!({"metadata": {"uid": uid}}).to_string();
        RawObject { key: ObjectKey::cluster("a"), uid: uid.to_owned(), revision: Revision(revision), json }
    }

    #[test]
    fn only_the_same_version_is_shared_and_dropped_versions_are_swept() {
        let interner = Interner::default();
        let parse =
            |uid, revision| interner.get_or_decode(&version(uid, revision), decode::<PartialObjectMetadata>).unwrap();
        let first = parse("u", 1);
        let second = parse("u", 2);
        assert!(!Arc::ptr_eq(&first, &second));
        assert_eq!(parse("other", 2).metadata().uid, "other");
        (3..1000).for_each(|revision| drop(parse("u", revision)));
        assert!(interner.0.lock().by_revision.len() <= MIN_SWEEP_THRESHOLD);
        assert!(Arc::ptr_eq(&first, &parse("u", 1)));
    }
}
