//! `coracle verify`, which fails if a fault, a pod rule or an annotation has had no effect.

use super::flags::ClusterFlags;

#[derive(clap::Args)]
pub(crate) struct Verify {
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl Verify {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        Ok(self.cluster.controls().await?.verify().await?)
    }
}
