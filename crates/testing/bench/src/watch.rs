//! Watches, read without parsing, so that the client costs little for each event.

use std::ops::{ControlFlow, Range};
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use http::Method;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use memchr::memmem::Finder;
use serde_json::Value;

use crate::connection::Connection;
use crate::kubeconfig::Server;
use crate::pods;

static REVISION: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""resourceVersion":""#));

pub(crate) struct Watch<'a> {
    server: &'a Server,
    /// A collection and its query.
    path: String,
    revision: u64,
    stream: (Connection, Incoming),
}

/// The number that follows the first match.
pub(crate) fn number_after(finder: &Finder, text: &[u8]) -> Option<u64> {
    let rest = &text[finder.find(text)? + finder.needle().len()..];
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit());
    digits.map(|digit| u64::from(digit - b'0')).reduce(|number, digit| number.wrapping_mul(10).wrapping_add(digit))
}

/// The revision that a collection has reached.
pub(crate) async fn revision(server: &Server, collection: &str) -> Result<u64> {
    let list: Value = Connection::open(server).await?.read(&format!("{collection}?limit=1")).await?;
    list["metadata"]["resourceVersion"].as_str().and_then(|text| text.parse().ok()).context("a list has no revision")
}

async fn stream(server: &Server, path: &str, revision: u64) -> Result<(Connection, Incoming)> {
    let mut connection = Connection::open(server).await?;
    let events = connection.begin(Method::GET, &format!("{path}&resourceVersion={revision}"), None).await?;
    Ok((connection, events))
}

impl<'a> Watch<'a> {
    pub(crate) async fn open(server: &'a Server, collection: &str, fields: &str, revision: u64) -> Result<Self> {
        let path = format!("{collection}?watch=true&allowWatchBookmarks=true&fieldSelector={fields}");
        Ok(Self { stream: stream(server, &path, revision).await?, server, path, revision })
    }

    /// Hands over each event's line. Where the server ends the stream it resumes, as any client would.
    pub(crate) async fn follow(&mut self, mut handle: impl FnMut(&[u8]) -> Result<ControlFlow<()>>) -> Result<()> {
        let mut partial = Vec::new();
        loop {
            let Some(Ok(frame)) = self.stream.1.frame().await else {
                self.stream = stream(self.server, &self.path, self.revision).await?;
                partial.clear();
                continue;
            };
            let mut rest = frame.data_ref().map_or(&[][..], |data| data);
            while let Some(end) = memchr::memchr(b'\n', rest) {
                let line = if partial.is_empty() {
                    &rest[..end]
                } else {
                    partial.extend_from_slice(&rest[..end]);
                    &partial
                };
                let revision = number_after(&REVISION, line).filter(|_| !line.starts_with(br#"{"type":"ERROR""#));
                self.revision =
                    revision.with_context(|| format!("{} sent {:.500}", self.path, String::from_utf8_lossy(line)))?;
                if !line.starts_with(br#"{"type":"BOOKMARK""#) && handle(line)?.is_break() {
                    return Ok(());
                }
                partial.clear();
                rest = &rest[end + 1..];
            }
            partial.extend_from_slice(rest);
        }
    }

    /// Waits until each of these pods has been added, which must happen once.
    pub(crate) async fn arrivals(&mut self, numbers: Range<usize>, mut arrived: impl FnMut(usize)) -> Result<()> {
        let (mut seen, mut left) = (vec![false; numbers.len()], numbers.len());
        self.follow(|line| {
            let number = pods::number(line).filter(|number| numbers.contains(number));
            if let Some(number) = number.filter(|_| line.starts_with(br#"{"type":"ADDED""#)) {
                ensure!(!std::mem::replace(&mut seen[number - numbers.start], true), "pod {number} was added twice");
                arrived(number);
                left -= 1;
            }
            Ok(if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })
        .await
    }
}
