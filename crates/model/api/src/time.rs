//! The instant type that components compute with, and its API formats.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::DateTime;

/// An instant. It displays and serializes in whole seconds, like `metav1.Time`. [`Time::micros`] gives microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time(pub Timestamp);

impl Time {
    /// Formats the instant for a `metav1.MicroTime` field, such as a Lease's `renewTime`.
    pub fn micros(self) -> String {
        format!("{:.6}", self.0)
    }

    /// Returns the time from `earlier` to this instant, or zero if `earlier` is later.
    pub fn since(self, earlier: Time) -> Duration {
        self.0.duration_since(earlier.0).try_into().unwrap_or_default()
    }

    /// Drops the fraction of a second, as storing the instant in an object does.
    pub fn whole_seconds(self) -> Time {
        Time::default().plus_seconds(self.unix_seconds())
    }

    /// Returns the whole seconds since the Unix epoch.
    pub fn unix_seconds(self) -> i64 {
        self.0.as_second()
    }

    /// Adds a number of seconds. It saturates, because the number often comes from an API field that a user chose.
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
        // Every write formats a time, and filling in the digits costs much less than jiff's general printer.
        let civil = Offset::UTC.to_datetime(self.0);
        if civil.year() < 0 {
            return write!(f, "{:.0}", self.0);
        }
        let mut text = *b"0000-00-00T00:00:00Z";
        let [century, year] = [civil.year() / 100, civil.year() % 100].map(|part| part as i8);
        let parts = [century, year, civil.month(), civil.day(), civil.hour(), civil.minute(), civil.second()];
        for (position, part) in [0, 2, 5, 8, 11, 14, 17].into_iter().zip(parts) {
            text[position] += part.unsigned_abs() / 10;
            text[position + 1] += part.unsigned_abs() % 10;
        }
        f.write_str(str::from_utf8(&text).unwrap_or_default())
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

/// A time on the last day of 9999 is clamped to the latest [`Time`].
impl From<DateTime> for Time {
    fn from(time: DateTime) -> Self {
        Self(Timestamp::new(time.unix_seconds(), time.subsec_nanos() as i32).unwrap_or(Timestamp::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_time_is_written_as_jiff_writes_it() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let nanos = random.i128(Timestamp::MIN.as_nanosecond()..Timestamp::MAX.as_nanosecond());
            let time = Timestamp::from_nanosecond(nanos).unwrap();
            assert_eq!(Time(time).to_string(), format!("{time:.0}"));
        }
    }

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
