//! Following the writer's changes, and standing for election when there is no writer.

use std::time::Duration;

use coracle_api::Clock;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::client::PATIENCE;
use super::layout::number;
use super::mirror::Mirror;
use super::wire::{Compare, Entry, Operation, Txn};
use super::{EtcdError, Member, Peer, Writer};
use crate::index::Index;

/// How long the others wait for a writer that has died or is suspended.
const LEASE_SECONDS: i64 = 4;
const RETRY_DELAY: Duration = Duration::from_millis(200);

impl Member {
    /// Returns the writer's key, once it is this server's.
    pub(super) async fn follow(&mut self) -> Entry {
        let mut is_stale = false;
        loop {
            let attempt = async {
                if is_stale {
                    self.reload().await?;
                    is_stale = false;
                }
                self.read_log().await
            };
            match attempt.await {
                Ok(holder) => return holder,
                Err(error) => {
                    is_stale |= matches!(error, EtcdError::Compacted | EtcdError::Damaged(_));
                    self.state.note(&error);
                }
            }
            Clock::system().sleep(RETRY_DELAY).await;
        }
    }

    /// The history in between is lost, so every watch ends, and one that resumes across the gap is told so.
    async fn reload(&mut self) -> Result<(), EtcdError> {
        let (mirror, snapshot) = Mirror::load(&self.etcd, &*self.membership.summarise).await?;
        let (known, config) = {
            let index = self.index.read();
            (index.revision, index.config)
        };
        if snapshot.revision < known {
            return Err(EtcdError::RolledBack);
        }
        tracing::info!(revision = %snapshot.revision, "loaded everything from etcd again");
        if snapshot.revision > known {
            let mut other = Index::new(snapshot, config);
            let mut index = self.index.write();
            index.close();
            other.batch_sizes = index.batch_sizes.clone();
            std::mem::swap(&mut *index, &mut other);
        }
        self.mirror = mirror;
        self.announce_revision();
        Ok(())
    }

    async fn read_log(&mut self) -> Result<Entry, EtcdError> {
        let etcd = self.etcd.clone();
        // From the last revision seen, not the next: a watch that starts at the very revision to which etcd was
        // compacted can miss that revision's deletions.
        let mut log = etcd.client.watch(etcd.layout.everything(), self.mirror.position).await?;
        let mut next_campaign = Instant::now();
        loop {
            self.announce_holder();
            let events = match self.mirror.holder {
                Some(_) => log.next().await?,
                None => match timeout_at(next_campaign, log.next()).await {
                    Ok(events) => events?,
                    Err(_) => {
                        match self.campaign().await {
                            Ok(Some(holder)) => return Ok(holder),
                            Ok(None) => {}
                            Err(error) => self.state.note(&error),
                        }
                        next_campaign = Instant::now() + RETRY_DELAY;
                        continue;
                    }
                },
            };
            for transaction in events.chunk_by(|one, next| one.entry.modified == next.entry.modified) {
                if transaction[0].entry.modified > self.mirror.position {
                    self.mirror.apply(&etcd.layout, transaction, &self.index, &*self.membership.summarise)?;
                }
            }
            self.announce_revision();
        }
    }

    fn announce_holder(&self) {
        let mut holder = self.mirror.holder.as_ref().filter(|holder| holder.lease != self.own_lease);
        if holder.take_if(|holder| holder.value == self.membership.address.as_bytes()).is_some() {
            self.state.note(&EtcdError::SameAddress(self.membership.address.clone()));
        }
        let announced = match &*self.state.writer.borrow() {
            Some(Writer::There(peer)) => Some(peer.term),
            _ => None,
        };
        if announced != holder.map(|holder| holder.created) {
            self.state.set_writer(holder.map(|holder| {
                let address = String::from_utf8_lossy(&holder.value).into();
                tracing::info!(writer = %address, "following");
                Writer::There(Peer { address, term: holder.created, ended: CancellationToken::new() })
            }));
        }
    }

    /// Only a server whose index is at the head can win, so a winner has nothing to catch up with.
    async fn campaign(&mut self) -> Result<Option<Entry>, EtcdError> {
        if self.last_term.strong_count() > 0 {
            return Ok(None);
        }
        let (client, layout, head) = (&self.etcd.client, &self.etcd.layout, self.index.read().revision);
        self.own_lease = client.grant(LEASE_SECONDS).await?.id;
        let txn = Txn {
            compare: vec![Compare::created_at(layout.writer(), 0), Compare::holds(layout.head(), number(head))],
            success: vec![
                Operation::put_leased(layout.writer(), self.membership.address.clone().into(), self.own_lease),
                // What the last writer left of a large object that it never committed.
                Operation::delete_all(layout.pieces(head.0 + 1..u64::MAX)),
                Operation::get(layout.writer()),
            ],
            // An attempt whose answer was lost may have won.
            failure: vec![Operation::get(layout.writer())],
        };
        let holder = client.txn(txn, PATIENCE).await?.found::<3>().into_iter().flatten().next();
        Ok(holder.filter(|holder| holder.lease == self.own_lease))
    }
}
