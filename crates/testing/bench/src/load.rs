//! Numbered operations, shared among connections that each do one at a time.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::Instant;

use crate::connection::Connection;
use crate::kubeconfig::Server;
use crate::progress::Progress;

pub(crate) struct Load {
    connections: Vec<Connection>,
    gap: Option<Duration>,
}

impl Load {
    pub(crate) async fn connect(server: &Server, connections: usize) -> Result<Self> {
        let connections = try_join_all((0..connections).map(|_| Connection::open(server))).await?;
        Ok(Self { connections, gap: None })
    }

    /// Starts this many operations a second, in place of as many as it can.
    pub(crate) fn paced(self, rate: u32) -> Self {
        Self { gap: Some(Duration::from_secs(1) / rate), ..self }
    }

    /// Returns how long each operation took.
    pub(crate) async fn run(
        &mut self,
        what: &str,
        numbers: Range<usize>,
        operation: impl AsyncFn(&mut Connection, usize) -> Result<()>,
    ) -> Result<Vec<Duration>> {
        let (progress, start, gap) = (Progress::new(what, numbers.len()), Instant::now(), self.gap);
        let turns = RefCell::new((0..).zip(numbers));
        let next = || turns.borrow_mut().next();
        let worker = async |connection: &mut Connection| {
            let mut delays = Vec::new();
            while let Some((turn, number)) = next() {
                if let Some(gap) = gap {
                    tokio::time::sleep_until(start + gap * turn).await;
                }
                let began = Instant::now();
                operation(connection, number).await?;
                delays.push(began.elapsed());
                progress.step();
            }
            Ok(delays)
        };
        let workers = try_join_all(self.connections.iter_mut().map(&worker));
        Ok(progress.during(workers).await?.concat())
    }
}
