//! A server's time as a follower: it applies the leader's commits, and campaigns whenever there is no leader.

use std::time::Duration;

use coracle_api::Clock;
use coracle_store::{Leader, Peer};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::client::REQUEST_TIMEOUT;
use crate::error::EtcdError;
use crate::layout::encode_revision;
use crate::member::Member;
use crate::mirror::Mirror;
use crate::proto::{Compare, KeyValue, RequestOp, TxnRequest};

/// The duration of the leader's lease, which is how long the followers wait for a leader that is dead or suspended.
const LEASE_TTL_SECONDS: i64 = 4;
const RETRY_DELAY: Duration = Duration::from_millis(200);

/// Follows until this server wins an election, and returns the leader key that it created.
pub(crate) async fn follow(member: &mut Member) -> KeyValue {
    let mut needs_reload = false;
    loop {
        let attempt = async {
            if needs_reload {
                reload(member).await?;
                needs_reload = false;
            }
            watch_until_elected(member).await
        };
        match attempt.await {
            Ok(leader_key) => return leader_key,
            Err(error) => {
                needs_reload |= matches!(error, EtcdError::Compacted | EtcdError::Damaged(_));
                member.state.report_error(&error);
            }
        }
        Clock::system().sleep(RETRY_DELAY).await;
    }
}

/// Loads the whole cluster again, when the watch cannot continue. If any commit was missed, clients' watches end.
async fn reload(member: &mut Member) -> Result<(), EtcdError> {
    let (mirror, snapshot) = Mirror::load(&member.keyspace, &*member.summarise).await?;
    let applied_revision = member.writer.revision();
    if snapshot.revision < applied_revision {
        return Err(EtcdError::RolledBack);
    }
    tracing::info!(revision = %snapshot.revision, "loaded everything from etcd again");
    if snapshot.revision > applied_revision {
        member.writer.reset(snapshot);
    }
    member.mirror = mirror;
    member.publish_applied_revision();
    Ok(())
}

async fn watch_until_elected(member: &mut Member) -> Result<KeyValue, EtcdError> {
    let keyspace = member.keyspace.clone();
    // The watch starts at the last revision that was applied, and not at the next. If it started at the next, and etcd
    // had been compacted to exactly that revision, it could miss that revision's deletions without any error.
    let mut watch = keyspace.client.watch(keyspace.layout.all_keys(), member.mirror.etcd_revision).await?;
    let mut next_campaign = Instant::now();
    loop {
        publish_remote_leader(member);
        let events = if member.mirror.leader_key.is_some() {
            watch.next().await?
        } else if let Ok(events) = timeout_at(next_campaign, watch.next()).await {
            events?
        } else {
            match campaign(member).await {
                Ok(Some(leader_key)) => return Ok(leader_key),
                Ok(None) => {}
                Err(error) => member.state.report_error(&error),
            }
            next_campaign = Instant::now() + RETRY_DELAY;
            continue;
        };
        for transaction in events.chunk_by(|event, next| event.kv.mod_revision == next.kv.mod_revision) {
            if transaction[0].kv.mod_revision > member.mirror.etcd_revision {
                member.mirror.apply(&keyspace.layout, transaction, &mut member.writer, &*member.summarise)?;
            }
        }
        member.publish_applied_revision();
    }
}

/// Tells the API server where to forward writes, if that has changed. A leader key with this server's own lease or
/// address counts as no leader, because the server would forward requests to itself.
fn publish_remote_leader(member: &Member) {
    let mut leader_key = member.mirror.leader_key.as_ref().filter(|key| key.lease != member.own_lease);
    if leader_key.take_if(|key| key.value == member.address.as_bytes()).is_some() {
        member.state.report_error(&EtcdError::DuplicateAddress(member.address.clone()));
    }
    let published_term = match &*member.state.leader.borrow() {
        Some(Leader::Remote(peer)) => Some(peer.term),
        _ => None,
    };
    if published_term != leader_key.map(|key| key.create_revision) {
        member.state.set_leader(leader_key.map(|key| {
            let address = String::from_utf8_lossy(&key.value).into();
            tracing::info!(writer = %address, "following");
            Leader::Remote(Peer { address, term: key.create_revision, ended: CancellationToken::new() })
        }));
    }
}

/// Tries once to create the leader key, and returns it if this server has won. Only a server whose index is at the
/// head can win, so a new leader can commit at once.
async fn campaign(member: &mut Member) -> Result<Option<KeyValue>, EtcdError> {
    // A request from this server's last term is still running, and its write must not be committed in a new term.
    if member.last_term_clones.strong_count() > 0 {
        return Ok(None);
    }
    let client = &member.keyspace.client;
    let layout = &member.keyspace.layout;
    let head = member.writer.revision();
    member.own_lease = client.lease_grant(LEASE_TTL_SECONDS).await?.id;
    let txn = TxnRequest {
        compare: vec![
            Compare::is_absent(layout.leader_key()),
            Compare::has_value(layout.head_key(), encode_revision(head)),
        ],
        success: vec![
            RequestOp::put_with_lease(layout.leader_key(), member.address.clone().into(), member.own_lease),
            // The previous leader may have stored chunks for an object that it never committed.
            RequestOp::delete_range(layout.chunk_keys(head.0 + 1..u64::MAX)),
            RequestOp::get(layout.leader_key()),
        ],
        // The conditions also fail if an earlier attempt of this same call won, and its response was lost.
        failure: vec![RequestOp::get(layout.leader_key())],
    };
    let leader_key = client.txn(txn, REQUEST_TIMEOUT).await?.into_key_values::<3>().into_iter().flatten().next();
    Ok(leader_key.filter(|key| key.lease == member.own_lease))
}
