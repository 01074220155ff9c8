//! Instants, written as the API writes them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;

use crate::DateTime;

/// An instant. It displays and serializes in whole seconds; [`Time::micros`] gives the finer form.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub Timestamp);

impl Time {
    /// The form of a MicroTime field, such as a lease's `renewTime`.
    pub fn micros(self) -> String {
        format!("{:.6}", self.0)
    }

    /// The time from `earlier` to this instant; zero if `earlier` is in fact later.
    pub fn since(self, earlier: Time) -> Duration {
        self.0.duration_since(earlier.0).try_into().unwrap_or_default()
    }

    /// The instant as it reads once stored.
    pub fn whole_seconds(self) -> Time {
        Time::default().plus_seconds(self.unix_seconds())
    }

    pub fn unix_seconds(self) -> i64 {
        self.0.as_second()
    }

    /// Moves by a count of seconds from an API field, stopping at the ends of the calendar.
    pub fn plus_seconds(self, seconds: i64) -> Time {
        let length = Duration::from_secs(seconds.unsigned_abs());
        if seconds < 0 { self - length } else { self + length }
    }
}

impl Add<Duration> for Time {
    type Output = Time;

    fn add(self, length: Duration) -> Time {
        Time(self.0.checked_add(length).unwrap_or(Timestamp::MAX))
    }
}

impl Sub<Duration> for Time {
    type Output = Time;

    fn sub(self, length: Duration) -> Time {
        Time(self.0.checked_sub(length).unwrap_or(Timestamp::MIN))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.0)
    }
}

impl FromStr for Time {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        DateTime::parse(text).map_or_else(|| text.parse().map(Self), |time| Ok(time.into()))
    }
}

impl serde::Serialize for Time {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Time {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_written_in_utc_and_truncated() {
        let time: Time = "2026-01-02T04:04:05.9876549+01:00".parse().unwrap();
        assert_eq!(time.to_string(), "2026-01-02T03:04:05Z");
        assert_eq!(time.micros(), "2026-01-02T03:04:05.987654Z");
    }

    #[test]
    fn absurd_offsets_stop_at_the_ends_of_the_calendar() {
        assert_eq!(Time::default().plus_seconds(i64::MAX).0, Timestamp::MAX);
        assert_eq!(Time::default().plus_seconds(i64::MIN).0, Timestamp::MIN);
    }
}
