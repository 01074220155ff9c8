//! The host's programs as a [`ProgramProvider`], which a program hands to the host.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::Context;
use coracle_agent::ExecConfig;
use coracle_agent::runtime::{ClusterInfo, NodeContext, ProgramProvider, ProgramRuntime};

use crate::gate::Gate;
use crate::mapping::Mapping;
use crate::runtime::ExecRuntime;
use crate::settings::Settings;

/// Runs the programs that `--exec` names, for one cluster.
pub struct ExecProvider(Arc<Settings>);

impl ExecProvider {
    /// Checks the flags, and finds their programs. With a `gate`, a controller runs only while that is open.
    pub fn new(config: &ExecConfig, gate: Option<Arc<Gate>>) -> anyhow::Result<Self> {
        let parse = |text: &String| Mapping::parse(text).with_context(|| format!("--exec {text}"));
        Ok(Self(Arc::new(Settings {
            mappings: config.mappings.iter().map(parse).collect::<anyhow::Result<_>>()?,
            host_network: config.exec_host_network,
            working_dir: std::env::current_dir().context("cannot read the working directory")?,
            gate,
            network: Default::default(),
        })))
    }
}

impl ProgramProvider for ExecProvider {
    fn for_node(&self, cluster: Arc<ClusterInfo>, node: NodeContext<'_>, node_ip: IpAddr) -> Arc<dyn ProgramRuntime> {
        Arc::new(ExecRuntime::new(self.0.clone(), cluster, node, node_ip))
    }
}
