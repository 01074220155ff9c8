//! The body of a JSON list, which is written a chunk at a time.
//!
//! The client can then read the start of a large list while the server writes the rest, and the server never holds a second
//! copy of all the objects.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::vec;

use bytes::Bytes;
use coracle_registry::object::{Form, Object};
use http_body::{Frame, SizeHint};

/// A chunk ends with the first object that takes it past this size. Most chunks then fit in rustls' buffer of 64 KiB.
pub(super) const CHUNK_BYTES: usize = 56 << 10;

pub(super) struct ListBody {
    /// The text up to the first item. It is empty after the first chunk.
    head: Vec<u8>,
    objects: vec::IntoIter<Object>,
    form: Form,
    meta_version: &'static str,
    /// The size of the objects that have not been written.
    remaining_bytes: usize,
}

impl ListBody {
    /// `fields` is the JSON text of the list's fields other than `items`.
    pub(super) fn new(fields: &str, objects: Vec<Object>, form: Form, meta_version: &'static str) -> Self {
        let remaining_bytes = objects.iter().map(Object::size).sum();
        let head = format!(r#"{{{fields},"items":["#).into_bytes();
        Self { head, objects: objects.into_iter(), form, meta_version, remaining_bytes }
    }

    /// Returns the whole text.
    pub(super) fn into_bytes(mut self) -> Vec<u8> {
        self.next_chunk(usize::MAX)
    }

    fn next_chunk(&mut self, min_bytes: usize) -> Vec<u8> {
        let mut out = std::mem::take(&mut self.head);
        out.reserve(self.remaining_bytes.min(min_bytes.saturating_add(8 << 10)));
        while let Some(object) = self.objects.next() {
            self.remaining_bytes -= object.size();
            object.write_with_meta_version(self.form, self.meta_version, &mut out);
            if self.objects.len() > 0 {
                out.push(b',');
                if out.len() >= min_bytes {
                    return out;
                }
            }
        }
        out.extend_from_slice(b"]}");
        out
    }
}

impl http_body::Body for ListBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready((!self.is_end_stream()).then(|| Ok(Frame::data(self.next_chunk(CHUNK_BYTES).into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.head.is_empty() && self.objects.len() == 0
    }

    /// The bound is the size of the objects that the body keeps alive, which the limit on unread replies counts. It is
    /// not the exact length, so hyper does not send it.
    fn size_hint(&self) -> SizeHint {
        let mut hint = SizeHint::new();
        hint.set_lower(self.remaining_bytes as u64);
        hint
    }
}

#[cfg(test)]
mod tests {
    use coracle_json::{Value, json};
    use futures::FutureExt;
    use http_body::Body;
    use http_body_util::BodyExt;

    use super::*;

    #[test]
    fn the_chunks_are_small_and_make_up_the_list() {
        for count in [0, 1, 3, 6, 7] {
            let item =
                |index| json!({"kind": "A", "apiVersion": "v1", "metadata": {"name": index}, "a": "a".repeat(20_000)});
            let items: Vec<Value> = (0..count).map(item).collect();
            let mut body = ListBody::new(r#""kind":"AList""#, items.iter().map(Object::of).collect(), Form::Whole, "");
            assert!(body.size_hint().lower() >= count * 20_000);
            let mut text = Vec::new();
            while let Some(frame) = body.frame().now_or_never().unwrap() {
                let chunk = frame.unwrap().into_data().unwrap();
                assert!(chunk.len() < 2 * CHUNK_BYTES);
                text.extend(chunk);
            }
            assert_eq!(serde_json::from_slice::<Value>(&text).unwrap(), json!({"kind": "AList", "items": items}));
        }
    }
}
