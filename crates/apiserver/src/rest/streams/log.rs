//! `pods/log`.

use bytes::Bytes;
use coracle_api::{Cause, Result, Status, Time};
use coracle_proto::v1::LogSession;
use coracle_proto::v1::session_request::Purpose;
use coracle_tunnel::{Content, Session};
use http_body::Frame;
use http_body_util::StreamBody;
use tonic::body::Body;

use super::{Call, Destination, Reply};
use crate::registry::Request;

pub(super) async fn answer(call: &Call<'_>, request: &Request) -> Result<Reply> {
    let (wanted, limit) = options(call, &request.key.name)?;
    let destination = Destination::find(call, request).await?;
    let container = destination.container(call.query.text("container"))?;
    if destination.node().is_empty() {
        return Ok(Reply::text("").with_code(204));
    }
    let session = destination.open(container, Purpose::Log(wanted)).await?;
    let chunks = futures::stream::try_unfold((session, limit), next_chunk);
    Ok(Reply::body("text/plain", Body::new(StreamBody::new(chunks))))
}

/// A log that breaks off fails its response, so that it is not taken for a whole one.
async fn next_chunk((mut session, left): (Session, usize)) -> Result<Option<(Frame<Bytes>, (Session, usize))>> {
    if left == 0 {
        return Ok(None);
    }
    loop {
        match session.inlet.next().await {
            Ok(Content::Data(mut bytes)) => {
                bytes.truncate(left);
                let left = left - bytes.len();
                return Ok(Some((Frame::data(bytes.into()), (session, left))));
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
    let since = time.or(seconds.map(|seconds| registry.clock.now().plus_seconds(-seconds)));
    let (tail_lines, since_unix_seconds) = (tail.map(i64::unsigned_abs), since.map(Time::unix_seconds));
    let limit = limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    Ok((LogSession { follow, previous, timestamps, tail_lines, since_unix_seconds }, limit))
}
