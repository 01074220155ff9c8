//! The stand-in for kube-apiserver. It translates kube-apiserver's flags into those of `coracle up`, and runs a cluster.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, bail, ensure};
use clap::{Args, FromArgMatches};
use coracle_api::Version;
use coracle_host::{Config, Host};

use super::compatibility::{self, MISSING_PLUGINS};
use super::etcd;
use super::go_flags::{Flag, last_value};
use crate::process::ShutdownSignal;

/// The environment variable that lists the flags to drop.
const IGNORED_VARIABLE: &str = "CORACLE_ENVTEST_IGNORE";
/// About how long a write takes on envtest's real kube-apiserver. See `docs/envtest.md` for why it matters.
const WRITE_DELAY: &str = "3ms";
/// The flags that envtest needs in order to reach the server and read its error.
const CONNECTION_FLAGS: [&str; 6] =
    ["secure-port", "bind-address", "cert-dir", "tls-cert-file", "tls-private-key-file", "client-ca-file"];

pub(super) async fn run(flags: Vec<Flag>, mut shutdown: ShutdownSignal) -> anyhow::Result<()> {
    let scratch = tempfile::Builder::new().prefix("coracle-").tempdir()?;
    let mut host = tokio::select! {
        host = start(flags, scratch.path()) => host?,
        () = shutdown.requested() => return Ok(()),
    };
    let outcome = tokio::select! {
        error = host.failure() => Err(error),
        () = shutdown.requested() => Ok(()),
    };
    host.close().await;
    outcome
}

/// envtest discards what a program prints, and says only "timeout waiting for process" when it exits. It does show the
/// error of a request. So a server that cannot start as asked starts anyway, and answers each request with the reason.
async fn start(mut flags: Vec<Flag>, scratch: &Path) -> anyhow::Result<Host> {
    let error = match start_as_asked(&flags, scratch).await {
        Ok(host) => return Ok(host),
        Err(error) => error,
    };
    let refusal = format!("Coracle cannot stand in for kube-apiserver: {error:#}");
    tracing::error!("{refusal}");
    flags.retain(|flag| CONNECTION_FLAGS.contains(&flag.name.as_str()));
    // The flag overrides the environment's version, which may be what was refused.
    flags.push(Flag { name: "kubernetes-version".to_owned(), value: Some(Version::DEFAULT.to_string()) });
    let mut config = config(&flags, "", None)?;
    config.apiserver.dir = scratch.to_owned();
    config.apiserver.refusal = Some(refusal);
    crate::backends::start_host(config).await
}

async fn start_as_asked(flags: &[Flag], scratch: &Path) -> anyhow::Result<Host> {
    let ignored = env::var(IGNORED_VARIABLE).unwrap_or_default();
    let is_kept = |flag: &Flag| !ignored.split(',').any(|name| name.trim().trim_start_matches('-') == flag.name);
    let flags: Vec<Flag> = flags.iter().filter(|flag| is_kept(flag)).cloned().collect();
    let mut etcd_flags = Vec::new();
    if let Some(urls) = last_value(&flags, "etcd-servers") {
        match etcd::flags_of(urls).await {
            Ok(given) => etcd_flags = given.into_iter().filter(is_kept).collect(),
            Err(error) => tracing::warn!("keeping objects in memory, since {urls} is not Coracle's etcd: {error:#}"),
        }
    }
    if let Some(flag) = etcd_flags.iter().find(|flag| compatibility::is_visible_etcd_flag(flag)) {
        return Err(unsupported_flag(flag, "Coracle does not have that setting of etcd"));
    }
    let folder = last_value(&etcd_flags, "data-dir").map(|dir| data_folder(dir, &flags));
    let mut config = config(&flags, &env::var("CORACLE_ENVTEST").unwrap_or_default(), folder.as_deref())?;
    config.apiserver.dir = folder.unwrap_or_else(|| scratch.to_owned());
    crate::backends::start_host(config).await
}

/// Returns a data folder inside etcd's. Objects then last as long as etcd's folder does,
/// so they survive a restart of the API server alone.
fn data_folder(etcd_dir: &str, flags: &[Flag]) -> PathBuf {
    let prefix = last_value(flags, "etcd-prefix").unwrap_or("/registry").trim_matches('/');
    Path::new(etcd_dir).join(format!("coracle-{}", prefix.replace('%', "%25").replace('/', "%2F")))
}

fn unsupported_flag(flag: &Flag, why: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{flag}: {why}. To run without the flag, set {IGNORED_VARIABLE}={}", flag.name)
}

/// `extras` is the value of `CORACLE_ENVTEST`. Without a `folder`, objects are kept in memory.
fn config(flags: &[Flag], extras: &str, folder: Option<&Path>) -> anyhow::Result<Config> {
    let up = Config::augment_args(clap::Command::new("kube-apiserver").no_binary_name(true).args_override_self(true));
    let up = up.mut_arg("write_delay", |flag| flag.default_value(WRITE_DELAY));
    let mut defaults = Vec::from_iter(folder.is_none().then(|| "--memory".to_owned()));
    let mut arguments = admission_arguments(flags)?;
    let mut endpoint_address = None;
    for flag in flags {
        match (flag.name.as_str(), flag.value.as_deref()) {
            ("secure-port", Some(port)) => arguments.push(format!("--port={port}")),
            ("emulated-version", Some(version)) => {
                arguments.push(format!("--kubernetes-version={}", version.trim_start_matches("kube=")));
            }
            ("cert-dir", Some(dir)) => defaults.extend([
                format!("--tls-cert-file={dir}/apiserver.crt"),
                format!("--tls-private-key-file={dir}/apiserver.key"),
            ]),
            ("advertise-address", Some("") | None) => {}
            ("advertise-address", Some(address)) => {
                endpoint_address = Some(address.parse().map_err(|_| unsupported_flag(flag, "expected an IP address"))?)
            }
            ("etcd-servers" | "etcd-prefix" | "enable-admission-plugins" | "disable-admission-plugins", _) => {}
            ("dir", _) => return Err(unsupported_flag(flag, "objects are kept in etcd's --data-dir")),
            // The flag of that name in `coracle up` lets Docker run privileged containers, which is another matter.
            (name, _)
                if name != "allow-privileged" && up.get_arguments().any(|known| known.get_long() == Some(name)) =>
            {
                arguments.push(flag.to_string())
            }
            _ => compatibility::check_apiserver_flag(flag).map_err(|why| unsupported_flag(flag, why))?,
        }
    }
    match extras {
        "" => defaults.push("--api-only".to_owned()),
        "gc" => defaults.push("--controllers=garbagecollector,namespace".to_owned()),
        "controllers" | "nodes" => {}
        _ => bail!("CORACLE_ENVTEST is {extras:?}: expected gc, controllers or nodes"),
    }
    let parsed = up.try_get_matches_from(defaults.into_iter().chain(arguments));
    let config = parsed.and_then(|matches| Config::from_arg_matches(&matches));
    let mut config = config.map_err(|error| anyhow!("{}", first_paragraph(&error)))?;
    config.apiserver.endpoint_address = endpoint_address;
    Ok(if ["gc", "controllers"].contains(&extras) {
        Config { controllers_only: true, nodes: Some(0), ..config }
    } else {
        config
    })
}

/// Returns what is wrong, without clap's usage of a command line that the user never wrote.
fn first_paragraph(error: &clap::Error) -> String {
    error.to_string().trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().to_owned()
}

/// Returns the admission flags for `coracle up`, whose defaults are not kube-apiserver's.
fn admission_arguments(flags: &[Flag]) -> anyhow::Result<Vec<String>> {
    let plugins = |name: &str| {
        let lists = flags.iter().filter(|flag| flag.name == name).filter_map(|flag| flag.value.as_deref());
        let names = lists.flat_map(|list| list.split(',')).map(str::trim);
        names.filter(|name| !name.is_empty()).collect::<Vec<_>>()
    };
    let mut enabled = plugins("enable-admission-plugins");
    let mut disabled = plugins("disable-admission-plugins");
    for name in &enabled {
        ensure!(!disabled.contains(name), "the admission plugin {name} is both enabled and disabled");
        ensure!(!MISSING_PLUGINS.contains(name), "--enable-admission-plugins: Coracle does not have the plugin {name}");
    }
    disabled.retain(|name| !MISSING_PLUGINS.contains(name));
    if !disabled.contains(&"ServiceAccount") {
        enabled.push("ServiceAccount");
    }
    if !enabled.contains(&"NodeRestriction") {
        disabled.push("NodeRestriction");
    }
    let enabled = enabled.iter().map(|name| format!("--enable-admission-plugins={name}"));
    Ok(enabled.chain(disabled.iter().map(|name| format!("--disable-admission-plugins={name}"))).collect())
}
