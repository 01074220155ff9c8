//! The log of one container instance, in memory.

use std::collections::VecDeque;

use bytes::Bytes;
use coracle_api::Time;
use coracle_proto::v1::LogSession;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::watch;

/// The size at which the kubelet rotates a log, after which `kubectl logs` no longer shows the earlier part.
const MAX_BYTES: usize = 10 << 20;
const MAX_CHUNK_BYTES: usize = 64 << 10;

/// A line, or as much of it as was written at once.
struct Fragment {
    at: Time,
    text: Box<[u8]>,
    starts_line: bool,
}

impl Fragment {
    fn size(&self) -> usize {
        self.text.len() + size_of::<Self>()
    }
}

#[derive(Default)]
struct Contents {
    fragments: VecDeque<Fragment>,
    /// How many fragments have been dropped from the front.
    dropped: usize,
    bytes: usize,
    is_closed: bool,
}

impl Contents {
    /// Returns the number of the fragment with which the last `lines` lines begin.
    fn start_of_tail(&self, lines: Option<u64>) -> usize {
        let starts = self.fragments.iter().enumerate().filter(|(_, fragment)| fragment.starts_line);
        let offset = match lines.map(|lines| usize::try_from(lines).unwrap_or(usize::MAX)) {
            None => 0,
            Some(0) => self.fragments.len(),
            Some(lines) => starts.map(|(offset, _)| offset).nth_back(lines - 1).unwrap_or(0),
        };
        self.dropped + offset
    }

    /// Returns the text from the fragment `next` on, and moves `next` past it. It is empty only if nothing is left.
    fn read_from(&self, next: &mut usize, options: &LogSession) -> Vec<u8> {
        let mut text = Vec::new();
        *next = self.dropped.max(*next);
        while let Some(fragment) = self.fragments.get(*next - self.dropped).filter(|_| text.len() < MAX_CHUNK_BYTES) {
            *next += 1;
            if fragment.at.unix_seconds() < options.since_unix_seconds.unwrap_or(i64::MIN) {
                continue;
            }
            if options.timestamps && fragment.starts_line {
                text.extend(format!("{:.9} ", fragment.at.0).bytes());
            }
            text.extend_from_slice(&fragment.text);
        }
        text
    }
}

/// What a program has written to its standard output and standard error.
#[derive(Default)]
pub(crate) struct Log(watch::Sender<Contents>);

impl Log {
    pub(crate) fn append(&self, at: Time, bytes: &[u8]) {
        self.0.send_modify(|contents| {
            for text in bytes.split_inclusive(|byte| *byte == b'\n') {
                let starts_line = contents.fragments.back().is_none_or(|last| last.text.ends_with(b"\n"));
                let fragment = Fragment { at, text: text.into(), starts_line };
                contents.bytes += fragment.size();
                contents.fragments.push_back(fragment);
            }
            while contents.bytes > MAX_BYTES
                && let Some(oldest) = contents.fragments.pop_front()
            {
                contents.bytes -= oldest.size();
                contents.dropped += 1;
            }
        });
    }

    /// Ends the streams that follow the log.
    pub(crate) fn close(&self) {
        self.0.send_modify(|contents| contents.is_closed = true);
    }

    /// Returns at most this many lines and bytes from the end.
    pub(crate) fn tail(&self, lines: u64, max_bytes: usize) -> String {
        let contents = self.0.borrow();
        let fragments = contents.fragments.iter().skip(contents.start_of_tail(Some(lines)) - contents.dropped);
        let text = Vec::from_iter(fragments.flat_map(|fragment| fragment.text.iter().copied()));
        String::from_utf8_lossy(&text[text.len().saturating_sub(max_bytes)..]).into_owned()
    }

    /// Reads the log as `kubectl logs` asks for it.
    pub(crate) fn read(&self, options: LogSession) -> BoxStream<'static, Bytes> {
        let receiver = self.0.subscribe();
        let first = receiver.borrow().start_of_tail(options.tail_lines);
        // A program that never stops writing must not keep a reader that does not follow.
        let end = if options.follow { usize::MAX } else { receiver.borrow().start_of_tail(Some(0)) };
        let chunks = stream::unfold((receiver, first), move |(mut receiver, mut next)| async move {
            while next < end {
                let (text, is_closed) = {
                    let contents = receiver.borrow_and_update();
                    (contents.read_from(&mut next, &options), contents.is_closed)
                };
                if !text.is_empty() {
                    return Some((text.into(), (receiver, next)));
                }
                if is_closed || !options.follow || receiver.changed().await.is_err() {
                    break;
                }
            }
            None
        });
        chunks.boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn text(log: &Log, options: LogSession) -> String {
        String::from_utf8(log.read(options).collect::<Vec<_>>().await.concat()).unwrap()
    }

    #[tokio::test]
    async fn a_line_that_is_written_in_parts_counts_once() {
        let log = Log::default();
        log.append(Time::default(), b"one\ntw");
        log.append(Time::default(), b"o\nthree");
        let last = |lines| LogSession { tail_lines: Some(lines), ..Default::default() };
        assert_eq!(text(&log, last(0)).await, "");
        assert_eq!(text(&log, last(9)).await, "one\ntwo\nthree");
        let stamp = "1970-01-01T00:00:00.000000000Z";
        assert_eq!(text(&log, LogSession { timestamps: true, ..last(2) }).await, format!("{stamp} two\n{stamp} three"));
        assert_eq!(text(&log, LogSession { since_unix_seconds: Some(1), ..last(2) }).await, "");
        assert_eq!(log.tail(2, 7), "o\nthree");
    }

    #[tokio::test]
    async fn a_follower_skips_what_was_dropped_and_ends_with_the_log() {
        let log = Log::default();
        log.append(Time::default(), b"old\n");
        let follower = log.read(LogSession { follow: true, ..Default::default() });
        log.append(Time::default(), &[vec![b'x'; MAX_BYTES], b"\nnew\n".to_vec()].concat());
        log.close();
        assert_eq!(follower.collect::<Vec<_>>().await.concat(), b"new\n");
    }
}
