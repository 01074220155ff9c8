//! The API group `batch`.

mod cron_job;
mod job;

use crate::row::Group;

pub(super) const GROUP: Group =
    Group { name: "batch", version: "v1", package: "api.batch.v1", rows: &[cron_job::ROW, job::ROW] };
