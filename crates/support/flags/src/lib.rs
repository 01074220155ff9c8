//! What the command-line flags of several crates share: the value parsers [`duration`] and [`period`], and [`defaults`].
//!
//! This crate defines no flag of its own.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

use std::time::Duration;

use jiff::SignedDuration;

const SECONDS_PER_DAY: f64 = 86_400.0;

/// Parses a duration as Kubernetes' flags write it, such as `0`, `500ms` or `1m30s`. It may start with days of 24
/// hours: `7d`, `1d12h`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let is_number = |days: &str| days.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let parsed = match text.split_once('d').filter(|(days, _)| is_number(days)) {
        Some((days, rest)) => with_days(days, rest),
        None => without_days(text),
    };
    parsed.ok_or_else(|| "expected a duration such as 500ms, 40s, 1m30s or 2d".to_owned())
}

fn with_days(days: &str, rest: &str) -> Option<Duration> {
    let days = SignedDuration::try_from_secs_f64(days.parse::<f64>().ok()? * SECONDS_PER_DAY).ok()?;
    let rest = if rest.is_empty() { Duration::ZERO } else { without_days(rest)? };
    days.unsigned_abs().checked_add(rest)
}

fn without_days(text: &str) -> Option<Duration> {
    if text == "0" { Some(Duration::ZERO) } else { text.parse::<SignedDuration>().ok()?.try_into().ok() }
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

    #[test]
    fn a_duration_may_start_with_days() {
        for (text, hours) in [("1d", 24), ("1.5d", 36), ("2d3h", 51), ("0d60m", 1)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(hours * 3600)), "{text}");
        }
        for text in ["d", "-1d", "1d-1h", "1d1d", "1h1d", "1d5", "1e9d", "9999999999999999999d"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
