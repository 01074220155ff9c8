//! A watch, as lines of JSON.

use std::io::Write;

use coracle_api::{Reason, Result};
use coracle_json::json;
use coracle_store::EventKind;
use futures::StreamExt;

use super::render::Renderer;
use super::{Call, Reply};
use crate::registry::{Notice, Request, Selection};

/// Events that are already waiting go out together, up to this many.
const BATCH: usize = 32;
/// A batch is closed at this size, so that a watcher that stops reading has few copies of large objects waiting.
const BATCH_BYTES: usize = 128 << 10;

pub(super) fn answer(call: &Call, request: &Request, selection: &Selection, mut renderer: Renderer) -> Result<Reply> {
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
    let batches = wanted.ready_chunks(BATCH).flat_map(|batch| futures::stream::iter(parts(batch)));
    let lines = batches.map(move |batch| {
        let mut out = Vec::with_capacity(batch.iter().map(size).sum());
        for notice in batch {
            let start = out.len();
            if let Err(error) = notice.and_then(|notice| write_event(&mut renderer, notice, &mut out)) {
                out.truncate(start);
                let _ = write!(out, r#"{{"type":"ERROR","object":{}"#, error.to_json());
            }
            out.extend_from_slice(b"}\n");
        }
        out.into()
    });
    Ok(Reply::stream(lines.boxed()))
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

/// All but the closing brace.
fn write_event(renderer: &mut Renderer, notice: Notice, out: &mut Vec<u8>) -> Result<()> {
    let name = match notice {
        Notice::Existing(_) | Notice::Change(EventKind::Added, _) => "ADDED",
        Notice::Change(EventKind::Modified, _) => "MODIFIED",
        Notice::Change(EventKind::Deleted, _) => "DELETED",
        Notice::Synced(_) | Notice::Bookmark(_) => "BOOKMARK",
    };
    [r#"{"type":""#, name, r#"","object":"#].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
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
