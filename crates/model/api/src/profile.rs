//! The version of Kubernetes that a cluster follows, with its feature gates and the APIs that it serves.
//!
//! [`Version`] is generated from `releases.txt`, and [`Gate`] from `feature-gates.tsv`.

mod runtime_config;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use self::runtime_config::ApiSwitch;
use crate::ResourceId;

include!(concat!(env!("OUT_DIR"), "/profile.rs"));

/// The stages that `AllAlpha` and `AllBeta` select.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Alpha,
    Beta,
    Other,
}

/// What one version says about a gate, apart from its default.
struct Spec {
    stage: Stage,
    locked: bool,
    requires: &'static [Gate],
}

impl Version {
    /// Every version, oldest first.
    pub const ALL: &[Self] = VERSIONS;
    /// The version of a new cluster, unless it is given another.
    pub const DEFAULT: Self = Self::V1_34;

    /// Returns the 35 of 1.35.
    pub const fn minor(self) -> u32 {
        MINORS[self as usize]
    }

    /// Returns the patch release that Coracle follows, such as `v1.34.3`.
    pub const fn release(self) -> &'static str {
        RELEASES[self as usize]
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "1.{}", self.minor())
    }
}

impl FromStr for Version {
    type Err = String;

    /// Reads `1.35`, with or without a leading `v`. A patch number, or the `x` that stands for any, changes nothing.
    fn from_str(text: &str) -> Result<Self, String> {
        let is_patch = |patch: &str| patch == "x" || patch.parse::<u32>().is_ok();
        let is_named = |version: &Self| {
            let rest = text.strip_prefix('v').unwrap_or(text).strip_prefix(&version.to_string());
            rest.is_some_and(|rest| rest.is_empty() || rest.strip_prefix('.').is_some_and(is_patch))
        };
        Self::ALL.iter().copied().find(is_named).ok_or_else(|| {
            let known: Vec<String> = Self::ALL.iter().map(Self::to_string).collect();
            format!("unknown Kubernetes version {text:?}: the versions are {}", known.join(", "))
        })
    }
}

impl Gate {
    /// Returns the name that `--feature-gates` takes.
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    /// Looks up a gate of any version by its name.
    pub fn named(name: &str) -> Option<Self> {
        NAMES.binary_search(&name).ok().map(|index| GATES[index])
    }

    fn spec(self, version: Version) -> Option<&'static Spec> {
        SPECS[self as usize][version as usize].as_ref()
    }
}

/// Everything that `--kubernetes-version`, `--feature-gates` and `--runtime-config` decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Profile {
    version: Version,
    gates: GateSet,
    apis: &'static [ApiSwitch],
}

impl Default for Profile {
    fn default() -> Self {
        Self::of(Version::DEFAULT)
    }
}

impl Profile {
    /// Returns a version with its default gates and APIs.
    pub const fn of(version: Version) -> Self {
        Self { version, gates: DEFAULTS[version as usize], apis: &[] }
    }

    /// Reads the values of `--feature-gates` and `--runtime-config` by Kubernetes' rules.
    pub fn parse(version: Version, feature_gates: &str, runtime_config: &str) -> Result<Self, String> {
        let profile = Self::of(version).with_gates(feature_gates).map_err(|why| format!("--feature-gates: {why}"))?;
        let apis = runtime_config::parse(runtime_config).map_err(|why| format!("--runtime-config: {why}"))?;
        // A process parses a profile once for each cluster. Leaking those few bytes lets the profile be `Copy`.
        Ok(Self { apis: apis.leak(), ..profile })
    }

    pub const fn version(self) -> Version {
        self.version
    }

    pub fn is_at_least(self, version: Version) -> bool {
        self.version >= version
    }

    /// Returns whether a gate is on. It is off before its first version, and keeps its last default once it is removed.
    pub const fn has(self, gate: Gate) -> bool {
        self.gates[gate as usize / 64] >> (gate as usize % 64) & 1 == 1
    }

    /// Sets one gate, without regard to locks and dependencies.
    pub const fn with(mut self, gate: Gate, is_on: bool) -> Self {
        let bit = 1 << (gate as usize % 64);
        let word = &mut self.gates[gate as usize / 64];
        *word = if is_on { *word | bit } else { *word & !bit };
        self
    }

    /// Iterates over the gates that differ from the version's defaults.
    pub fn changed_gates(self) -> impl Iterator<Item = Gate> {
        GATES.iter().copied().filter(move |gate| self.has(*gate) != Self::of(self.version).has(*gate))
    }

    /// Returns whether the runtime config enables a built-in resource. By default it enables only stable versions.
    pub fn enables_api(self, resource: &ResourceId) -> bool {
        runtime_config::enables(self.apis, resource)
    }

    /// Iterates over what the runtime config names one by one, each with whether it is enabled. The plural is empty for
    /// a whole version of a group.
    pub fn named_apis(self) -> impl Iterator<Item = (&'static ResourceId, bool)> {
        self.apis.iter().filter_map(ApiSwitch::named)
    }

    /// Returns a value of `--feature-gates` from which [`Self::parse`] makes this profile.
    pub fn feature_gates(self) -> String {
        self.changed_gates().map(|gate| format!("{}={}", gate.name(), self.has(gate))).collect::<Vec<_>>().join(",")
    }

    /// Returns a value of `--runtime-config` from which [`Self::parse`] makes this profile.
    pub fn runtime_config(self) -> String {
        self.apis.iter().map(ApiSwitch::to_string).collect::<Vec<_>>().join(",")
    }

    fn specs(self) -> impl Iterator<Item = (Gate, &'static Spec)> {
        GATES.iter().filter_map(move |gate| Some((*gate, gate.spec(self.version)?)))
    }

    fn with_gates(mut self, text: &str) -> Result<Self, String> {
        let version = self.version;
        let mut settings = BTreeMap::new();
        for setting in text.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let setting = setting.strip_prefix("kube:").unwrap_or(setting);
            let (name, value) = setting.split_once('=').ok_or_else(|| format!("missing bool value for {setting}"))?;
            let value =
                parse_bool(value).ok_or_else(|| format!("invalid value of {setting}: expected true or false"))?;
            settings.insert(name.trim(), value);
        }
        if settings.is_empty() {
            return Ok(self);
        }
        for (name, stage) in [("AllAlpha", Stage::Alpha), ("AllBeta", Stage::Beta)] {
            let Some(is_on) = settings.remove(name) else { continue };
            for (gate, _) in self.specs().filter(|(_, spec)| spec.stage == stage && !spec.locked) {
                self = self.with(gate, is_on);
            }
        }
        for (name, is_on) in settings {
            let found = Gate::named(name).and_then(|gate| Some((gate, gate.spec(version)?)));
            let (gate, spec) =
                found.ok_or_else(|| format!("unrecognized feature gate: {name}, in Kubernetes {version}"))?;
            if spec.locked && self.has(gate) != is_on {
                return Err(format!("cannot set feature gate {name} to {is_on}, feature is locked to {}", !is_on));
            }
            self = self.with(gate, is_on);
        }
        for (gate, spec) in self.specs().filter(|(gate, _)| self.has(*gate)) {
            let off: Vec<&str> =
                spec.requires.iter().filter(|each| !self.has(**each)).map(|each| each.name()).collect();
            if !off.is_empty() {
                let name = gate.name();
                return Err(format!(
                    "{name} is enabled, but depends on features that are disabled: [{}]",
                    off.join(" ")
                ));
            }
        }
        Ok(self)
    }
}

/// Reads a boolean as Go does.
fn parse_bool(text: &str) -> Option<bool> {
    match text.trim() {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_is_off_before_it_exists_and_stays_on_after_it_is_removed() {
        let states = |gate| Version::ALL[..3].iter().map(|each| Profile::of(*each).has(gate)).collect::<Vec<_>>();
        assert_eq!(states(Gate::ImageVolume), [false, true, true]);
        assert_eq!(states(Gate::AllowServiceExternalIPs), [false, false, true]);
        assert_eq!(states(Gate::PodSchedulingReadiness), [true, true, true]);
    }

    #[test]
    fn a_named_gate_wins_over_its_stage_in_any_order() {
        let profile = Profile::parse(Version::V1_34, "ImageVolume=false, kube:AllBeta=true", "").unwrap();
        assert!(profile.has(Gate::MutatingAdmissionPolicy));
        assert!(!profile.has(Gate::ImageVolume) && !profile.has(Gate::EnvFiles));
    }

    #[test]
    fn the_most_specific_api_switch_wins_in_any_order() {
        let text =
            "resource.k8s.io/v1beta1/deviceclasses,resource.k8s.io/v1beta1=false,api/beta=true,api/all=false,v1=true";
        let profile = Profile::parse(Version::V1_35, "EnvFiles=false", text).unwrap();
        let enables = |group, version, plural| profile.enables_api(&ResourceId::of(group, version, plural));
        assert!(enables("resource.k8s.io", "v1beta1", "deviceclasses"));
        assert!(!enables("resource.k8s.io", "v1beta1", "resourceclaims"));
        assert!(enables("resource.k8s.io", "v1beta2", "resourceclaims"));
        assert!(enables("", "v1", "pods") && !enables("batch", "v1", "jobs"));
        assert_eq!(Profile::parse(profile.version(), &profile.feature_gates(), &profile.runtime_config()), Ok(profile));
    }
}
