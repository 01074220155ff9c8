//! One term as the writer. Safety rests on the fence in each transaction, and never on a clock.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Clock, Revision};
use prost::Message;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::layout::number;
use super::member::Queue;
use super::mirror::Mirror;
use super::plan::{self, MAX_NAME_BYTES, Step};
use super::wire::{Compare, Entry, Operation, Txn};
use super::{Etcd, EtcdError, Member, Term, Writer};
use crate::CommitError;
use crate::store::gather;
use crate::writer::{Batch, Request};

/// Giving up ends the term, which would only add to the load of an etcd that is slow.
const COMMIT_PATIENCE: Duration = Duration::from_secs(30);
const RENEWAL_PERIOD: Duration = Duration::from_millis(500);
/// After this the lease is left to run out.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(500);
/// Writing this much brings the next compaction forward. etcd keeps about twice as much, of the 2 GiB that it allows.
const COMPACTION_BYTES: usize = 128 << 20;

/// How far a term has got.
#[derive(Clone, Copy)]
struct Progress {
    /// etcd's own revision.
    position: i64,
    bytes: usize,
}

impl Member {
    /// Returns when the term ends, or the queue closes.
    pub(super) async fn lead(&mut self, holder: Entry, queue: &mut Queue) {
        let (fence, lease, began_at) = (holder.created, holder.lease, self.index.read().revision);
        self.mirror = Mirror::held_by(holder);
        let (held, ended) = (Arc::new(()), CancellationToken::new());
        self.last_term = Arc::downgrade(&held);
        self.state.set_writer(Some(Writer::Here(Term { began_at, ended: ended.clone(), _held: held })));
        tracing::info!(revision = %began_at, "writing");

        let progress = watch::Sender::new(Progress { position: fence, bytes: 0 });
        let compaction = compact(self.etcd.clone(), self.membership.compaction_interval, progress.subscribe());
        let chores = [tokio::spawn(renew(self.etcd.clone(), lease, ended.clone())), tokio::spawn(compaction)];
        let chores = chores.map(AbortOnDropHandle::new);
        while let Some(Some(first)) = ended.run_until_cancelled(queue.recv()).await {
            let requests = gather(std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok())));
            if let Err(error) = self.serve(requests, fence, &progress).await {
                // Whether the commit happened is settled by the log, once this term's key is gone from etcd.
                self.state.note(&error);
                break;
            }
        }
        drop(chores);
        self.state.set_writer(None);
        tracing::info!("no longer writing");
        let _ = timeout(RELEASE_TIMEOUT, self.etcd.client.revoke(lease)).await;
    }

    async fn serve(
        &mut self,
        requests: Vec<Request>,
        fence: i64,
        progress: &watch::Sender<Progress>,
    ) -> Result<(), EtcdError> {
        let mut batch = Batch::default();
        let (mut head, answers) = {
            let index = self.index.read();
            let stage = |Request { write, parents, reply }| match write.key.name.len() {
                ..=MAX_NAME_BYTES => (reply, batch.stage(&index, write, &parents)),
                _ => (reply, Err(CommitError::Failed(format!("its name is longer than {MAX_NAME_BYTES} bytes")))),
            };
            (index.revision, requests.into_iter().map(stage).collect::<Vec<_>>())
        };
        let mut reached = *progress.borrow();
        let commit = async {
            for step in plan::steps(&self.etcd.layout, &batch.changes) {
                let after = step.head.unwrap_or(head);
                reached.bytes += step.operations.iter().map(Message::encoded_len).sum::<usize>();
                reached.position = commit(&self.etcd, fence, head, step).await?;
                head = after;
            }
            Ok(())
        };
        let outcome: Result<(), EtcdError> = commit.await;
        if outcome.is_ok() {
            self.index.write().publish(batch.changes);
            self.announce_revision();
            self.mirror.position = reached.position;
            progress.send_replace(reached);
        }
        for (reply, answer) in answers {
            let failure = outcome.as_ref().err().map(|error| CommitError::Interrupted(error.to_string()));
            let _ = reply.send(failure.map_or(answer, Err));
        }
        outcome
    }
}

/// Returns etcd's revision. The test of the head lets an attempt be repeated, and stops one that arrives late.
async fn commit(etcd: &Etcd, fence: i64, head: Revision, step: Step) -> Result<i64, EtcdError> {
    let layout = &etcd.layout;
    let txn = Txn {
        compare: vec![Compare::created_at(layout.writer(), fence), Compare::holds(layout.head(), number(head))],
        success: step.operations,
        failure: vec![Operation::get(layout.writer()), Operation::get(layout.head())],
    };
    let reply = etcd.client.txn(txn, COMMIT_PATIENCE).await?;
    let (position, succeeded) = (reply.header.revision, reply.succeeded);
    let was_done = match (reply.found(), step.head) {
        // Nobody else can have moved the head in this term, so an attempt whose answer was lost did.
        ([Some(writer), Some(head)], Some(after)) => writer.created == fence && head.value == number(after),
        _ => false,
    };
    if succeeded || was_done { Ok(position) } else { Err(EtcdError::Deposed) }
}

async fn renew(etcd: Etcd, lease: i64, ended: CancellationToken) {
    while !etcd.client.renew(lease).await.is_ok_and(|lease| lease.seconds <= 0) {
        Clock::system().sleep(RENEWAL_PERIOD).await;
    }
    ended.cancel();
}

/// Each round drops the history from before the last one, which leaves a slow follower a whole round to read it.
async fn compact(etcd: Etcd, interval: Duration, mut progress: watch::Receiver<Progress>) {
    if interval.is_zero() {
        return;
    }
    let mut compacted = 0;
    loop {
        let last = *progress.borrow();
        let _ = timeout(interval, progress.wait_for(|now| now.bytes - last.bytes > COMPACTION_BYTES)).await;
        if last.position > compacted {
            match etcd.client.compact(last.position).await {
                Ok(()) => compacted = last.position,
                Err(error) => tracing::warn!(%error, "cannot compact etcd"),
            }
        }
    }
}
