//! A watch: lines of JSON, frames of protobuf, or the messages of a WebSocket.

use coracle_api::{Reason, Result};
use coracle_json::json;
use coracle_schema::protobuf;
use coracle_store::EventKind;
use futures::StreamExt;
use tokio_tungstenite::tungstenite::Message;

use super::accept::{self, Encoding, JSON};
use super::render::Renderer;
use super::reply::to_protobuf;
use super::{Call, Reply, websocket};
use crate::registry::{Notice, Request, Selection};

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
    let notices = match call.registry.watch(request, selection, &options) {
        // Clients look for this one in the stream.
        Err(error) if error.reason == Reason::Expired => futures::stream::iter([Err(error)]).boxed(),
        notices => notices?,
    };
    let wanted =
        notices.filter(move |notice| std::future::ready(marks_sync || !matches!(notice, Ok(Notice::Synced(_)))));
    if websocket::is_requested(call) {
        let messages = wanted.map(move |notice| {
            let mut out = Vec::new();
            if is_protobuf {
                write_protobuf(&mut renderer, notice, &mut out);
                return Message::binary(out);
            }
            write_json(&mut renderer, notice, &mut out);
            Message::text(String::from_utf8_lossy(&out).into_owned())
        });
        return websocket::accept(call, messages.boxed());
    }
    let batches = wanted.ready_chunks(BATCH).flat_map(|batch| futures::stream::iter(parts(batch)));
    let write = if is_protobuf { write_protobuf_frame } else { write_json };
    let chunks = batches.map(move |batch| {
        let mut out = Vec::with_capacity(batch.iter().map(size).sum());
        batch.into_iter().for_each(|notice| write(&mut renderer, notice, &mut out));
        out.into()
    });
    Ok(Reply::stream(if is_protobuf { PROTOBUF_STREAM } else { JSON }, chunks.boxed()))
}

fn size(notice: &Result<Notice>) -> usize {
    match notice {
        Ok(Notice::Existing(object) | Notice::Change(_, object)) => object.size() + 32,
        _ => 0,
    }
}

fn parts(mut batch: Vec<Result<Notice>>) -> impl Iterator<Item = Vec<Result<Notice>>> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let last = batch.iter().position(|notice| {
            bytes += size(notice);
            bytes >= BATCH_BYTES
        });
        let rest = batch.split_off(last.map_or(batch.len(), |last| last + 1));
        Some(std::mem::replace(&mut batch, rest)).filter(|part| !part.is_empty())
    })
}

fn write_json(renderer: &mut Renderer, notice: Result<Notice>, out: &mut Vec<u8>) {
    let start = out.len();
    let open = |event_type, out: &mut Vec<u8>| {
        [r#"{"type":""#, event_type, r#"","object":"#].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
    };
    let written = notice.and_then(|notice| {
        open(event_type(&notice), out);
        write_object(renderer, notice, out)
    });
    if let Err(error) = written {
        out.truncate(start);
        open("ERROR", out);
        out.extend_from_slice(error.to_json().as_bytes());
    }
    out.extend_from_slice(b"}\n");
}

/// The event's length in four bytes, and then the event.
fn write_protobuf_frame(renderer: &mut Renderer, notice: Result<Notice>, out: &mut Vec<u8>) {
    let mut event = Vec::new();
    write_protobuf(renderer, notice, &mut event);
    out.extend((event.len() as u32).to_be_bytes());
    out.append(&mut event);
}

fn write_protobuf(renderer: &mut Renderer, notice: Result<Notice>, out: &mut Vec<u8>) {
    let encoded = notice.and_then(|notice| {
        let event_type = event_type(&notice);
        let mut json = Vec::new();
        write_object(renderer, notice, &mut json)?;
        Ok((event_type, to_protobuf(&json)?))
    });
    let (event_type, object) =
        encoded.unwrap_or_else(|error| ("ERROR", to_protobuf(error.to_json().as_bytes()).unwrap_or_default()));
    protobuf::encode_event(event_type, &object, out);
}

fn event_type(notice: &Notice) -> &'static str {
    match notice {
        Notice::Existing(_) | Notice::Change(EventKind::Added, _) => "ADDED",
        Notice::Change(EventKind::Modified, _) => "MODIFIED",
        Notice::Change(EventKind::Deleted, _) => "DELETED",
        Notice::Synced(_) | Notice::Bookmark(_) => "BOOKMARK",
    }
}

fn write_object(renderer: &mut Renderer, notice: Notice, out: &mut Vec<u8>) -> Result<()> {
    let metadata = match notice {
        Notice::Existing(object) | Notice::Change(_, object) => return renderer.object(&object, out),
        Notice::Synced(revision) => {
            json!({"resourceVersion": revision, "annotations": {"k8s.io/initial-events-end": "true"}})
        }
        Notice::Bookmark(revision) => json!({"resourceVersion": revision}),
    };
    renderer.bookmark(metadata).write(out);
    Ok(())
}
