//! The few messages of etcd's v3 API that are needed, with only the fields that are.
//!
//! The members of a `oneof` are declared as optional fields, which are the same on the wire.

use std::ops::Range;

use prost::Message;

pub(super) type Key = Vec<u8>;

#[derive(Clone, Message)]
pub(super) struct Header {
    #[prost(int64, tag = "3")]
    pub(super) revision: i64,
}

#[derive(Clone, Message)]
pub(super) struct Entry {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Key,
    #[prost(int64, tag = "2")]
    pub(super) created: i64,
    #[prost(int64, tag = "3")]
    pub(super) modified: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub(super) value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub(super) lease: i64,
}

/// Linearizable, which is etcd's default. Its first two fields also make a request to delete.
#[derive(Clone, Message)]
pub(super) struct Get {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Key,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) end: Key,
    #[prost(int64, tag = "3")]
    pub(super) limit: i64,
    #[prost(int64, tag = "4")]
    pub(super) revision: i64,
}

#[derive(Clone, Message)]
pub(super) struct Got {
    #[prost(message, required, tag = "1")]
    pub(super) header: Header,
    #[prost(message, repeated, tag = "2")]
    pub(super) entries: Vec<Entry>,
    #[prost(bool, tag = "3")]
    pub(super) more: bool,
}

#[derive(Clone, Message)]
pub(super) struct Put {
    #[prost(bytes = "vec", tag = "1")]
    key: Key,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Clone, Message)]
pub(super) struct Operation {
    #[prost(message, optional, tag = "1")]
    get: Option<Get>,
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Get>,
}

impl Operation {
    pub(super) fn get(key: Key) -> Self {
        Self { get: Some(Get { key, ..Get::default() }), ..Self::default() }
    }

    pub(super) fn put(key: Key, value: Vec<u8>) -> Self {
        Self::put_leased(key, value, 0)
    }

    pub(super) fn put_leased(key: Key, value: Vec<u8>, lease: i64) -> Self {
        Self { put: Some(Put { key, value, lease }), ..Self::default() }
    }

    pub(super) fn delete(key: Key) -> Self {
        Self::delete_all(key..Key::new())
    }

    pub(super) fn delete_all(keys: Range<Key>) -> Self {
        Self { delete: Some(Get { key: keys.start, end: keys.end, ..Get::default() }), ..Self::default() }
    }
}

/// A test for equality.
#[derive(Clone, Message)]
pub(super) struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes = "vec", tag = "3")]
    key: Key,
    #[prost(int64, optional, tag = "5")]
    created: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "7")]
    value: Option<Vec<u8>>,
    #[prost(bytes = "vec", tag = "64")]
    end: Key,
}

impl Compare {
    const CREATED: i32 = 1;
    const VALUE: i32 = 3;

    /// A key that is absent was created at 0.
    pub(super) fn created_at(key: Key, revision: i64) -> Self {
        Self { target: Self::CREATED, key, created: Some(revision), ..Self::default() }
    }

    pub(super) fn absent(keys: Range<Key>) -> Self {
        Self { end: keys.end, ..Self::created_at(keys.start, 0) }
    }

    pub(super) fn holds(key: Key, value: Vec<u8>) -> Self {
        Self { target: Self::VALUE, key, value: Some(value), ..Self::default() }
    }
}

#[derive(Clone, Message)]
pub(super) struct Txn {
    #[prost(message, repeated, tag = "1")]
    pub(super) compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub(super) success: Vec<Operation>,
    #[prost(message, repeated, tag = "3")]
    pub(super) failure: Vec<Operation>,
}

#[derive(Clone, Message)]
pub(super) struct TxnReply {
    #[prost(message, required, tag = "1")]
    pub(super) header: Header,
    #[prost(bool, tag = "2")]
    pub(super) succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    results: Vec<OperationResult>,
}

#[derive(Clone, Message)]
struct OperationResult {
    #[prost(message, optional, tag = "1")]
    got: Option<Got>,
}

impl TxnReply {
    /// What the first operations found, each of which got one key.
    pub(super) fn found<const N: usize>(self) -> [Option<Entry>; N] {
        let mut results = self.results.into_iter();
        std::array::from_fn(|_| results.next()?.got?.entries.pop())
    }
}

/// Names a lease to renew or revoke, or a revision to compact to.
#[derive(Clone, Message)]
pub(super) struct Number {
    #[prost(int64, tag = "1")]
    pub(super) value: i64,
}

#[derive(Clone, Message)]
pub(super) struct Lease {
    #[prost(int64, tag = "2")]
    pub(super) id: i64,
    /// Not positive once the lease is gone.
    #[prost(int64, tag = "3")]
    pub(super) seconds: i64,
}

#[derive(Clone, Message)]
pub(super) struct WatchRequest {
    #[prost(message, required, tag = "1")]
    pub(super) create: WatchFrom,
}

#[derive(Clone, Message)]
pub(super) struct WatchFrom {
    #[prost(bytes = "vec", tag = "1")]
    pub(super) key: Key,
    #[prost(bytes = "vec", tag = "2")]
    pub(super) end: Key,
    #[prost(int64, tag = "3")]
    pub(super) revision: i64,
}

/// Never holds just a part of a transaction.
#[derive(Clone, Message)]
pub(super) struct WatchReply {
    #[prost(bool, tag = "4")]
    pub(super) canceled: bool,
    #[prost(int64, tag = "5")]
    pub(super) compacted: i64,
    #[prost(string, tag = "6")]
    pub(super) reason: String,
    #[prost(message, repeated, tag = "11")]
    pub(super) events: Vec<Event>,
}

#[derive(Clone, Message)]
pub(super) struct Event {
    #[prost(bool, tag = "1")]
    pub(super) deleted: bool,
    #[prost(message, required, tag = "2")]
    pub(super) entry: Entry,
}
