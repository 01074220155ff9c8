//! The flags and the `main` of `coracle-apiserver`.

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use coracle_api::Clock;
use coracle_apiserver::{AdvertiseAddress, Config, Identity, ReplicationConfig};
use coracle_etcd::EtcdFlags;
use coracle_objects::IpRanges;
use coracle_server_controls::start_server;
use coracle_sled::Sled;

use crate::process;

/// Coracle's API server: keeps the cluster's objects, and serves them over REST and gRPC on one TLS port.
///
/// Once it is ready it writes DIR/kubeconfig for an administrator, and beside it a kubeconfig for each other
/// component: scheduler.kubeconfig, node-controller.kubeconfig, controllers.kubeconfig and agent.kubeconfig.
/// With bootstrap.kubeconfig, an agent joins and gets a credential for its own node alone.
#[derive(Parser)]
#[command(name = "coracle-apiserver", version)]
// Injected faults and the journal of requests belong to one server. And servers verify each other against the cluster's
// own certificate authority, so none can serve with another certificate.
#[command(mut_arg("etcd_servers", |flag| flag.conflicts_with_all(["memory", "enable_controls", "tls_cert_file"])))]
struct Flags {
    #[command(flatten)]
    config: Config,
    /// The range of pods' addresses, which must match the node controller's. Webhooks in this range are not called
    #[arg(long, value_name = "CIDR[,CIDR]", default_value = "10.128.0.0/9")]
    cluster_cidr: IpRanges,
    #[command(flatten)]
    etcd: EtcdFlags,
    /// Where the other API servers reach this one [default: --bind-address and --port]
    #[arg(long, value_name = "HOST[:PORT]", requires = "etcd_servers", help_heading = "etcd")]
    advertise_address: Option<AdvertiseAddress>,
}

/// Parses the command line and runs the program.
pub fn main() -> ExitCode {
    let Flags { mut config, cluster_cidr, etcd, advertise_address } = Flags::parse();
    config.pod_range = Some(cluster_cidr);
    config.local_storage = Some(Arc::new(Sled));
    config.descriptions = Some(crate::descriptions::json);
    process::run(async |mut shutdown| {
        config.replication = etcd.open()?.map(|etcd| ReplicationConfig { storage: Arc::new(etcd), advertise_address });
        let controls = config.enable_controls.then(Arc::default);
        // The start may wait for etcd indefinitely, so a signal must be able to end it.
        let server = tokio::select! {
            started = start_server(config, Clock::system(), controls, None) => started?,
            () = shutdown.requested() => return Ok(()),
        };
        for identity in Identity::COMPONENTS {
            server.write_kubeconfig(identity)?;
        }
        // This failure is not fatal, because the nodes that have already joined still need their server.
        if let Err(error) = server.write_bootstrap_kubeconfig().await {
            tracing::warn!("bootstrap.kubeconfig is not renewed: {error:#}");
        }
        let kubeconfig = server.write_kubeconfig(Identity::Admin)?;
        tracing::info!(url = server.url(), kubeconfig = %kubeconfig.display(), "ready");
        server.announce_page();
        let outcome = tokio::select! {
            error = server.outdated() => Err(error),
            () = shutdown.requested() => Ok(()),
        };
        server.close().await;
        outcome
    })
}
