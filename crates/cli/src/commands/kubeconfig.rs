//! `coracle kubeconfig`, which writes a kubeconfig for a ServiceAccount or for another administrator.

use std::path::PathBuf;

use serde_json::json;

use super::flags::ClusterFlags;
use super::output;

#[derive(clap::Args)]
pub(crate) struct KubeconfigCommand {
    /// Where to write it [default: standard output]
    file: Option<PathBuf>,
    /// For this ServiceAccount, which has only the roles that are bound to it
    #[arg(long, value_name = "[NAMESPACE/]NAME", conflicts_with = "user")]
    service_account: Option<String>,
    /// For an administrator of this name, by which faults and the journal can select the client
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Write JSON instead of YAML
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
}

impl KubeconfigCommand {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let kubeconfig = match (&self.service_account, &self.user) {
            (Some(account), _) => self.cluster.controls().await?.service_account_credentials(account).await?,
            (_, Some(user)) => self.cluster.controls().await?.user_credentials(user).await?,
            (None, None) => self.cluster.kubeconfig()?,
        };
        let mut text = kubeconfig.to_yaml();
        if self.json {
            text = format!("{}\n", json!(coracle_schema::text::from_yaml(text.as_bytes())?.value));
        }
        output::write_private(self.file.as_deref(), &text)
    }
}
