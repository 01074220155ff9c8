//! How writes reach the writer.

use parking_lot::Mutex;

use crate::writer::{Request, Writer};

pub(super) struct Intake(Mutex<Option<Writer>>);

impl Intake {
    pub(super) fn inline(writer: Writer) -> Self {
        Self(Mutex::new(Some(writer)))
    }

    pub(super) fn submit(&self, request: Request) {
        if let Some(writer) = &mut *self.0.lock() {
            writer.serve(vec![request]);
        }
    }

    pub(super) async fn close(&self) {
        self.0.lock().take();
    }
}
