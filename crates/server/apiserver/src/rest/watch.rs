//! Streams a watch as lines of JSON, as protobuf frames, or as WebSocket messages.

use coracle_api::{Reason, Result};
use coracle_json::json;
use coracle_registry::attributes::Selection;
use coracle_registry::request::{Request, WatchEvent};
use coracle_schema::protobuf;
use coracle_store::EventKind;
use futures::StreamExt;
use tokio_tungstenite::tungstenite::Message;

use super::accept::{self, Encoding, JSON};
use super::render::Renderer;
use super::reply::to_protobuf;
use super::{Reply, RestRequest, websocket};

const PROTOBUF_STREAM: &str = "application/vnd.kubernetes.protobuf;stream=watch";
/// The most events that are sent in one chunk. Only events that are already waiting are batched.
const MAX_BATCH_EVENTS: usize = 32;
/// The size at which a batch is split, so that a client that stops reading holds few copies of large objects in memory.
const MAX_BATCH_BYTES: usize = 128 << 10;

/// Starts a watch and returns its streaming response.
pub(super) fn handle(
    call: &RestRequest,
    request: &Request,
    selection: &Selection,
    mut renderer: Renderer,
) -> Result<Reply> {
    let is_protobuf = match renderer.accepted.encoding {
        Encoding::Json => false,
        Encoding::Protobuf => true,
        Encoding::Yaml => return Err(accept::not_acceptable()),
    };
    let options = call.query.watch_options(call.registry.profile())?;
    let sends_initial = call.query.flag("sendInitialEvents") == Some(true);
    if sends_initial {
        call.registry.require_reached(call.query.revision()?.unwrap_or_default())?;
    }
    let sends_initial_events_end = sends_initial && options.bookmarks;
    let events = match call.registry.watch(request, selection, &options) {
        // Clients expect an expired revision as an ERROR event in the stream, and not as an HTTP error.
        Err(error) if error.reason == Reason::Expired => futures::stream::iter([Err(error)]).boxed(),
        events => call.state.metrics.count_watch(request.resource(), events?).boxed(),
    };
    let events = events.filter(move |event| {
        std::future::ready(sends_initial_events_end || !matches!(event, Ok(WatchEvent::Synced(_))))
    });
    if websocket::is_requested(call) {
        let messages = events.map(move |event| {
            let mut out = Vec::new();
            if is_protobuf {
                write_protobuf(&mut renderer, event, &mut out);
                return Message::binary(out);
            }
            write_json(&mut renderer, event, &mut out);
            Message::text(String::from_utf8_lossy(&out).into_owned())
        });
        return websocket::accept(call, messages.boxed());
    }
    let batches = events.ready_chunks(MAX_BATCH_EVENTS).flat_map(|batch| futures::stream::iter(split_batch(batch)));
    let write = if is_protobuf { write_protobuf_frame } else { write_json };
    let chunks = batches.map(move |batch| {
        let mut out = Vec::with_capacity(batch.iter().map(estimated_size).sum());
        batch.into_iter().for_each(|event| write(&mut renderer, event, &mut out));
        out.into()
    });
    Ok(Reply::stream(if is_protobuf { PROTOBUF_STREAM } else { JSON }, chunks.boxed()))
}

fn estimated_size(event: &Result<WatchEvent>) -> usize {
    match event {
        Ok(WatchEvent::Existing(object) | WatchEvent::Change(_, object)) => object.size() + 32,
        _ => 0,
    }
}

/// Splits a batch into parts of about [`MAX_BATCH_BYTES`].
fn split_batch(mut batch: Vec<Result<WatchEvent>>) -> impl Iterator<Item = Vec<Result<WatchEvent>>> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let last = batch.iter().position(|event| {
            bytes += estimated_size(event);
            bytes >= MAX_BATCH_BYTES
        });
        let rest = batch.split_off(last.map_or(batch.len(), |last| last + 1));
        Some(std::mem::replace(&mut batch, rest)).filter(|part| !part.is_empty())
    })
}

fn write_json(renderer: &mut Renderer, event: Result<WatchEvent>, out: &mut Vec<u8>) {
    let start = out.len();
    let write_prefix = |event_type, out: &mut Vec<u8>| {
        [r#"{"type":""#, event_type, r#"","object":"#].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
    };
    let written = event.and_then(|event| {
        write_prefix(event_type(&event), out);
        write_object(renderer, event, out)
    });
    if let Err(error) = written {
        out.truncate(start);
        write_prefix("ERROR", out);
        out.extend_from_slice(error.to_json().as_bytes());
    }
    out.extend_from_slice(b"}\n");
}

/// Writes an event, preceded by its length as four big-endian bytes.
fn write_protobuf_frame(renderer: &mut Renderer, event: Result<WatchEvent>, out: &mut Vec<u8>) {
    let mut frame = Vec::new();
    write_protobuf(renderer, event, &mut frame);
    out.extend((frame.len() as u32).to_be_bytes());
    out.append(&mut frame);
}

fn write_protobuf(renderer: &mut Renderer, event: Result<WatchEvent>, out: &mut Vec<u8>) {
    let encoded = event.and_then(|event| {
        let event_type = event_type(&event);
        let mut json = Vec::new();
        write_object(renderer, event, &mut json)?;
        Ok((event_type, to_protobuf(&json)?))
    });
    let (event_type, object) =
        encoded.unwrap_or_else(|error| ("ERROR", to_protobuf(error.to_json().as_bytes()).unwrap_or_default()));
    protobuf::encode_event(event_type, &object, out);
}

fn event_type(event: &WatchEvent) -> &'static str {
    match event {
        WatchEvent::Existing(_) | WatchEvent::Change(EventKind::Added, _) => "ADDED",
        WatchEvent::Change(EventKind::Modified, _) => "MODIFIED",
        WatchEvent::Change(EventKind::Deleted, _) => "DELETED",
        WatchEvent::Synced(_) | WatchEvent::Bookmark(_) => "BOOKMARK",
    }
}

fn write_object(renderer: &mut Renderer, event: WatchEvent, out: &mut Vec<u8>) -> Result<()> {
    let metadata = match event {
        WatchEvent::Existing(object) | WatchEvent::Change(_, object) => return renderer.object(&object, out),
        WatchEvent::Synced(revision) => {
            json!({"resourceVersion": revision, "annotations": {"k8s.io/initial-events-end": "true"}})
        }
        WatchEvent::Bookmark(revision) => json!({"resourceVersion": revision}),
    };
    renderer.bookmark(metadata).write(out);
    Ok(())
}
