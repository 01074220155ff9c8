//! A watch: lines of JSON, frames of protobuf, or the messages of a WebSocket.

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
use super::{Call, Reply, websocket};

const PROTOBUF_STREAM: &str = "application/vnd.kubernetes.protobuf;stream=watch";
/// Events that are already waiting go out together, up to this many.
const BATCH: usize = 32;
/// A batch is closed at this size, so that a watcher that stops reading has few copies of large objects waiting.
const BATCH_BYTES: usize = 128 << 10;

pub(super) fn answer(call: &Call, request: &Request, selection: &Selection, mut renderer: Renderer) -> Result<Reply> {
    let is_protobuf = match renderer.accepted.encoding {
        Encoding::Json => false,
        Encoding::Protobuf => true,
        Encoding::Yaml => return Err(accept::not_acceptable()),
    };
    let options = call.query.watch_options()?;
    let sends_initial = call.query.flag("sendInitialEvents") == Some(true);
    if sends_initial {
        call.registry.require_reached(call.query.revision()?.unwrap_or_default())?;
    }
    let marks_sync = sends_initial && options.bookmarks;
    let events = match call.registry.watch(request, selection, &options) {
        // Clients look for this one in the stream.
        Err(error) if error.reason == Reason::Expired => futures::stream::iter([Err(error)]).boxed(),
        events => call.state.metrics.count_watch(request.resource(), events?).boxed(),
    };
    let wanted =
        events.filter(move |event| std::future::ready(marks_sync || !matches!(event, Ok(WatchEvent::Synced(_)))));
    if websocket::is_requested(call) {
        let messages = wanted.map(move |event| {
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
    let batches = wanted.ready_chunks(BATCH).flat_map(|batch| futures::stream::iter(parts(batch)));
    let write = if is_protobuf { write_protobuf_frame } else { write_json };
    let chunks = batches.map(move |batch| {
        let mut out = Vec::with_capacity(batch.iter().map(size).sum());
        batch.into_iter().for_each(|event| write(&mut renderer, event, &mut out));
        out.into()
    });
    Ok(Reply::stream(if is_protobuf { PROTOBUF_STREAM } else { JSON }, chunks.boxed()))
}

fn size(event: &Result<WatchEvent>) -> usize {
    match event {
        Ok(WatchEvent::Existing(object) | WatchEvent::Change(_, object)) => object.size() + 32,
        _ => 0,
    }
}

fn parts(mut batch: Vec<Result<WatchEvent>>) -> impl Iterator<Item = Vec<Result<WatchEvent>>> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let last = batch.iter().position(|event| {
            bytes += size(event);
            bytes >= BATCH_BYTES
        });
        let rest = batch.split_off(last.map_or(batch.len(), |last| last + 1));
        Some(std::mem::replace(&mut batch, rest)).filter(|part| !part.is_empty())
    })
}

fn write_json(renderer: &mut Renderer, event: Result<WatchEvent>, out: &mut Vec<u8>) {
    let start = out.len();
    let open = |event_type, out: &mut Vec<u8>| {
        [r#"{"type":""#, event_type, r#"","object":"#].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
    };
    let written = event.and_then(|event| {
        open(event_type(&event), out);
        write_object(renderer, event, out)
    });
    if let Err(error) = written {
        out.truncate(start);
        open("ERROR", out);
        out.extend_from_slice(error.to_json().as_bytes());
    }
    out.extend_from_slice(b"}\n");
}

/// The event's length in four bytes, and then the event.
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
