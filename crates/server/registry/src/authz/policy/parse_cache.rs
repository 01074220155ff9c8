//! A cache of parsed roles and bindings, so that rebuilding the policy parses only the objects that have changed.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use coracle_store::Record;
use foldhash::HashMap;

use super::RbacObject;

type ByBody = HashMap<Bytes, Arc<RbacObject>>;

/// The objects of the first policy that this process built. All in-memory servers in a process start with the same
/// default roles, so they share these.
static FIRST_POLICY_OBJECTS: OnceLock<ByBody> = OnceLock::new();

/// The objects of one server's latest policy, by their stored bytes.
#[derive(Default)]
pub(crate) struct ParseCache(ByBody);

impl ParseCache {
    /// Returns the parsed objects in the order of `records`, and evicts all others from the cache.
    pub(super) fn parse_all(&mut self, records: &[Arc<Record>]) -> Vec<Arc<RbacObject>> {
        let parse = |record: &Arc<Record>| {
            let known = self.0.get(&record.body).or_else(|| FIRST_POLICY_OBJECTS.get()?.get(&record.body));
            known.cloned().unwrap_or_else(|| Arc::new(serde_json::from_slice(&record.body).unwrap_or_default()))
        };
        let all: Vec<Arc<RbacObject>> = records.iter().map(parse).collect();
        self.0 = records.iter().map(|record| record.body.clone()).zip(all.iter().cloned()).collect();
        FIRST_POLICY_OBJECTS.get_or_init(|| self.0.clone());
        all
    }
}
