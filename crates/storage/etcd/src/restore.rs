//! Creates a cluster in etcd from a backup. The head is written last, and no server starts on a prefix without one.

use coracle_store::Dump;

use crate::client::STARTUP_TIMEOUT;
use crate::error::EtcdError;
use crate::keyspace::Keyspace;
use crate::proto::{Compare, RequestOp, TxnRequest};
use crate::transactions;

/// How many objects are encoded at a time. This bounds the memory for their copies.
const BATCH_OBJECTS: usize = 1024;

/// Fails unless the prefix is empty. If storing the objects fails, it tries to empty the prefix again.
pub(crate) async fn restore(keyspace: &Keyspace, credentials: Vec<u8>, dump: Dump) -> Result<(), EtcdError> {
    let layout = &keyspace.layout;
    let is_empty = vec![Compare::range_is_empty(layout.all_keys())];
    let claim = vec![layout.put_format(), RequestOp::put(layout.credentials_key(), credentials.clone())];
    run_txn(keyspace, is_empty, claim, EtcdError::PrefixNotEmpty).await?;

    // The client retries a transaction whose response is late, so etcd may receive it twice. A duplicate is harmless
    // until the head is written. After that it could overwrite a server's writes, so this condition refuses it.
    let run_while_restoring = |operations| {
        let is_restoring = vec![
            Compare::has_value(layout.credentials_key(), credentials.clone()),
            Compare::is_absent(layout.head_key()),
        ];
        run_txn(keyspace, is_restoring, operations, EtcdError::UnfinishedRestore)
    };
    let put_head = layout.put_head(dump.revision);
    for batch in dump.into_mutations().chunks(BATCH_OBJECTS) {
        for transaction in transactions::split(layout, batch) {
            if let Err(error) = run_while_restoring(transaction.operations).await {
                let _ = run_while_restoring(vec![RequestOp::delete_range(layout.all_keys())]).await;
                return Err(error);
            }
        }
    }
    let finished = run_while_restoring(vec![put_head]).await;
    // If the first attempt wrote the head and its response was lost, the retry was refused although all is well.
    if finished.is_err() && keyspace.read_head().await?.is_none() { finished } else { Ok(()) }
}

/// Runs `success` if the conditions hold. Otherwise returns the error that `make_error` makes from the prefix.
async fn run_txn(
    keyspace: &Keyspace,
    compare: Vec<Compare>,
    success: Vec<RequestOp>,
    make_error: fn(String) -> EtcdError,
) -> Result<(), EtcdError> {
    let txn = TxnRequest { compare, success, failure: Vec::new() };
    let response = keyspace.client.txn(txn, STARTUP_TIMEOUT).await?;
    if response.succeeded { Ok(()) } else { Err(make_error(keyspace.layout.prefix.clone())) }
}
