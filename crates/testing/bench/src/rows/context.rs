//! The server, the meter, the sizes and the namespace that one row is measured with.

use anyhow::Result;

use super::flags::RowFlags;
use crate::connection::Connection;
use crate::load::Load;
use crate::meter::Meter;
use crate::pods::PodNamespace;
use crate::server::Server;

/// What the measurement of one row works with.
pub(super) struct RowContext<'a> {
    pub(super) server: &'a Server,
    pub(super) meter: &'a Meter,
    pub(super) flags: &'a RowFlags,
    /// The row's own namespace. Its name also labels the row's nodes and names its API group.
    pub(super) pods: PodNamespace,
}

impl RowContext<'_> {
    pub(super) async fn connection(&self) -> Result<Connection> {
        Connection::open(self.server).await
    }

    pub(super) async fn load(&self) -> Result<Load> {
        Load::connect(self.server, self.flags.connections.get()).await
    }

    pub(super) fn pods_divided_by(&self, divisor: usize) -> usize {
        self.flags.pods.get().div_ceil(divisor)
    }

    /// Gives each run its own range of `count` numbers, so that no two runs use the same names.
    pub(super) fn batches(&self, count: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
        (0..self.flags.runs.get()).map(move |run| run * count..(run + 1) * count)
    }
}
