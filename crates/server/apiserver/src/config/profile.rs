//! The flags that choose the version of Kubernetes, its feature gates and its APIs.

use anyhow::{bail, ensure};
use coracle_api::{Gate, Profile, ResourceId, Version};
use coracle_registry::catalog::all_builtin;

/// How Coracle honours each gate that may differ from its default.
const GATE_SUPPORT: &str = include_str!("gate-support.tsv");
/// The API server keeps its own objects in the stable versions of these groups.
const REQUIRED_GROUPS: [&str; 7] = [
    "",
    "apiextensions.k8s.io",
    "apiregistration.k8s.io",
    "discovery.k8s.io",
    "networking.k8s.io",
    "rbac.authorization.k8s.io",
    "scheduling.k8s.io",
];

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
        let profile = Profile::parse(version, &self.feature_gates.join(","), &self.runtime_config.join(","));
        let profile = profile.map_err(anyhow::Error::msg)?;
        if profile != Profile::of(version) {
            let refused = changed_gates(profile, None);
            ensure!(refused.is_empty(), "--feature-gates: Coracle cannot honour {refused}");
            profile.named_apis().try_for_each(|(named, is_on)| check_api(profile, named, is_on))?;
            if let Some(required) = disabled_stable_apis(profile).find(|each| REQUIRED_GROUPS.contains(&&*each.group)) {
                bail!("--runtime-config: the API server cannot run without {required} in {}", required.api_version());
            }
        }
        Ok(profile)
    }
}

/// Fails if only an API server on its own can honour the profile, and the controllers, scheduler or agents cannot.
pub fn check_for_components(profile: Profile) -> anyhow::Result<()> {
    if profile == Profile::of(profile.version()) {
        return Ok(());
    }
    let gates = changed_gates(profile, Some("api-only"));
    ensure!(gates.is_empty(), "--feature-gates: only the API server honours {gates}, so that needs --api-only");
    // No component reads an object through a version other than the one in which it is stored.
    let is_stored_form = |resource: &&ResourceId| all_builtin(profile).any(|each| each.kind.stored_as == **resource);
    match disabled_stable_apis(profile).find(is_stored_form) {
        Some(api) => bail!("--runtime-config: turning off {api} in {} needs --api-only", api.api_version()),
        None => Ok(()),
    }
}

fn support_of(gate: Gate) -> Option<&'static str> {
    GATE_SUPPORT.lines().find_map(|line| line.strip_prefix(gate.name())?.strip_prefix('\t'))
}

/// Lists the settings that differ from the version's defaults, among the gates that have this support.
fn changed_gates(profile: Profile, support: Option<&str>) -> String {
    let gates = profile.changed_gates().filter(|gate| support_of(*gate) == support);
    gates.map(|gate| format!("{}={}", gate.name(), profile.has(gate))).collect::<Vec<_>>().join(", ")
}

fn disabled_stable_apis(profile: Profile) -> impl Iterator<Item = &'static ResourceId> {
    let resources = all_builtin(profile).map(|each| &each.kind.resource);
    resources.filter(move |resource| Profile::default().enables_api(resource) && !profile.enables_api(resource))
}

/// Checks a group version that `--runtime-config` names. As in Kubernetes, a beta version that has been removed is
/// accepted and serves nothing.
fn check_api(profile: Profile, named: &ResourceId, is_on: bool) -> anyhow::Result<()> {
    let name = named.api_version();
    let is_alpha = named.version.contains("alpha");
    ensure!(!(is_alpha && is_on), "--runtime-config: Coracle serves no alpha API, such as {name}");
    let mut in_group = all_builtin(profile).map(|each| &each.kind.resource).filter(|each| each.group == named.group);
    let is_known = is_alpha || in_group.any(|each| each.version == named.version || named.version.contains("beta"));
    ensure!(is_known, "--runtime-config: Kubernetes {} has no group version {name}", profile.version());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_names_only_gates_and_kinds_of_support_that_exist() {
        for (name, support) in GATE_SUPPORT.lines().skip(1).map(|line| line.split_once('\t').unwrap()) {
            assert_eq!(Gate::named(name).and_then(support_of), Some(support), "{name}");
            assert!(["acts", "api-only", "invisible"].contains(&support), "{name}");
        }
    }
}
