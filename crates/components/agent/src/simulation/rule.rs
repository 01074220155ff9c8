//! Pod rules, which give settings to every simulated container that matches them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use coracle_api::selector::LabelSelector;
use coracle_objects::Pod;

use super::settings::validate_setting;
use crate::lifecycle::{ContainerKind, PodContainer};

/// The same settings as the annotations have, for all containers that match an image, a selector and a name.
#[derive(Clone, Debug)]
pub struct PodRule {
    image: String,
    labels: LabelSelector,
    container: String,
    pub(crate) settings: BTreeMap<String, String>,
    /// Each machine has a clone of the rule, and all clones share this flag.
    has_matched: Arc<AtomicBool>,
}

impl PodRule {
    /// Validates the settings and creates a rule. An empty `image` matches any image, and an empty `container` any
    /// regular container.
    pub fn new(
        image: String,
        labels: LabelSelector,
        container: String,
        settings: BTreeMap<String, String>,
    ) -> Result<Self, String> {
        if settings.is_empty() {
            return Err("a rule needs at least one setting, such as run-for or exit-code".to_owned());
        }
        for (setting, value) in &settings {
            validate_setting(setting, value).map_err(|problem| format!("{setting}={value}: {problem}"))?;
        }
        Ok(Self { image, labels, container, settings, has_matched: Arc::default() })
    }

    /// Returns whether the rule has applied to any container so far.
    pub fn has_matched(&self) -> bool {
        self.has_matched.load(Ordering::Relaxed)
    }

    /// Returns whether the rule applies to the container, and remembers it if so.
    pub(crate) fn matches(&self, pod: &Pod, PodContainer { spec: container, kind }: PodContainer) -> bool {
        let is_named = match kind {
            _ if !self.container.is_empty() => self.container == container.name,
            ContainerKind::Regular => true,
            // `kubectl debug` makes the name up, so the image has to be enough.
            ContainerKind::Ephemeral => !self.image.is_empty(),
            ContainerKind::Init | ContainerKind::Sidecar => false,
        };
        let matches =
            is_named && self.labels.matches(&pod.metadata.labels) && matches_image(&self.image, &container.image);
        self.has_matched.fetch_or(matches, Ordering::Relaxed);
        matches
    }
}

/// Returns whether `image` is `pattern`, with or without a tag or a digest after it.
fn matches_image(pattern: &str, image: &str) -> bool {
    let is_version = |rest: &str| rest.is_empty() || rest.starts_with([':', '@']) && !rest.contains('/');
    pattern.is_empty() || image.strip_prefix(pattern).is_some_and(is_version)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_without_a_version_matches_all_its_versions() {
        for (pattern, image, expected) in [
            ("", "web", true),
            ("web", "web:2", true),
            ("web", "web@sha256:00", true),
            ("web:2", "web:2", true),
            ("web:2", "web:20", false),
            ("web", "website", false),
            ("web", "web:5000/db", false),
        ] {
            assert_eq!(matches_image(pattern, image), expected, "{pattern} {image}");
        }
    }
}
