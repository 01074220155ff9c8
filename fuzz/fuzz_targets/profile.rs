//! Fuzzes `--kubernetes-version`, `--feature-gates` and `--runtime-config`, which are the three lines of the input. A
//! profile must be the same after it is printed and parsed again, because that is how the components receive it.
#![no_main]

use coracle_api::Profile;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [version, gates, apis] = Vec::from_iter(text.splitn(3, '\n'))[..] else { return };
    let Ok(profile) = version.parse().and_then(|version| Profile::parse(version, gates, apis)) else { return };
    assert_eq!(Profile::parse(profile.version(), &profile.feature_gates(), &profile.runtime_config()), Ok(profile));
});
