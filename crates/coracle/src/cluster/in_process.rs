//! Runs a test's cluster inside the test's process. Only this module needs the server's code.

mod backends;

use std::path::Path;

use clap::Parser;
use coracle_host::{Config, Host};

use super::thread::{Admins, KIT_USER, Report, Started, Work};
use crate::controls::Controls;
use crate::error::{Error, Result};
use crate::program::without_usage;

#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true, disable_help_flag = true)]
struct Flags {
    #[command(flatten)]
    config: Config,
}

/// Returns the work of running a cluster with these flags, and with its files in `dir`.
pub(super) fn work(flags: &[String], dir: &Path) -> Result<Work> {
    let fixed_flags = ["--memory".as_ref(), "--port=0".as_ref(), "--dir".as_ref(), dir.as_os_str()];
    let parsed = Flags::try_parse_from(fixed_flags.into_iter().chain(flags.iter().map(AsRef::as_ref)));
    let parsed = parsed.map_err(|error| Error::new(without_usage(error.to_string().trim_start_matches("error: "))))?;
    Ok(Box::new(|report| Box::pin(run(parsed.config, report))))
}

async fn run(config: Config, report: Report) {
    let start = async {
        let backends = backends::for_flags(&config)?;
        Host::start(config, backends).await
    };
    let mut host = match start.await {
        Ok(host) => host,
        Err(error) => return drop(report.send(Err(error.into()))),
    };
    let admin = host.admins();
    let controls = Controls::dial(&admin(KIT_USER));
    let admins: Admins = Box::new(move |user| Ok(admin(user)));
    let kubeconfig = host.kubeconfig().to_owned();
    let mistakes = Box::new(host.mistakes());
    drop(report.send(controls.map(|controls| Started { controls, kubeconfig, admins, mistakes })));
    // Most tests install no logger. Without this line they would see only a closed port.
    eprintln!("coracle: the cluster has failed: {}", Error::from(host.failure().await));
}
