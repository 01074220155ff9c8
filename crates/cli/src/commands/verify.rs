//! `coracle verify`.

use super::Target;

#[derive(clap::Args)]
pub(crate) struct Verify {
    #[command(flatten)]
    target: Target,
}

impl Verify {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        Ok(self.target.controls().await?.verify().await?)
    }
}
