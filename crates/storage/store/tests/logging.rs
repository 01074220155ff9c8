//! Tests that the debug log leads from a request to its commit.
#![allow(clippy::unwrap_used)]

use std::io;
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_store::{Backend, Change, Config, Content, Mutation, Snapshot, Store, Write};
use parking_lot::Mutex;
use tracing::{Instrument, Level};

/// A back end that stores nothing. With it, commits run on the writer's thread, outside the request's span.
struct NullBackend;

impl Backend for NullBackend {
    fn commit(&mut self, _: &[Mutation]) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Default)]
struct LogBuffer(Arc<Mutex<Vec<u8>>>);

impl io::Write for LogBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn each_commit_is_logged_and_each_result_is_logged_in_the_span_of_its_request() {
    let buffer = LogBuffer::default();
    let sink = buffer.clone();
    let logger = tracing_subscriber::fmt().with_max_level(Level::DEBUG).with_writer(move || sink.clone());
    logger.with_ansi(false).without_time().with_level(false).with_target(false).init();

    let store = Store::with_backend(Box::new(NullBackend), Snapshot::EMPTY, Config::default()).unwrap();
    let change = Change::Put(Content { body: "never logged".into(), ..Content::default() });
    let write = Write { collection: "pods".into(), key: ObjectKey::new("default", "web"), expect: None, change };
    for id in [1, 2] {
        let _ = async { store.commit(write.clone()).await }.instrument(tracing::debug_span!("request", id)).await;
    }

    let log = String::from_utf8(buffer.0.lock().clone()).unwrap();
    assert_eq!(
        log.lines().collect::<Vec<_>>(),
        [
            r#"commit{revision=2}: staged keys=["put pods default/web"]"#,
            "commit{revision=2}: committed",
            "request{id=1}: write succeeded collection=pods key=default/web revision=2",
            "request{id=2}: write failed collection=pods key=default/web error=the object already exists",
        ]
    );
}
