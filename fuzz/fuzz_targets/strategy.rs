//! Fuzzes the strategies of the built-in kinds, with the parsers that they call for PEM, certificates, addresses and
//! annotations. Defaulting twice must change nothing, and a valid object must have a cell for each column.
#![no_main]

use std::sync::LazyLock;

use coracle_api::{Profile, Version};
use coracle_fuzz::{create_and_update, json_and_choices};
use coracle_kinds::{Kind, builtin};

/// Gates that are off by default, and whose fields have a syntax or a rule of their own.
const GATES: &str =
    "AllBeta=true,ContainerStopSignals=true,HPAScaleToZero=true,TaintTolerationComparisonOperators=true";

/// Each kind under the default profile, and under the newest version with more gates.
static KINDS: LazyLock<Vec<(Kind, Profile)>> = LazyLock::new(|| {
    let newest = Profile::parse(Version::ALL[Version::ALL.len() - 1], GATES, "api/beta=true").expect("it is valid");
    let served = |profile| builtin(profile).into_iter().map(move |kind| (kind, profile));
    [Profile::default(), newest].into_iter().flat_map(served).collect()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((object, mut choices)) = json_and_choices(input) else { return };
    let is_its = |kind: &Kind| object["kind"] == *kind.name && object["apiVersion"] == kind.resource.api_version();
    for (kind, profile) in KINDS.iter().filter(|(kind, _)| is_its(kind)) {
        create_and_update(kind, *profile, &object, &mut choices);
    }
});
