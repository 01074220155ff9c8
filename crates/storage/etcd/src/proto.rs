//! The messages of etcd's v3 gRPC API that this crate uses, with only the fields that it uses. Their names are etcd's.
//!
//! The members of a `oneof` are declared as optional fields, which are encoded the same way.

use std::ops::Range;

use prost::Message;

pub(crate) type Key = Vec<u8>;

#[derive(Clone, Message)]
pub(crate) struct ResponseHeader {
    /// etcd's own revision, which is unrelated to the store's.
    #[prost(int64, tag = "3")]
    pub(crate) revision: i64,
}

#[derive(Clone, Message)]
pub(crate) struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) key: Key,
    #[prost(int64, tag = "2")]
    pub(crate) create_revision: i64,
    #[prost(int64, tag = "3")]
    pub(crate) mod_revision: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub(crate) value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub(crate) lease: i64,
}

/// A linearizable read, which is etcd's default. With an empty `range_end` it reads one key.
#[derive(Clone, Message)]
pub(crate) struct RangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) key: Key,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) range_end: Key,
    #[prost(int64, tag = "3")]
    pub(crate) limit: i64,
    #[prost(int64, tag = "4")]
    pub(crate) revision: i64,
}

#[derive(Clone, Message)]
pub(crate) struct RangeResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) header: ResponseHeader,
    #[prost(message, repeated, tag = "2")]
    pub(crate) kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub(crate) more: bool,
}

#[derive(Clone, Message)]
struct PutRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Key,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Clone, Message)]
struct DeleteRangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Key,
    #[prost(bytes = "vec", tag = "2")]
    range_end: Key,
}

/// One operation of a transaction.
#[derive(Clone, Message)]
pub(crate) struct RequestOp {
    #[prost(message, optional, tag = "1")]
    request_range: Option<RangeRequest>,
    #[prost(message, optional, tag = "2")]
    request_put: Option<PutRequest>,
    #[prost(message, optional, tag = "3")]
    request_delete_range: Option<DeleteRangeRequest>,
}

impl RequestOp {
    pub(crate) fn get(key: Key) -> Self {
        Self { request_range: Some(RangeRequest { key, ..RangeRequest::default() }), ..Self::default() }
    }

    pub(crate) fn put(key: Key, value: Vec<u8>) -> Self {
        Self::put_with_lease(key, value, 0)
    }

    pub(crate) fn put_with_lease(key: Key, value: Vec<u8>, lease: i64) -> Self {
        Self { request_put: Some(PutRequest { key, value, lease }), ..Self::default() }
    }

    pub(crate) fn delete(key: Key) -> Self {
        Self::delete_range(key..Key::new())
    }

    pub(crate) fn delete_range(keys: Range<Key>) -> Self {
        let request = DeleteRangeRequest { key: keys.start, range_end: keys.end };
        Self { request_delete_range: Some(request), ..Self::default() }
    }
}

/// One condition of a transaction. The `result` field is left out, so the condition is always a test for equality.
#[derive(Clone, Message)]
pub(crate) struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes = "vec", tag = "3")]
    key: Key,
    #[prost(int64, optional, tag = "5")]
    create_revision: Option<i64>,
    #[prost(bytes = "vec", optional, tag = "7")]
    value: Option<Vec<u8>>,
    #[prost(bytes = "vec", tag = "64")]
    range_end: Key,
}

impl Compare {
    const TARGET_CREATE: i32 = 1;
    const TARGET_VALUE: i32 = 3;

    pub(crate) fn created_at(key: Key, revision: i64) -> Self {
        Self { target: Self::TARGET_CREATE, key, create_revision: Some(revision), ..Self::default() }
    }

    /// etcd gives a key that does not exist the create revision 0.
    pub(crate) fn is_absent(key: Key) -> Self {
        Self::created_at(key, 0)
    }

    pub(crate) fn range_is_empty(keys: Range<Key>) -> Self {
        Self { range_end: keys.end, ..Self::is_absent(keys.start) }
    }

    pub(crate) fn has_value(key: Key, value: Vec<u8>) -> Self {
        Self { target: Self::TARGET_VALUE, key, value: Some(value), ..Self::default() }
    }
}

#[derive(Clone, Message)]
pub(crate) struct TxnRequest {
    #[prost(message, repeated, tag = "1")]
    pub(crate) compare: Vec<Compare>,
    #[prost(message, repeated, tag = "2")]
    pub(crate) success: Vec<RequestOp>,
    #[prost(message, repeated, tag = "3")]
    pub(crate) failure: Vec<RequestOp>,
}

#[derive(Clone, Message)]
pub(crate) struct TxnResponse {
    #[prost(message, required, tag = "1")]
    pub(crate) header: ResponseHeader,
    #[prost(bool, tag = "2")]
    pub(crate) succeeded: bool,
    #[prost(message, repeated, tag = "3")]
    responses: Vec<ResponseOp>,
}

#[derive(Clone, Message)]
struct ResponseOp {
    #[prost(message, optional, tag = "1")]
    response_range: Option<RangeResponse>,
}

impl TxnResponse {
    /// Returns the key that each of the first `N` operations read. An operation that was no read, or that found no
    /// key, gives `None`.
    pub(crate) fn into_key_values<const N: usize>(self) -> [Option<KeyValue>; N] {
        let mut responses = self.responses.into_iter();
        std::array::from_fn(|_| responses.next()?.response_range?.kvs.pop())
    }
}

/// Stands for each request that has only an `int64` as its first field: `CompactionRequest` (a revision),
/// `LeaseGrantRequest` (a TTL), and `LeaseKeepAliveRequest` and `LeaseRevokeRequest` (a lease's ID). With one type for
/// all four, the generic client code is compiled fewer times.
#[derive(Clone, Message)]
pub(crate) struct Int64Request {
    #[prost(int64, tag = "1")]
    pub(crate) value: i64,
}

/// Stands for both `LeaseGrantResponse` and `LeaseKeepAliveResponse`.
#[derive(Clone, Message)]
pub(crate) struct LeaseResponse {
    #[prost(int64, tag = "2")]
    pub(crate) id: i64,
    /// The seconds that the lease has left. This is zero or negative once the lease has expired or been revoked.
    #[prost(int64, tag = "3")]
    pub(crate) ttl: i64,
}

#[derive(Clone, Message)]
pub(crate) struct WatchRequest {
    #[prost(message, required, tag = "1")]
    pub(crate) create_request: WatchCreateRequest,
}

#[derive(Clone, Message)]
pub(crate) struct WatchCreateRequest {
    #[prost(bytes = "vec", tag = "1")]
    pub(crate) key: Key,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) range_end: Key,
    #[prost(int64, tag = "3")]
    pub(crate) start_revision: i64,
}

/// etcd never splits the events of one transaction over two responses.
#[derive(Clone, Message)]
pub(crate) struct WatchResponse {
    #[prost(bool, tag = "4")]
    pub(crate) canceled: bool,
    #[prost(int64, tag = "5")]
    pub(crate) compact_revision: i64,
    #[prost(string, tag = "6")]
    pub(crate) cancel_reason: String,
    #[prost(message, repeated, tag = "11")]
    pub(crate) events: Vec<Event>,
}

#[derive(Clone, Message)]
pub(crate) struct Event {
    /// In etcd this is the enum `type`, in which `PUT` is 0 and `DELETE` is 1.
    #[prost(bool, tag = "1")]
    pub(crate) is_delete: bool,
    #[prost(message, required, tag = "2")]
    pub(crate) kv: KeyValue,
}
