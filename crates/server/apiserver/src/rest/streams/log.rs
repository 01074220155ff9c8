//! `pods/log`.

use coracle_api::{Cause, Result, Status, Time};
use coracle_proto::v1::LogSession;
use coracle_proto::v1::session_request::Purpose;
use coracle_registry::request::Request;
use coracle_tunnel::{Content, Session};
use futures::{Stream, StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::body::Body;

use super::wire::{Handshake, Incoming, Outgoing, asks_for_websocket};
use super::{Call, Destination, Reply};

const WEBSOCKET_PROTOCOLS: &[&str] = &["binary.k8s.io", "base64.binary.k8s.io", ""];

pub(super) async fn answer(call: &Call<'_>, request: &Request) -> Result<Reply> {
    let (wanted, limit) = options(call, &request.key.name)?;
    let destination = Destination::find(call, request).await?;
    let container = destination.container(call.query.text("container"))?;
    if destination.node().is_empty() {
        return Ok(Reply::text("").with_code(204));
    }
    let session = destination.open(container, Purpose::Log(wanted)).await?;
    let chunks = futures::stream::try_unfold((session, limit), next_chunk);
    if asks_for_websocket(call) {
        let handshake = Handshake::new(call, WEBSOCKET_PROTOCOLS, &[])?;
        return Ok(handshake.accept(call, |incoming, outgoing| over_websocket(incoming, outgoing, chunks)));
    }
    let frames = chunks.map_ok(|chunk| Frame::data(bytes::Bytes::from(chunk)));
    Ok(Reply::body("text/plain", Body::new(StreamBody::new(frames))))
}

/// Begins with an empty message, as Kubernetes does. A log that breaks off ends without a close frame.
async fn over_websocket(mut incoming: Incoming, outgoing: Outgoing, chunks: impl Stream<Item = Result<Vec<u8>>>) {
    outgoing.send(Vec::new()).await;
    let sent = chunks.try_for_each(async |chunk| {
        outgoing.send(chunk).await;
        Ok(())
    });
    let is_whole = tokio::select! {
        _ = incoming.by_ref().count() => true,
        sent = sent => sent.is_ok(),
    };
    if is_whole {
        outgoing.close(incoming).await;
    }
}

/// A log that breaks off fails its response, so that it is not taken for a whole one.
async fn next_chunk((mut session, left): (Session, usize)) -> Result<Option<(Vec<u8>, (Session, usize))>> {
    if left == 0 {
        return Ok(None);
    }
    loop {
        match session.receiver.next().await {
            Ok(Content::Data(mut bytes)) => {
                bytes.truncate(left);
                let left = left - bytes.len();
                return Ok(Some((bytes, (session, left))));
            }
            Ok(_) => {}
            Err(end) if end.error.is_empty() => return Ok(None),
            Err(end) => return Err(Status::internal(end.error)),
        }
    }
}

/// What the agent is asked for, and how many bytes of it are passed on.
fn options(Call { query, registry, .. }: &Call, pod: &str) -> Result<(LogSession, usize)> {
    let (tail, limit, seconds) =
        (query.number("tailLines")?, query.number("limitBytes")?, query.number("sinceSeconds")?);
    let time = Some(query.text("sinceTime")).filter(|text| !text.is_empty()).map(|text| {
        let malformed = |_| Status::bad_request(format_args!("sinceTime must be an RFC 3339 time, not {text:?}"));
        text.parse::<Time>().map_err(malformed)
    });
    let (time, mut causes) = (time.transpose()?, Vec::new());
    for (field, value, least, rule) in [
        ("tailLines", tail, 0, "must be greater than or equal to 0"),
        ("limitBytes", limit, 1, "must be greater than 0"),
        ("sinceSeconds", seconds, 1, "must be greater than 0"),
    ] {
        causes.extend(value.filter(|value| *value < least).map(|value| Cause::invalid(field, value, rule)));
    }
    if seconds.is_some() && time.is_some() {
        causes.push(Cause::forbidden("", "at most one of `sinceTime` or `sinceSeconds` may be specified"));
    }
    if !causes.is_empty() {
        return Err(Status::invalid("", "PodLogOptions", pod, causes));
    }
    let [follow, previous, timestamps] =
        ["follow", "previous", "timestamps"].map(|name| query.flag(name) == Some(true));
    let since = time.or(seconds.map(|seconds| registry.clock().now().plus_seconds(-seconds)));
    let (tail_lines, since_unix_seconds) = (tail.map(i64::unsigned_abs), since.map(Time::unix_seconds));
    let limit = limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    Ok((LogSession { follow, previous, timestamps, tail_lines, since_unix_seconds }, limit))
}
