//! The flags that choose the version of Kubernetes, its feature gates and its APIs.

use coracle_api::{Profile, Version};

/// The doc comments of the fields are their `--help` texts.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ProfileFlags {
    /// The version of Kubernetes to follow, such as 1.36 [default: the version of the stored cluster, or 1.34]
    #[arg(long, env = "CORACLE_KUBERNETES_VERSION", value_name = "VERSION")]
    pub kubernetes_version: Option<Version>,
    /// Turn feature gates on or off, as in Kubernetes; may be repeated
    #[arg(long, value_name = "NAME=BOOL,...")]
    pub feature_gates: Vec<String>,
    /// Turn built-in APIs on or off, as in Kubernetes, such as resource.k8s.io/v1beta2 or api/beta=true; may be repeated
    #[arg(long, value_name = "API=BOOL,...")]
    pub runtime_config: Vec<String>,
}

impl ProfileFlags {
    /// Returns the profile of a cluster whose store remembers the version `stored`.
    pub(crate) fn resolve(&self, stored: Option<Version>) -> anyhow::Result<Profile> {
        let version = self.kubernetes_version.or(stored).unwrap_or(Version::DEFAULT);
        Profile::parse(version, &self.feature_gates.join(","), &self.runtime_config.join(","))
            .map_err(anyhow::Error::msg)
    }
}
