//! Fuzzes `--kubernetes-version`, `--feature-gates` and `--runtime-config`, which are the three lines of the input. A
//! profile must be the same after it is printed and parsed again, because that is how the components receive it.
#![no_main]

use coracle_api::{Profile, ResourceId};

/// The server refuses an API that it does not know, so no component is ever given such a name.
fn could_be_served(api: &ResourceId) -> bool {
    let is_version = api.version.starts_with('v') && !api.version.contains(char::is_whitespace);
    is_version && api.group != "api"
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [version, gates, apis] = Vec::from_iter(text.splitn(3, '\n'))[..] else { return };
    let Ok(profile) = version.parse().and_then(|version| Profile::parse(version, gates, apis)) else { return };
    if profile.named_apis().all(|(api, _)| could_be_served(api)) {
        assert_eq!(Profile::parse(profile.version(), &profile.feature_gates(), &profile.runtime_config()), Ok(profile));
    }
});
