//! The stand-in for kube-apiserver: its flags become those of `coracle up`.

use std::env;

use anyhow::{anyhow, bail};
use clap::{Args, FromArgMatches};
use coracle::host::{Config, Host};
use coracle_program::Stop;

use super::Flag;

/// envtest always passes these, and Coracle needs none: it has its own storage and its own signing key.
const NEEDLESS: [&str; 4] =
    ["etcd-servers", "service-account-issuer", "service-account-key-file", "service-account-signing-key-file"];

pub(super) async fn run(flags: Vec<Flag>, mut stop: Stop) -> anyhow::Result<()> {
    let dir = tempfile::Builder::new().prefix("coracle-").tempdir()?;
    let mut config = config(flags, &env::var("CORACLE_ENVTEST").unwrap_or_default())?;
    config.apiserver.dir = dir.path().to_owned();
    let serve = async { Err(Host::start(config).await?.failure().await) };
    tokio::select! {
        failed = serve => failed,
        () = stop.requested() => Ok(()),
    }
}

fn config(flags: Vec<Flag>, extras: &str) -> anyhow::Result<Config> {
    let up = Config::augment_args(clap::Command::new("kube-apiserver").no_binary_name(true).args_override_self(true));
    let known = |name: &str| up.get_arguments().find(|each| each.get_long() == Some(name));
    let (mut arguments, mut defaults) = (Vec::new(), vec!["--memory".to_owned()]);
    for flag in flags {
        match (flag.name.as_str(), flag.value.as_deref()) {
            ("secure-port", Some(port)) => arguments.push(format!("--port={port}")),
            ("cert-dir", Some(dir)) => defaults.extend([
                format!("--tls-cert-file={dir}/apiserver.crt"),
                format!("--tls-private-key-file={dir}/apiserver.key"),
            ]),
            (name @ "disable-admission-plugins", Some(steps)) => {
                let ours = known(name).map(clap::Arg::get_possible_values).unwrap_or_default();
                for step in steps.split(',').filter(|step| !step.is_empty()) {
                    if ours.iter().any(|each| each.get_name() == step) {
                        arguments.push(format!("--{name}={step}"));
                    } else {
                        tracing::warn!("ignoring {step} in --{name}: Coracle cannot turn off a step of that name");
                    }
                }
            }
            ("allow-privileged", None | Some("true")) | ("authorization-mode", Some("RBAC")) => {}
            (name, _) if NEEDLESS.contains(&name) => {}
            (name, Some(value)) if known(name).is_some() => arguments.push(format!("--{name}={value}")),
            (name, None) if known(name).is_some() => arguments.push(format!("--{name}")),
            _ => flag.ignore(),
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
    let config = config.map_err(|error| anyhow!("{}", error.to_string().trim_start_matches("error: ")))?;
    Ok(if ["gc", "controllers"].contains(&extras) {
        Config { controllers_only: true, nodes: Some(0), ..config }
    } else {
        config
    })
}
