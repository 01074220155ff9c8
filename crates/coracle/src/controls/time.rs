//! The clock, and waiting for quiet.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use coracle_client::Transport;
use coracle_proto::v1::cluster_control_client::ClusterControlClient;
use coracle_proto::v1::{AdvanceClockRequest, GetClockRequest, SettleRequest};

use crate::{Controls, Error, Result};

fn milliseconds(length: Duration) -> u64 {
    length.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

impl Controls {
    pub(super) fn cluster_control(&self) -> ClusterControlClient<Transport> {
        ClusterControlClient::new(self.transport())
    }

    /// The cluster's time. It runs with the system's, ahead by what [`advance`](Self::advance) has skipped.
    pub async fn now(&self) -> Result<SystemTime> {
        let time = self.cluster_control().get_clock(GetClockRequest {}).await?.into_inner().time;
        let read = time.parse::<jiff::Timestamp>().and_then(SystemTime::try_from);
        Ok(read.context("cannot read the cluster's time")?)
    }

    /// Lets time pass in the cluster, from one timer to the next. Healthy nodes stay healthy.
    ///
    /// The built-in components finish their work at each timer, so an advance by zero waits for them alone.
    /// The controller under test keeps its own clock, and is not waited for: use [`settle`](Self::settle) for that.
    pub async fn advance(&self, by: Duration) -> Result<()> {
        self.cluster_control()
            .advance_clock(AdvanceClockRequest { milliseconds: milliseconds(by) })
            .await
            .map_err(Error::of_control)?;
        Ok(())
    }

    /// Waits until the built-in components have nothing to do and nobody has written for 250 ms.
    ///
    /// After ten seconds it fails, and names who keeps writing what. Leases and nodes' status reports do not count.
    pub async fn settle(&self) -> Result<()> {
        self.cluster_control().settle(SettleRequest::default()).await.map_err(Error::of_control)?;
        Ok(())
    }

    /// Like [`settle`](Self::settle), with your own lengths of real time.
    pub async fn settle_with(&self, quiet: Duration, timeout: Duration) -> Result<()> {
        let [quiet_milliseconds, timeout_milliseconds] = [quiet, timeout].map(|length| Some(milliseconds(length)));
        self.cluster_control()
            .settle(SettleRequest { quiet_milliseconds, timeout_milliseconds })
            .await
            .map_err(Error::of_control)?;
        Ok(())
    }
}
