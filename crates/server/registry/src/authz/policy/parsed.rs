//! Roles and bindings, each parsed once however often the policy is rebuilt.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use coracle_store::Record;
use foldhash::HashMap;

use super::Stored;

type ByBody = HashMap<Bytes, Arc<Stored>>;

/// What this process's first policy was made of. Its servers in memory all start with the same default roles.
static FIRST: OnceLock<ByBody> = OnceLock::new();

/// What one server's latest policy was made of.
#[derive(Default)]
pub(crate) struct Parsed(ByBody);

impl Parsed {
    /// In the order of `records`. Whatever else was known is forgotten.
    pub(super) fn all(&mut self, records: &[Arc<Record>]) -> Vec<Arc<Stored>> {
        let parse = |record: &Arc<Record>| {
            let known = self.0.get(&record.body).or_else(|| FIRST.get()?.get(&record.body));
            known.cloned().unwrap_or_else(|| Arc::new(serde_json::from_slice(&record.body).unwrap_or_default()))
        };
        let all: Vec<Arc<Stored>> = records.iter().map(parse).collect();
        self.0 = records.iter().map(|record| record.body.clone()).zip(all.iter().cloned()).collect();
        FIRST.get_or_init(|| self.0.clone());
        all
    }
}
