use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use coracle_agent::{Cluster, Config, Join, Machine, MachineFlags};
use coracle_client::Connection;
use coracle_program::Kubeconfig;
use ipnet::Ipv4Net;

/// Coracle's node agent.
///
/// It registers one node, sends its heartbeats, and runs the pods that are bound to it. Containers are simulated
/// unless --runtime says otherwise. Run one for each node. `coracle up` has its own.
#[derive(Parser)]
#[command(name = "coracle-agent", version)]
struct Flags {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    join: Join,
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
    /// The range of pods' addresses, as the node controller has it
    #[arg(long, default_value = "10.128.0.0/9", value_name = "CIDR")]
    cluster_cidr: Ipv4Net,
    /// The range of Services' cluster IPs, as the API server has it
    #[arg(long, default_value = "10.96.0.0/16", value_name = "CIDR")]
    service_cluster_ip_range: Ipv4Net,
    /// Run no node. Remove the containers, volumes and network that any agent of this cluster made, and exit
    #[arg(long, value_name = "WHEN", num_args = 0..=1, default_missing_value = "now")]
    clean_up: Option<When>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum When {
    Now,
    /// On SIGTERM or Ctrl-C
    AtExit,
}

#[global_allocator]
static ALLOCATOR: coracle_program::Allocator = coracle_program::Allocator;

fn main() -> ExitCode {
    if let Some(code) = coracle_agent::in_container() {
        return code;
    }
    let Flags { connection, join, machine, mut config, docker } = Flags::parse();
    coracle_program::main(async |mut stop| {
        if let Some(when) = docker.clean_up {
            let authority = connection.authority()?;
            if when == When::AtExit {
                stop.requested().await;
            }
            return coracle_agent::clean_up(&authority).await;
        }
        let machine = Machine::detect(machine).await?;
        let node = machine.name.clone();
        tokio::select! {
            joined = join.run(&connection, &node) => joined?,
            () = stop.requested() => return Ok(()),
        }
        let (pods, services) = (docker.cluster_cidr.trunc(), docker.service_cluster_ip_range.trunc());
        let kubeconfig = Kubeconfig::read(connection.kubeconfig_path())?;
        let (authority, servers) = (connection.authority()?, connection.servers(&kubeconfig).to_vec());
        config.cluster = Some(Arc::new(Cluster { authority, servers, pods, services }));
        let connection = connection.alone_in(format!("the agent of {node}"));
        connection.run("coracle-agent", &node, stop, |context| coracle_agent::run(context, config, machine)).await
    })
}
