//! Fields that hold a count, a percentage or a port's name.

use serde::{Deserialize, Serialize};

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
    /// The number in a text such as `25%`.
    pub fn percent(&self) -> Option<i32> {
        match self {
            Self::Int(_) => None,
            Self::String(text) => text.strip_suffix('%')?.parse().ok(),
        }
    }

    /// The count itself, or the percentage of `total` rounded up. Other text counts as zero.
    pub fn scaled_rounding_up(&self, total: i32) -> i32 {
        self.scaled(total, 99)
    }

    /// The count itself, or the percentage of `total` rounded down. Other text counts as zero.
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
