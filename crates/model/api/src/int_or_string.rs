//! The `IntOrString` type of Kubernetes.

use serde::{Deserialize, Serialize};

/// A field that holds either a number or a string, such as a percentage or a port name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i32),
    String(String),
}

impl Default for IntOrString {
    fn default() -> Self {
        Self::Int(0)
    }
}

impl IntOrString {
    /// Returns the number in a percentage such as `25%`.
    pub fn percent(&self) -> Option<i32> {
        match self {
            Self::Int(_) => None,
            Self::String(text) => text.strip_suffix('%')?.parse().ok(),
        }
    }

    /// Returns the number itself, or the percentage of `total` rounded up. Any other string counts as zero.
    pub fn scaled_rounding_up(&self, total: i32) -> i32 {
        self.scaled(total, 99)
    }

    /// Returns the number itself, or the percentage of `total` rounded down. Any other string counts as zero.
    pub fn scaled_rounding_down(&self, total: i32) -> i32 {
        self.scaled(total, 0)
    }

    fn scaled(&self, total: i32, rounding: i64) -> i32 {
        if let Self::Int(count) = self {
            return *count;
        }
        let hundredths = i64::from(self.percent().unwrap_or(0)) * i64::from(total);
        ((hundredths + rounding) / 100).try_into().unwrap_or(i32::MAX)
    }
}
