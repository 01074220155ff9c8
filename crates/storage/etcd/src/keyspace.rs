//! The keys under one prefix in etcd, with the client that reaches them.

use std::ops::RangeInclusive;

use coracle_api::Revision;
use coracle_store::Snapshot;

use crate::client::{Client, STARTUP_TIMEOUT};
use crate::error::EtcdError;
use crate::layout::{Layout, decode_revision};
use crate::proto::{Compare, KeyValue, RangeRequest, RequestOp, TxnRequest};

/// etcd limits a page by its number of keys, and not by its size. So the limit starts low, doubles after each page of
/// less than `TARGET_PAGE_BYTES`, and starts over after a larger one.
const KEYS_PER_PAGE: RangeInclusive<i64> = 16..=1024;
const TARGET_PAGE_BYTES: usize = 4 << 20;

/// The place where one Coracle cluster is stored.
pub(crate) struct Keyspace {
    pub(crate) client: Client,
    pub(crate) layout: Layout,
}

impl Keyspace {
    /// Returns the cluster's credentials. If the prefix is empty, it first creates a cluster with `new_credentials`.
    /// That is one transaction, so servers that start together all end up with the same credentials.
    pub(crate) async fn initialize(&self, new_credentials: Vec<u8>) -> Result<Vec<u8>, EtcdError> {
        let layout = &self.layout;
        let txn = TxnRequest {
            compare: vec![Compare::range_is_empty(layout.all_keys())],
            success: vec![
                layout.put_format(),
                layout.put_head(Snapshot::EMPTY.revision),
                RequestOp::put(layout.credentials_key(), new_credentials.clone()),
            ],
            failure: [layout.format_key(), layout.head_key(), layout.credentials_key()].map(RequestOp::get).into(),
        };
        let response = self.client.txn(txn, STARTUP_TIMEOUT).await?;
        if response.succeeded {
            return Ok(new_credentials);
        }
        let [format, head, credentials] = response.into_key_values();
        layout.check(format.as_ref(), head.as_ref())?;
        credentials.map(|kv| kv.value).ok_or_else(|| EtcdError::Damaged("it has no credentials".into()))
    }

    /// Returns the store's newest revision, or `None` if there is no head.
    pub(crate) async fn read_head(&self) -> Result<Option<Revision>, EtcdError> {
        self.client.get(self.layout.head_key()).await?.kvs.first().map(decode_revision).transpose()
    }

    /// Reads every key in key order, all at one revision of etcd. Returns that revision and the keys.
    pub(crate) async fn read_all(&self) -> Result<(i64, Vec<KeyValue>), EtcdError> {
        let keys = self.layout.all_keys();
        let mut request =
            RangeRequest { key: keys.start, range_end: keys.end, limit: *KEYS_PER_PAGE.start(), revision: 0 };
        let mut all = Vec::new();
        loop {
            let page = self.client.range(request.clone()).await?;
            if request.revision == 0 {
                request.revision = page.header.revision;
            }
            let is_small = page.kvs.iter().map(|kv| kv.value.len()).sum::<usize>() < TARGET_PAGE_BYTES;
            request.limit =
                if is_small { (request.limit * 2).min(*KEYS_PER_PAGE.end()) } else { *KEYS_PER_PAGE.start() };
            all.extend(page.kvs);
            match all.last().filter(|_| page.more) {
                // Appending a zero byte gives the smallest key that is greater.
                Some(last) => request.key = [&last.key[..], &[0]].concat(),
                None => return Ok((request.revision, all)),
            }
        }
    }
}
