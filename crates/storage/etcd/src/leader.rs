//! A server's term as the leader: it commits writes, renews its lease and compacts etcd.
//!
//! Safety does not depend on any clock. Every transaction is fenced: etcd applies it only if the leader key is still
//! the one that this term created. So a leader that has been replaced without knowing it commits nothing.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Revision};
use coracle_store::{CommitError, Leader, Mutation, Term, WriteReceiver, WriteRequest};
use prost::Message;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::error::EtcdError;
use crate::keyspace::Keyspace;
use crate::layout::encode_revision;
use crate::member::Member;
use crate::mirror::Mirror;
use crate::proto::{Compare, KeyValue, RequestOp, TxnRequest};
use crate::transactions::{self, MAX_NAME_BYTES, Transaction};

/// This is long, because a commit that times out ends the term, and an election only adds load to a slow etcd.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);
const LEASE_RENEWAL_INTERVAL: Duration = Duration::from_millis(500);
/// If revoking the lease takes longer than this, the lease is left to expire.
const LEASE_REVOKE_TIMEOUT: Duration = Duration::from_millis(500);
/// After this many bytes of writes, the next compaction does not wait for its interval. etcd's history then holds about
/// twice as much, which is well within its default quota of 2 GiB.
const COMPACTION_THRESHOLD_BYTES: usize = 128 << 20;

/// How much a term has written. The compaction task watches it.
#[derive(Clone, Copy)]
struct Progress {
    /// etcd's revision after the term's last commit.
    etcd_revision: i64,
    bytes_written: usize,
}

/// Commits writes until the lease is lost, a commit fails or the store is closed.
pub(crate) async fn lead(member: &mut Member, leader_key: KeyValue, writes: &mut WriteReceiver) {
    let fence = leader_key.create_revision;
    let lease = leader_key.lease;
    member.mirror = Mirror::after_election(leader_key);
    let began_at = member.writer.revision();
    let (term, term_clones) = Term::begin(began_at);
    let ended = term.ended.clone();
    member.last_term_clones = term_clones;
    member.state.set_leader(Some(Leader::Local(term)));
    tracing::info!(revision = %began_at, "writing");

    let progress = watch::Sender::new(Progress { etcd_revision: fence, bytes_written: 0 });
    let renewal = renew_lease(member.keyspace.clone(), lease, ended.clone());
    let compaction = compact_periodically(member.keyspace.clone(), member.compaction_interval, progress.subscribe());
    let background_tasks = [tokio::spawn(renewal), tokio::spawn(compaction)].map(AbortOnDropHandle::new);
    while let Some(Some(requests)) = ended.run_until_cancelled(writes.next_batch()).await {
        if let Err(error) = commit(member, requests, fence, &progress).await {
            // etcd may have applied the commit, or may still apply it, so the next revision is unknown and the term
            // must end. As a follower, this server learns from its watch whether the commit happened.
            member.state.report_error(&error);
            break;
        }
    }
    drop(background_tasks);
    member.state.set_leader(None);
    tracing::info!("no longer writing");
    let _ = timeout(LEASE_REVOKE_TIMEOUT, member.keyspace.client.lease_revoke(lease)).await;
}

/// Commits the requests as one batch, and answers them. `fence` is the create revision of this term's leader key.
async fn commit(
    member: &mut Member,
    mut requests: Vec<WriteRequest>,
    fence: i64,
    progress: &watch::Sender<Progress>,
) -> Result<(), EtcdError> {
    // etcd could refuse such a key, which would fail the whole batch and end the term.
    for request in requests.extract_if(.., |request| request.key().name.len() > MAX_NAME_BYTES) {
        request.reject(CommitError::Failed(format!("its name is longer than {MAX_NAME_BYTES} bytes")));
    }
    let head = member.writer.revision();
    let previous_progress = *progress.borrow();
    let batch = member.writer.stage(requests);
    let stored = store(&member.keyspace, fence, head, batch.mutations(), previous_progress).await;
    member.writer.finish(batch, stored.as_ref().map(drop).map_err(|error| CommitError::Interrupted(error.to_string())));

    let new_progress = stored?;
    member.publish_applied_revision();
    member.mirror.etcd_revision = new_progress.etcd_revision;
    progress.send_replace(new_progress);
    Ok(())
}

/// Stores the mutations that follow the revision `head`, in as many transactions as etcd's limits require.
async fn store(
    keyspace: &Keyspace,
    fence: i64,
    mut head: Revision,
    mutations: &[Mutation],
    mut progress: Progress,
) -> Result<Progress, EtcdError> {
    for mut transaction in transactions::split(&keyspace.layout, mutations) {
        let next_head = transaction.head.unwrap_or(head);
        transaction.operations.extend(transaction.head.map(|head| keyspace.layout.put_head(head)));
        progress.bytes_written += transaction.operations.iter().map(Message::encoded_len).sum::<usize>();
        progress.etcd_revision = run_fenced(keyspace, fence, head, transaction).await?;
        head = next_head;
    }
    Ok(progress)
}

/// Runs one transaction if this term still holds the leader key and the head is `expected_head`, and returns etcd's
/// revision. The condition on the head makes retries safe: a duplicate that arrives late is refused.
async fn run_fenced(
    keyspace: &Keyspace,
    fence: i64,
    expected_head: Revision,
    transaction: Transaction,
) -> Result<i64, EtcdError> {
    let layout = &keyspace.layout;
    let txn = TxnRequest {
        compare: vec![
            Compare::created_at(layout.leader_key(), fence),
            Compare::has_value(layout.head_key(), encode_revision(expected_head)),
        ],
        success: transaction.operations,
        failure: vec![RequestOp::get(layout.leader_key()), RequestOp::get(layout.head_key())],
    };
    let response = keyspace.client.txn(txn, COMMIT_TIMEOUT).await?;
    let etcd_revision = response.header.revision;
    if response.succeeded {
        return Ok(etcd_revision);
    }
    match (response.into_key_values(), transaction.head) {
        // No other server can move the head during this term. So if the head is already where this transaction would
        // put it, an earlier attempt succeeded and only its response was lost.
        ([Some(leader_key), Some(head)], Some(new_head))
            if leader_key.create_revision == fence && head.value == encode_revision(new_head) =>
        {
            Ok(etcd_revision)
        }
        _ => Err(EtcdError::NotLeader),
    }
}

/// Renews the lease until etcd says that it has expired, and then ends the term. A failed call does not end the term,
/// because the lease may still be valid, and the fence protects the commits if it is not.
async fn renew_lease(keyspace: Arc<Keyspace>, lease: i64, ended: CancellationToken) {
    while !keyspace.client.lease_keep_alive(lease).await.is_ok_and(|response| response.ttl <= 0) {
        Clock::system().sleep(LEASE_RENEWAL_INTERVAL).await;
    }
    ended.cancel();
}

/// Each round compacts only up to where the term was at the previous round. That gives a slow follower a whole round
/// to read a commit before it would have to load everything again.
async fn compact_periodically(keyspace: Arc<Keyspace>, interval: Duration, mut progress: watch::Receiver<Progress>) {
    if interval.is_zero() {
        return;
    }
    let mut compacted_revision = 0;
    loop {
        let previous = *progress.borrow();
        let is_due = |current: &Progress| current.bytes_written - previous.bytes_written > COMPACTION_THRESHOLD_BYTES;
        let _ = timeout(interval, progress.wait_for(is_due)).await;
        if previous.etcd_revision > compacted_revision {
            match keyspace.client.compact(previous.etcd_revision).await {
                Ok(()) => compacted_revision = previous.etcd_revision,
                Err(error) => tracing::warn!(%error, "cannot compact etcd"),
            }
        }
    }
}
