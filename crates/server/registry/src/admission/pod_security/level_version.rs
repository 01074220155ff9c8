//! Parses and validates the `pod-security.kubernetes.io` labels of a namespace.

use std::fmt;

use coracle_api::{Cause, Labels};

const ENFORCE: [&str; 2] = ["pod-security.kubernetes.io/enforce", "pod-security.kubernetes.io/enforce-version"];
const AUDIT: [&str; 2] = ["pod-security.kubernetes.io/audit", "pod-security.kubernetes.io/audit-version"];
const WARN: [&str; 2] = ["pod-security.kubernetes.io/warn", "pod-security.kubernetes.io/warn-version"];
const LEVELS: [(&str, Level); 3] =
    [("privileged", Level::Privileged), ("baseline", Level::Baseline), ("restricted", Level::Restricted)];

/// A level of the Pod Security Standards, from the most permissive to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Privileged,
    Baseline,
    Restricted,
}

impl Level {
    fn parse(name: &str) -> Option<Self> {
        LEVELS.into_iter().find(|(each, _)| *each == name).map(|(_, level)| level)
    }
}

/// A level, and the version of Kubernetes whose definition of that level applies.
pub(super) struct LevelVersion<'a> {
    pub(super) level: Level,
    pub(super) version: &'a str,
}

impl<'a> LevelVersion<'a> {
    fn read(labels: &'a Labels, [level, version]: [&str; 2], if_unknown: Level) -> Self {
        let level = labels.get(level).map_or(Level::Privileged, |name| Level::parse(name).unwrap_or(if_unknown));
        Self { level, version: labels.get(version).filter(|text| is_version(text)).map_or("latest", String::as_str) }
    }

    /// Returns the minor version of Kubernetes whose checks apply, or `u32::MAX` for `latest`.
    pub(super) fn minor(&self) -> u32 {
        minor(self.version).unwrap_or(u32::MAX)
    }

    /// Reads the enforce labels. An unknown level counts as restricted.
    pub(super) fn enforced(labels: &'a Labels) -> Self {
        Self::read(labels, ENFORCE, Level::Restricted)
    }

    /// Reads the warn labels. They default to the enforce labels, so that the author of a workload is warned if its
    /// pods will be rejected.
    pub(super) fn warned(labels: &'a Labels) -> Self {
        let labelled = |index: usize| {
            if labels.contains_key(WARN[0]) || labels.contains_key(WARN[index]) { WARN[index] } else { ENFORCE[index] }
        };
        Self::read(labels, [labelled(0), labelled(1)], Level::Privileged)
    }
}

impl fmt::Display for LevelVersion<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", LEVELS[self.level as usize].0, self.version)
    }
}

/// Returns a cause for each level or version label that has an invalid value.
pub(super) fn check_labels(labels: &Labels) -> Vec<Cause> {
    let check = |key: &str, is_valid: fn(&str) -> bool, expected| {
        let value = labels.get(key).filter(|value| !is_valid(value))?;
        Some(Cause::invalid(format_args!("metadata.labels[{key}]"), value, expected))
    };
    let mode = |[level, version]: [&str; 2]| {
        [
            check(level, |name| Level::parse(name).is_some(), "must be one of privileged, baseline, restricted"),
            check(version, is_version, r#"must be "latest" or "v1.x""#),
        ]
    };
    [ENFORCE, AUDIT, WARN].into_iter().flat_map(mode).flatten().collect()
}

fn minor(version: &str) -> Option<u32> {
    let digits = version.strip_prefix("v1.")?;
    let number = digits.parse::<i64>().ok().filter(|number| *number >= 0 && number.to_string() == digits)?;
    Some(number.try_into().unwrap_or(u32::MAX))
}

fn is_version(text: &str) -> bool {
    text == "latest" || minor(text).is_some()
}
