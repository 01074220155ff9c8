//! Follows a watch, and resumes it when the server ends the stream.

use std::ops::{ControlFlow, Range};

use anyhow::{Context, Result, ensure};
use http::Method;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::Value;

use crate::connection::Connection;
use crate::identity::Identity;
use crate::pods;
use crate::server::Server;

pub(crate) struct Watch<'a> {
    server: &'a Server,
    /// A collection and its query.
    path: String,
    revision: u64,
    stream: (Connection, Incoming),
}

/// The revision that a collection has reached.
pub(crate) async fn revision(server: &Server, collection: &str) -> Result<u64> {
    let list: Value = Connection::open(server).await?.get_json(&format!("{collection}?limit=1")).await?;
    list["metadata"]["resourceVersion"].as_str().and_then(|text| text.parse().ok()).context("a list has no revision")
}

async fn stream(server: &Server, path: &str, revision: u64) -> Result<(Connection, Incoming)> {
    let mut connection = Connection::open(server).await?;
    let events = connection.send(Method::GET, &format!("{path}&resourceVersion={revision}"), None).await?;
    Ok((connection, events))
}

impl<'a> Watch<'a> {
    pub(crate) async fn open(server: &'a Server, collection: &str, fields: &str, revision: u64) -> Result<Self> {
        let path = format!("{collection}?watch=true&allowWatchBookmarks=true&fieldSelector={fields}");
        Ok(Self { stream: stream(server, &path, revision).await?, server, path, revision })
    }

    /// Calls `handle` with each event and its line of JSON, until it breaks. Bookmarks are skipped.
    pub(crate) async fn follow(
        &mut self,
        mut handle: impl FnMut(&Identity, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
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
                let event = Identity::of_event(line).unwrap_or_default();
                let revision = event
                    .resource_version
                    .filter(|_| event.event_type != Some("ERROR"))
                    .and_then(|text| text.parse().ok());
                self.revision =
                    revision.with_context(|| format!("{} sent {:.500}", self.path, String::from_utf8_lossy(line)))?;
                if event.event_type != Some("BOOKMARK") && handle(&event, line)?.is_break() {
                    return Ok(());
                }
                partial.clear();
                rest = &rest[end + 1..];
            }
            partial.extend_from_slice(rest);
        }
    }

    /// Waits until each of these pods has been added, and fails if one is added twice.
    pub(crate) async fn wait_for_added(
        &mut self,
        numbers: Range<usize>,
        mut on_added: impl FnMut(usize),
    ) -> Result<()> {
        let mut seen = vec![false; numbers.len()];
        let mut left = numbers.len();
        self.follow(|event, _| {
            let number = event.name.and_then(pods::number).filter(|number| numbers.contains(number));
            if let Some(number) = number.filter(|_| event.event_type == Some("ADDED")) {
                ensure!(!std::mem::replace(&mut seen[number - numbers.start], true), "pod {number} was added twice");
                on_added(number);
                left -= 1;
            }
            Ok(if left == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })
        .await
    }
}
