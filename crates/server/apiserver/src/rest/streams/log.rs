//! Serves `pods/log` as an HTTP stream or over a WebSocket.

use coracle_api::{Cause, Result, Status, Time};
use coracle_proto::v1::LogSession;
use coracle_proto::v1::session_request::Purpose;
use coracle_registry::request::Request;
use coracle_tunnel::{Content, Session};
use futures::{Stream, StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::body::Body;

use super::connection::{Handshake, Incoming, Outgoing, is_websocket_upgrade};
use super::{Reply, RestRequest, TargetPod};

const WEBSOCKET_PROTOCOLS: &[&str] = &["binary.k8s.io", "base64.binary.k8s.io", ""];

/// Opens the container's log on its node and streams it to the client.
pub(super) async fn handle(call: &RestRequest<'_>, request: &Request) -> Result<Reply> {
    let (log_session, limit) = options(call, &request.key.name)?;
    let target_pod = TargetPod::find(call, request).await?;
    let container = target_pod.container(call.query.text("container"))?;
    if target_pod.node().is_empty() {
        return Ok(Reply::text("").with_code(204));
    }
    let session = target_pod.open(container, Purpose::Log(log_session)).await?;
    let chunks = futures::stream::try_unfold((session, limit), next_chunk);
    if is_websocket_upgrade(call) {
        let handshake = Handshake::new(call, WEBSOCKET_PROTOCOLS, &[])?;
        return Ok(handshake.accept(call, |incoming, outgoing| serve_websocket(incoming, outgoing, chunks)));
    }
    let frames = chunks.map_ok(|chunk| Frame::data(bytes::Bytes::from(chunk)));
    Ok(Reply::body("text/plain", Body::new(StreamBody::new(frames))))
}

/// Sends the log, after an empty first message as in Kubernetes. If the log is interrupted, the connection ends without
/// a close frame.
async fn serve_websocket(mut incoming: Incoming, outgoing: Outgoing, chunks: impl Stream<Item = Result<Vec<u8>>>) {
    outgoing.send(Vec::new()).await;
    let sent = chunks.try_for_each(async |chunk| {
        outgoing.send(chunk).await;
        Ok(())
    });
    let is_complete = tokio::select! {
        _ = incoming.by_ref().count() => true,
        sent = sent => sent.is_ok(),
    };
    if is_complete {
        outgoing.close(incoming).await;
    }
}

/// Reads the next chunk within the remaining byte limit. An interrupted log fails the response, so that the client does
/// not mistake it for a complete one.
async fn next_chunk((mut session, remaining): (Session, usize)) -> Result<Option<(Vec<u8>, (Session, usize))>> {
    if remaining == 0 {
        return Ok(None);
    }
    loop {
        match session.receiver.next().await {
            Ok(Content::Data(mut bytes)) => {
                bytes.truncate(remaining);
                let remaining = remaining - bytes.len();
                return Ok(Some((bytes, (session, remaining))));
            }
            Ok(_) => {}
            Err(end) if end.error.is_empty() => return Ok(None),
            Err(end) => return Err(Status::internal(end.error)),
        }
    }
}

/// Validates the PodLogOptions in the query string. Returns the request for the agent, and the limit on the bytes to
/// send.
fn options(RestRequest { query, registry, .. }: &RestRequest, pod: &str) -> Result<(LogSession, usize)> {
    let tail = query.number("tailLines")?;
    let limit = query.number("limitBytes")?;
    let seconds = query.number("sinceSeconds")?;
    let time = Some(query.text("sinceTime")).filter(|text| !text.is_empty()).map(|text| {
        let malformed = |_| Status::bad_request(format_args!("sinceTime must be an RFC 3339 time, not {text:?}"));
        text.parse::<Time>().map_err(malformed)
    });
    let time = time.transpose()?;
    let mut causes = Vec::new();
    for (field, value, min, rule) in [
        ("tailLines", tail, 0, "must be greater than or equal to 0"),
        ("limitBytes", limit, 1, "must be greater than 0"),
        ("sinceSeconds", seconds, 1, "must be greater than 0"),
    ] {
        causes.extend(value.filter(|value| *value < min).map(|value| Cause::invalid(field, value, rule)));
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
    let tail_lines = tail.map(i64::unsigned_abs);
    let since_unix_seconds = since.map(Time::unix_seconds);
    let limit = limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    Ok((LogSession { follow, previous, timestamps, tail_lines, since_unix_seconds }, limit))
}
