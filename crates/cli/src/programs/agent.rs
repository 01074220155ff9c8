//! The flags and the `main` of `coracle-agent`.

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use coracle_agent::runtime::{ClusterInfo, ExternalRuntime, RuntimeProvider};
use coracle_agent::{Config, JoinFlags, Machine, MachineFlags, SystemInfo};
use coracle_docker::DockerProvider;
use coracle_kubeconfig::Kubeconfig;
use ipnet::Ipv4Net;

use crate::component::ComponentFlags;
use crate::{backends, process};

/// Coracle's node agent.
///
/// It registers one node, sends its heartbeats, and runs the pods that are bound to it. Containers are simulated
/// unless --runtime says otherwise. Run one for each node. `coracle up` already includes agents.
#[derive(Parser)]
#[command(name = "coracle-agent", version)]
struct Flags {
    #[command(flatten)]
    component: ComponentFlags,
    #[command(flatten)]
    join: JoinFlags,
    #[command(flatten)]
    machine: MachineFlags,
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    docker: DockerFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Docker runtime", about = None, long_about = None)]
struct DockerFlags {
    /// The range of pods' addresses. It must match the node controller's
    #[arg(long, default_value = "10.128.0.0/9", value_name = "CIDR")]
    cluster_cidr: Ipv4Net,
    /// The range of Services' cluster IPs. It must match the API server's
    #[arg(long, default_value = "10.96.0.0/16", value_name = "CIDR")]
    service_cluster_ip_range: Ipv4Net,
    /// Run no node. Remove the containers, volumes and network that any agent of this cluster made, and exit
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "now")]
    clean_up: Option<CleanUpTime>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum CleanUpTime {
    Now,
    /// On SIGTERM or Ctrl-C
    AtExit,
}

/// Parses the command line and runs the program.
pub fn main() -> ExitCode {
    if let Some(code) = coracle_docker::run_container_task() {
        return code;
    }
    let Flags { component, join, machine, config, docker } = Flags::parse();
    process::run(async |mut shutdown| {
        if let Some(when) = docker.clean_up {
            let authority = component.authority()?;
            if when == CleanUpTime::AtExit {
                shutdown.requested().await;
            }
            return DockerProvider::new(config.runtime).clean_up(&authority).await;
        }
        let machine = Machine::detect(machine, system_info()?).await?;
        let node = machine.name.clone();
        let dial = |kubeconfig: &Kubeconfig| component.dial(kubeconfig, "coracle-agent");
        tokio::select! {
            joined = join.run(component.kubeconfig_path(), &dial, &node) => joined?,
            () = shutdown.requested() => return Ok(()),
        }

        let kubeconfig = Kubeconfig::read(component.kubeconfig_path())?;
        let cluster = Arc::new(ClusterInfo {
            authority: component.authority()?,
            servers: component.servers(&kubeconfig).to_vec(),
            pod_cidr: docker.cluster_cidr.trunc(),
            service_cidr: docker.service_cluster_ip_range.trunc(),
        });
        let runtime = backends::runtime_provider(&config.runtime).map(|provider| ExternalRuntime { provider, cluster });
        let component = component.fenced_as(format!("the agent of {node}"));
        component
            .run("coracle-agent", &node, shutdown, |context| coracle_agent::run(context, config, machine, runtime))
            .await
    })
}

/// Asks the operating system for its name and for the computer's memory.
fn system_info() -> anyhow::Result<SystemInfo> {
    let mut system = sysinfo::System::new()?;
    system.refresh_memory();
    let os_image = sysinfo::System::long_os_version().unwrap_or_else(|_| "Unknown".to_owned());
    Ok(SystemInfo { memory_bytes: system.total_memory(), os_image })
}
