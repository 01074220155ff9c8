//! What the command-line flags of several crates share: the value parsers [`duration`] and [`period`], and [`defaults`].
//!
//! This crate defines no flag of its own.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

use std::time::Duration;

use jiff::SignedDuration;

/// Parses a duration as Kubernetes' flags write it: `0`, `500ms`, `40s`, `1m30s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = if text == "0" { Some(SignedDuration::ZERO) } else { text.parse().ok() };
    parsed
        .and_then(|length| length.try_into().ok())
        .ok_or_else(|| "expected a duration such as 500ms, 40s or 1m30s".to_owned())
}

/// Parses a [`duration`] between repetitions. Zero is rejected, because it would make a busy loop.
pub fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|length| !length.is_zero()).ok_or_else(|| "must be longer than zero".to_owned())
}

/// Returns the values that an empty command line gives the flags, so that `Default` need not repeat them.
///
/// # Panics
///
/// Panics if `T` has a required flag, or a default value that does not parse.
pub fn defaults<T: clap::Args>() -> T {
    let matches = T::augment_args(clap::Command::new("")).try_get_matches_from([""]);
    matches.and_then(|matches| T::from_arg_matches(&matches)).expect("no flag is required, and each default parses")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_kubernetes_writes_them() {
        for (text, millis) in
            [("0", Some(0)), ("1m30s", Some(90_000)), ("1.5s", Some(1500)), ("5", None), ("-1s", None)]
        {
            assert_eq!(duration(text).ok(), millis.map(Duration::from_millis), "{text}");
        }
        assert!(period("0s").is_err());
    }
}
