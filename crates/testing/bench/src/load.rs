//! Runs numbered operations over a pool of connections, one at a time on each.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use tokio::time::Instant;

use crate::connection::Connection;
use crate::progress::Progress;
use crate::server::Server;

pub(crate) struct Load {
    connections: Vec<Connection>,
    interval: Option<Duration>,
}

impl Load {
    pub(crate) async fn connect(server: &Server, connections: usize) -> Result<Self> {
        let connections = try_join_all((0..connections).map(|_| Connection::open(server))).await?;
        Ok(Self { connections, interval: None })
    }

    /// Starts `rate` operations a second, instead of as many as possible.
    pub(crate) fn paced(self, rate: u32) -> Self {
        Self { interval: Some(Duration::from_secs(1) / rate), ..self }
    }

    /// Runs the operation once for each number, and repending how long each took.
    pub(crate) async fn run(
        &mut self,
        description: &str,
        numbers: Range<usize>,
        operation: impl AsyncFn(&mut Connection, usize) -> Result<()>,
    ) -> Result<Vec<Duration>> {
        let progress = Progress::new(description, numbers.len());
        let start = Instant::now();
        let interval = self.interval;
        let pending = RefCell::new((0..).zip(numbers));
        let next = || pending.borrow_mut().next();
        let worker = async |connection: &mut Connection| {
            let mut latencies = Vec::new();
            while let Some((index, number)) = next() {
                if let Some(interval) = interval {
                    tokio::time::sleep_until(start + interval * index).await;
                }
                let started = Instant::now();
                operation(connection, number).await?;
                latencies.push(started.elapsed());
                progress.step();
            }
            Ok(latencies)
        };
        let workers = try_join_all(self.connections.iter_mut().map(&worker));
        Ok(progress.during(workers).await?.concat())
    }
}
