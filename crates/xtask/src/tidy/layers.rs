//! Checks which crates may depend on which. `docs/architecture.md` gives the reasons.

use anyhow::Result;

use crate::workspace::{self, Package};

/// Crates at one height of the dependency graph, named without the prefix `coracle-`.
struct Layer {
    crates: &'static [&'static str],
    /// Whether these crates may depend on each other.
    allows_siblings: bool,
}

/// From the bottom up. A crate may depend on those of earlier layers.
const LAYERS: [Layer; 9] = [
    Layer {
        crates: &[
            "api",
            "cel",
            "custom",
            "json",
            "kinds",
            "merge",
            "objects",
            "openapi",
            "placement",
            "quota",
            "schema",
        ],
        allows_siblings: true,
    },
    Layer {
        crates: &[
            "allocator",
            "connection",
            "escape",
            "flags",
            "idle",
            "kubeconfig",
            "metrics",
            "private-files",
            "proto",
            "store",
            "tunnel",
        ],
        allows_siblings: true,
    },
    Layer { crates: &["client", "registry"], allows_siblings: false },
    Layer { crates: &["agent", "apiserver", "controllers", "node-controller", "scheduler"], allows_siblings: false },
    Layer { crates: &["containers"], allows_siblings: false },
    Layer { crates: &["docker", "etcd", "exec", "server-controls", "sled"], allows_siblings: false },
    Layer { crates: &["coracle", "host", "scenario"], allows_siblings: true },
    Layer { crates: &["explore"], allows_siblings: false },
    Layer { crates: &["bench", "cli", "xtask"], allows_siblings: false },
];

/// What a component must not compile: it reaches the server through gRPC alone.
const SERVER: &[&str] = &["coracle-registry", "coracle-store"];
/// What only a program may choose.
const PROGRAM_CHOICES: &[&str] = &["bollard", "coracle-etcd", "mimalloc", "sled", "tracing-subscriber"];
/// What the kit must not compile when it starts the `coracle` program.
const IN_PROCESS_ONLY: &[&str] = &["coracle-agent", "coracle-kinds", "coracle-registry", "coracle-store"];
const TRANSPORT_AND_FLAGS: &[&str] = &["clap", "http", "hyper", "tonic"];

/// Each crate with the packages that must not be anywhere in its dependency tree.
const FORBIDDEN: [(&str, &[&str]); 9] = [
    ("coracle", PROGRAM_CHOICES),
    ("coracle-agent", SERVER),
    ("coracle-client", &["clap"]),
    ("coracle-controllers", SERVER),
    ("coracle-node-controller", SERVER),
    ("coracle-openapi", TRANSPORT_AND_FLAGS),
    ("coracle-registry", TRANSPORT_AND_FLAGS),
    ("coracle-scheduler", SERVER),
    ("coracle-store", TRANSPORT_AND_FLAGS),
];

/// Every user of the Rust kit compiles these packages before their first test runs.
const MAX_KIT_PACKAGES: usize = 230;

/// Describes each dependency between the workspace's crates that goes the wrong way. Tests may depend on anything.
pub(super) fn check_direction(packages: &[Package]) -> Vec<String> {
    let mut problems = Vec::new();
    for package in packages {
        let Some(own_layer) = layer_of(&package.name) else {
            problems.push(format!("{} is in no layer: add it to LAYERS in xtask", package.name));
            continue;
        };
        for dependency in package.dependencies.iter().filter(|dependency| dependency.kind.as_deref() != Some("dev")) {
            let is_ours = packages.iter().any(|other| other.name == dependency.name);
            let Some(layer) = layer_of(&dependency.name).filter(|_| is_ours) else { continue };
            if layer > own_layer || (layer == own_layer && !LAYERS[layer].allows_siblings) {
                problems
                    .push(format!("{} depends on {}, which is not in a lower layer", package.name, dependency.name));
            }
        }
    }
    problems
}

/// Describes each forbidden package that a crate compiles, directly or not, and a kit that has grown too large.
pub(super) fn check_trees() -> Result<Vec<String>> {
    let mut problems = Vec::new();
    for (package, forbidden) in FORBIDDEN {
        let tree = workspace::dependency_tree(package, &[])?;
        for (name, _) in tree.iter().filter(|(name, _)| forbidden.contains(&name.as_str())) {
            problems.push(format!("{package} must not depend on {name}: see `cargo tree -p {package} -i {name}`"));
        }
        if package == "coracle" && tree.len() > MAX_KIT_PACKAGES {
            problems.push(format!("the kit compiles {} packages, and the limit is {MAX_KIT_PACKAGES}", tree.len()));
        }
    }
    let light_kit = workspace::dependency_tree("coracle", &["--no-default-features"])?;
    for (name, _) in light_kit.iter().filter(|(name, _)| IN_PROCESS_ONLY.contains(&name.as_str())) {
        problems.push(format!("the kit may depend on {name} only with its feature `in-process`"));
    }
    Ok(problems)
}

fn layer_of(package: &str) -> Option<usize> {
    let short_name = package.strip_prefix("coracle-").unwrap_or(package);
    LAYERS.iter().position(|layer| layer.crates.contains(&short_name))
}

#[cfg(test)]
mod tests {
    use super::check_direction;
    use crate::workspace::{Dependency, Package};

    fn package(name: &str, dependencies: &[(&str, Option<&str>)]) -> Package {
        let dependency = |(name, kind): &(&str, Option<&str>)| Dependency {
            name: (*name).to_owned(),
            kind: kind.map(str::to_owned),
        };
        let dependencies = dependencies.iter().map(dependency).collect();
        Package { id: String::new(), name: name.to_owned(), manifest_path: "Cargo.toml".into(), dependencies }
    }

    #[test]
    fn refuses_upward_and_sideways_dependencies_and_unknown_crates() {
        let packages = [
            package("coracle-store", &[("coracle-sled", None), ("sled", None), ("coracle-etcd", Some("dev"))]),
            package("coracle-sled", &[("coracle-store", None), ("coracle-etcd", None)]),
            package("coracle-etcd", &[]),
            package("coracle-new", &[]),
        ];
        assert_eq!(
            check_direction(&packages),
            [
                "coracle-store depends on coracle-sled, which is not in a lower layer",
                "coracle-sled depends on coracle-etcd, which is not in a lower layer",
                "coracle-new is in no layer: add it to LAYERS in xtask",
            ]
        );
    }
}
