//! Gives a test's cluster the Docker back ends that its flags ask for, if the `docker` feature has compiled them in.

use coracle_agent::RuntimeKind;
use coracle_host::{Backends, Config};

/// Returns the back ends that the flags name.
#[cfg(feature = "docker")]
pub(super) fn for_flags(config: &Config) -> anyhow::Result<Backends> {
    use std::sync::Arc;

    use coracle_docker::{DockerInventory, DockerProvider};

    let mut backends = Backends::default();
    if config.agent.runtime.kind == RuntimeKind::Docker {
        backends.runtime = Some(Arc::new(DockerProvider::new(config.agent.runtime.clone())));
    }
    if let Some(cluster) = &config.node_controller.machine_inventory_docker {
        backends.inventory = Some(Arc::new(DockerInventory::new(cluster.clone())));
    }
    Ok(backends)
}

/// Returns the built-in back ends, or fails if a flag asks for Docker.
#[cfg(not(feature = "docker"))]
pub(super) fn for_flags(config: &Config) -> anyhow::Result<Backends> {
    reject_docker_flags(config).map(|()| Backends::default())
}

/// Fails if a flag asks for Docker. Ignoring the flag would let a test pass without running its containers.
#[cfg(any(test, not(feature = "docker")))]
fn reject_docker_flags(config: &Config) -> anyhow::Result<()> {
    let flag = if config.agent.runtime.kind == RuntimeKind::Docker {
        "--runtime=docker"
    } else if config.node_controller.machine_inventory_docker.is_some() {
        "--machine-inventory-docker"
    } else {
        return Ok(());
    };
    anyhow::bail!(
        "{flag} needs the `docker` feature of the coracle crate: add features = [\"docker\"] to that dependency in \
         Cargo.toml"
    )
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        config: Config,
    }

    #[test]
    fn without_the_feature_a_docker_flag_fails_and_names_the_feature() {
        let check = |flag| reject_docker_flags(&Flags::parse_from(["coracle", flag]).config);
        assert!(check("--runtime=simulated").is_ok());
        for (flag, name) in
            [("--runtime=docker", "--runtime=docker"), ("--machine-inventory-docker=a", "--machine-inventory-docker")]
        {
            let error = check(flag).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{name} needs the `docker` feature")), "{error}");
        }
    }
}
