//! Turns a port-forward session on a node's stream into an ordinary connection.

use std::io;

use bytes::Bytes;
use coracle_proto::v1::SessionMark;
use coracle_tunnel::{CHUNK_BYTES, Content, Session, SessionSender};
use futures::{StreamExt, stream};
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use super::Connection;
use crate::task;

/// Dropping the connection ends the session. If the session fails, a read gives its error.
pub(super) fn into_connection(Session { receiver, sender }: Session) -> Connection {
    let (writer, written) = tokio::io::duplex(CHUNK_BYTES);
    let sending = AbortOnDropHandle::new(task::spawn(send(written, sender)));
    let received = stream::unfold(Some((receiver, sending)), async |state| {
        let (mut receiver, sending) = state?;
        loop {
            match receiver.next().await {
                Ok(Content::Data(bytes)) => return Some((Ok(Bytes::from(bytes)), Some((receiver, sending)))),
                Ok(_) => {}
                Err(end) if end.error.is_empty() => return None,
                Err(end) => return Some((Err(io::Error::other(end.error)), None)),
            }
        }
    });
    Box::new(tokio::io::join(StreamReader::new(received.fuse().boxed()), writer))
}

async fn send(mut written: DuplexStream, sender: SessionSender) {
    let mut buffer = Vec::with_capacity(CHUNK_BYTES);
    while written.read_buf(&mut buffer).await.is_ok_and(|length| length > 0) {
        sender.write(Content::Data, &buffer).await;
        buffer.clear();
    }
    sender.send(Content::EndOfData(SessionMark {})).await;
    // Dropping the sender would end the session, and the pod may have more to say.
    sender.ended().await;
}
