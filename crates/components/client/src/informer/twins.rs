//! Lets two informers of one process that see the same version of an object parse it once, and keep one copy.

use std::sync::{Arc, Weak};

use coracle_api::{Result, Revision};
use coracle_objects::View;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::Object;

const LEAST_SWEPT: usize = 64;

/// The versions that one informer has parsed and the other has yet to ask for.
pub(super) struct Twins<T>(Mutex<State<T>>);

struct State<T> {
    unclaimed: HashMap<Revision, Weak<T>>,
    /// At this size, the versions that nobody holds any more are dropped.
    sweep_at: usize,
}

impl<T> Default for Twins<T> {
    fn default() -> Self {
        Self(Mutex::new(State { unclaimed: HashMap::default(), sweep_at: LEAST_SWEPT }))
    }
}

impl<T: View> Twins<T> {
    pub(super) fn parse(&self, object: &Object) -> Result<Arc<T>> {
        if let Some(twin) = self.0.lock().claim(object) {
            return Ok(twin);
        }
        let parsed = object.parse()?;
        let mut state = self.0.lock();
        // The other may have parsed it meanwhile.
        Ok(state.claim(object).unwrap_or_else(|| state.offer(object.revision, Arc::new(parsed))))
    }
}

impl<T: View> State<T> {
    /// The uid tells apart the histories of a server that was restarted without its data.
    fn claim(&mut self, object: &Object) -> Option<Arc<T>> {
        self.unclaimed.remove(&object.revision)?.upgrade().filter(|twin| twin.meta().uid == object.uid)
    }

    fn offer(&mut self, revision: Revision, parsed: Arc<T>) -> Arc<T> {
        if self.unclaimed.len() >= self.sweep_at {
            self.unclaimed.retain(|_, version| version.strong_count() > 0);
            self.sweep_at = (self.unclaimed.len() * 2).max(LEAST_SWEPT);
            self.unclaimed.shrink_to(self.sweep_at);
        }
        self.unclaimed.insert(revision, Arc::downgrade(&parsed));
        parsed
    }
}

#[cfg(test)]
mod tests {
    use coracle_api::ObjectKey;
    use coracle_objects::PartialObjectMetadata;

    use super::*;

    fn version(uid: &str, revision: u64) -> Object {
        let json = serde_json::json!({"metadata": {"uid": uid}}).to_string();
        Object { key: ObjectKey::cluster("a"), uid: uid.to_owned(), revision: Revision(revision), json }
    }

    #[test]
    fn only_the_same_version_is_shared_and_forgotten_ones_do_not_pile_up() {
        let twins = Twins::<PartialObjectMetadata>::default();
        let parse = |uid, revision| twins.parse(&version(uid, revision)).unwrap();
        let (first, second) = (parse("u", 1), parse("u", 2));
        assert!(!Arc::ptr_eq(&first, &second));
        assert_eq!(parse("other", 2).metadata.uid, "other");
        (3..1000).for_each(|revision| drop(parse("u", revision)));
        assert!(twins.0.lock().unclaimed.len() <= LEAST_SWEPT);
        assert!(Arc::ptr_eq(&first, &parse("u", 1)));
    }
}
