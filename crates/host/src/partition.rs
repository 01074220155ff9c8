//! Simulates a network partition between one agent and the API server.

use futures::StreamExt;
use http_body_util::{BodyStream, StreamBody};
use tokio::sync::watch;
use tonic::body::Body;

/// Turns one client's partition on and off. While it is on, calls fail and streams stall.
#[derive(Clone, Default)]
pub(crate) struct PartitionSwitch {
    is_partitioned: watch::Sender<bool>,
}

impl PartitionSwitch {
    pub(crate) fn set_partitioned(&self, is_partitioned: bool) {
        self.is_partitioned.send_replace(is_partitioned);
    }

    pub(crate) fn is_partitioned(&self) -> bool {
        *self.is_partitioned.borrow()
    }

    /// Waits until there is no partition.
    pub(crate) async fn wait_until_connected(&self) {
        // The sender is `self`, so the wait cannot fail.
        let _ = self.is_partitioned.subscribe().wait_for(|is_partitioned| !is_partitioned).await;
    }

    /// Wraps a stream so that its frames are held back during a partition, and delivered after it.
    pub(crate) fn wrap_stream(self, body: Body) -> Body {
        Body::new(StreamBody::new(BodyStream::new(body).then(move |frame| {
            let switch = self.clone();
            async move {
                switch.wait_until_connected().await;
                frame
            }
        })))
    }
}
