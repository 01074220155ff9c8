//! Founding a cluster in etcd with the contents of another. No server starts on it until the head, which comes last.

use super::layout::{FORMAT, number};
use super::wire::{Compare, Operation, Txn};
use super::{Etcd, EtcdError, START_PATIENCE, plan};
use crate::Contents;
use crate::backend::Committed;

const BATCH_OBJECTS: usize = 1024;

impl Etcd {
    /// The prefix must be empty, and a failure empties it again if etcd allows.
    pub async fn import(&self, credentials: Vec<u8>, contents: Contents) -> Result<(), EtcdError> {
        let layout = &self.layout;
        let format = Operation::put(layout.format(), FORMAT.to_string().into());
        let claim = vec![format, Operation::put(layout.credentials(), credentials.clone())];
        self.apply_if(vec![Compare::absent(layout.everything())], claim, EtcdError::Occupied).await?;

        // The client repeats a step whose answer is late. That does no harm before the head, and is refused after it.
        let is_ours =
            || vec![Compare::holds(layout.credentials(), credentials.clone()), Compare::created_at(layout.head(), 0)];
        let head = Operation::put(layout.head(), number(contents.revision));
        let changes: Vec<Committed> = contents.into_changes().collect();
        for mut step in changes.chunks(BATCH_OBJECTS).flat_map(|batch| plan::steps(layout, batch)) {
            if step.head.is_some() {
                step.operations.pop();
            }
            if let Err(error) = self.apply_if(is_ours(), step.operations, EtcdError::Unfinished).await {
                let undo = vec![Operation::delete_all(layout.everything())];
                let _ = self.apply_if(is_ours(), undo, EtcdError::Unfinished).await;
                return Err(error);
            }
        }
        let finished = self.apply_if(is_ours(), vec![head], EtcdError::Unfinished).await;
        // A repeat is refused if the first attempt worked.
        if finished.is_err() && self.client.get(layout.head()).await?.entries.is_empty() { finished } else { Ok(()) }
    }

    async fn apply_if(
        &self,
        compare: Vec<Compare>,
        success: Vec<Operation>,
        otherwise: fn(String) -> EtcdError,
    ) -> Result<(), EtcdError> {
        let txn = Txn { compare, success, failure: Vec::new() };
        let is_done = self.client.txn(txn, START_PATIENCE).await?.succeeded;
        is_done.then_some(()).ok_or_else(|| otherwise(self.layout.prefix.clone()))
    }
}
