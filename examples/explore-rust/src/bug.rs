//! The planted bugs, and how the environment variable `BUG` selects one.

use anyhow::bail;

/// A planted bug. A comment that starts with `BUG` explains each one where it is planted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Bug {
    FirstWriteAsProof,
    DroppedError,
    RepeatedWrite,
    StaleCache,
    DeleteByName,
    MissedStep,
    NeverTurnedOff,
    BadSpecSticks,
    UnwatchedChild,
    NeverRests,
    RestartChanges,
}

const NAMES: [(&str, Bug); 11] = [
    ("first-write-as-proof", Bug::FirstWriteAsProof),
    ("dropped-error", Bug::DroppedError),
    ("repeated-write", Bug::RepeatedWrite),
    ("stale-cache", Bug::StaleCache),
    ("delete-by-name", Bug::DeleteByName),
    ("missed-step", Bug::MissedStep),
    ("never-turned-off", Bug::NeverTurnedOff),
    ("bad-spec-sticks", Bug::BadSpecSticks),
    ("unwatched-child", Bug::UnwatchedChild),
    ("never-rests", Bug::NeverRests),
    ("restart-changes", Bug::RestartChanges),
];

impl Bug {
    /// Returns the bug that `BUG` names, or `None` if the variable is unset or empty.
    pub(crate) fn from_environment() -> anyhow::Result<Option<Self>> {
        let wanted = std::env::var_os("BUG").unwrap_or_default();
        match NAMES.iter().find(|(name, _)| wanted == *name) {
            Some((_, bug)) => Ok(Some(*bug)),
            None if wanted.is_empty() => Ok(None),
            None => bail!("unknown BUG {wanted:?}: choose one of {}", NAMES.map(|(name, _)| name).join(", ")),
        }
    }
}
