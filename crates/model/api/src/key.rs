//! Identifiers for resources, objects and revisions.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::ParseIntError;
use std::str::FromStr;

use compact_str::CompactString;

/// One version of a resource, such as `apps/v1` `deployments`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ResourceId {
    /// The API group, which is empty for the core group.
    pub group: CompactString,
    pub version: CompactString,
    pub plural: CompactString,
}

impl ResourceId {
    /// Builds an identifier from constants, without allocating.
    pub const fn of(group: &'static str, version: &'static str, plural: &'static str) -> Self {
        Self {
            group: CompactString::const_new(group),
            version: CompactString::const_new(version),
            plural: CompactString::const_new(plural),
        }
    }

    /// Builds an identifier from strings that are known only at run time.
    pub fn new(group: impl AsRef<str>, version: impl AsRef<str>, plural: impl AsRef<str>) -> Self {
        Self {
            group: CompactString::new(group),
            version: CompactString::new(version),
            plural: CompactString::new(plural),
        }
    }

    /// Returns the `apiVersion`, such as `v1` or `apps/v1`.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.to_string() } else { format!("{}/{}", self.group, self.version) }
    }

    /// Splits an `apiVersion` into group and version.
    pub fn split_api_version(api_version: &str) -> (&str, &str) {
        api_version.split_once('/').unwrap_or(("", api_version))
    }
}

/// Displays the group and resource without the version, such as `pods` or `deployments.apps`.
impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.group.is_empty() { f.write_str(&self.plural) } else { write!(f, "{}.{}", self.plural, self.group) }
    }
}

/// The namespace and name of an object. The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, Default, Eq)]
pub struct ObjectKey {
    pub namespace: String,
    pub name: String,
}

impl ObjectKey {
    /// Builds the key of a namespaced object.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Builds the key of a cluster-scoped object.
    pub fn cluster(name: impl Into<String>) -> Self {
        Self::new("", name)
    }

    /// Returns what keys are compared by. An empty namespace becomes `None`, because an empty `String` points at
    /// unmapped memory, and glibc's `memcmp` for AVX-512 takes over 100 ns to read none of it.
    fn parts(&self) -> (Option<&str>, &str) {
        (Some(self.namespace.as_str()).filter(|namespace| !namespace.is_empty()), &self.name)
    }
}

impl PartialEq for ObjectKey {
    fn eq(&self, other: &Self) -> bool {
        self.parts() == other.parts()
    }
}

impl Ord for ObjectKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts().cmp(&other.parts())
    }
}

impl PartialOrd for ObjectKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for ObjectKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.namespace.hash(state);
        self.name.hash(state);
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { f.write_str(&self.name) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// A position in the cluster's history of writes. Objects show it as their `resourceVersion`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Revision(pub u64);

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Revision {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl serde::Serialize for Revision {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Revision {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_ordered_by_namespace_and_then_by_name() {
        let pairs = [("", ""), ("", "a"), ("", "b"), ("a", ""), ("a", "b"), ("a-b", "a"), ("b", "a")];
        for left in pairs {
            for right in pairs {
                let [one, other] = [left, right].map(|(namespace, name)| ObjectKey::new(namespace, name));
                assert_eq!((one.cmp(&other), one == other), (left.cmp(&right), left == right), "{one} and {other}");
            }
        }
    }
}
