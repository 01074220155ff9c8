//! The one task that changes the index of a server on etcd. It follows until it is elected, leads until its term ends,
//! and then follows again.

use coracle_store::{CommitError, WriteReceiver, WriteRequest};
use tokio_util::task::AbortOnDropHandle;

use crate::error::EtcdError;
use crate::follower::follow;
use crate::leader::lead;
use crate::member::Member;

/// Runs until the store is closed or the prober exits.
pub(crate) async fn run(mut member: Member, mut writes: WriteReceiver, prober: AbortOnDropHandle<()>) {
    tokio::select! {
        () = follow_and_lead(&mut member, &mut writes) => {}
        _ = prober => {}
    }
}

async fn follow_and_lead(member: &mut Member, writes: &mut WriteReceiver) {
    while !writes.is_finished() {
        let reject_writes = async {
            while let Some(requests) = writes.next_batch().await {
                requests.into_iter().for_each(reject_as_not_leader);
            }
        };
        let leader_key = tokio::select! {
            leader_key = follow(member) => leader_key,
            () = reject_writes => return,
        };
        // Writes that are already queued were admitted before this term, against state that may be out of date.
        writes.drain().for_each(reject_as_not_leader);
        lead(member, leader_key, writes).await;
    }
}

fn reject_as_not_leader(request: WriteRequest) {
    request.reject(CommitError::Interrupted(EtcdError::NotLeader.to_string()));
}
