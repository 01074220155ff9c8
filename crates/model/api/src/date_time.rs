//! Parses and formats RFC 3339 times exactly as Go does.
//!
//! `jiff` accepts more forms than Go, and its `Timestamp` cannot hold the last day of the year 9999. Objects use that
//! day to mean "never", so it has to survive a write.

use std::fmt;

use jiff::civil::{self, Date};
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};

const NANOS_PER_SECOND: i128 = 1_000_000_000;
/// The Gregorian calendar repeats after 400 years, weekdays included.
const SECONDS_PER_400_YEARS: i64 = 146_097 * 86_400;
const START_OF_YEAR_0: i64 = -62_167_219_200;
const START_OF_YEAR_1: i64 = -62_135_596_800;
const END_OF_YEAR_9999: i64 = 253_402_300_799;

/// An instant, with the offset from UTC in which it was written. It displays as Go's `RFC3339Nano`.
#[derive(Clone, Copy, Debug)]
pub struct DateTime {
    seconds: i64,
    nanos: u32,
    offset_seconds: i64,
}

impl DateTime {
    /// Builds an instant in UTC. `seconds` is clamped to the years 0 to 9999, which are the years that RFC 3339 can
    /// express.
    pub fn from_unix(seconds: i64, nanos: u32) -> Self {
        let seconds = seconds.clamp(START_OF_YEAR_0, END_OF_YEAR_9999);
        Self { seconds, nanos: nanos.min(999_999_999), offset_seconds: 0 }
    }

    /// Reads `2026-01-02T03:04:05Z`, with an optional fraction and any offset.
    pub fn parse(text: &str) -> Option<Self> {
        let (date, time) = text.split_once('T')?;
        let midnight = Self::parse_date(date)?;
        let (hour, rest) = time.split_once(':')?;
        // Go accepts a single digit for the hour, but not for the other parts.
        let hour = number(hour, hour.len().clamp(1, 2), 23)?;
        let (minute, rest) = rest.split_once(':')?;
        let (second, rest) = rest.split_at_checked(2)?;
        let (fraction, zone) = match rest.strip_prefix(['.', ',']) {
            Some(rest) => rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).filter(|digits| *digits > 0)?),
            None => ("", rest),
        };
        let digits = fraction.bytes().map(|digit| u32::from(digit - b'0')).chain(std::iter::repeat(0));
        let nanos = digits.take(9).fold(0, |nanos, digit| nanos * 10 + digit);
        let offset_seconds = offset_seconds(zone)?;
        let time_of_day = hour * 3600 + number(minute, 2, 59)? * 60 + number(second, 2, 59)?;
        Some(Self { seconds: midnight.seconds + time_of_day - offset_seconds, nanos, offset_seconds })
    }

    /// Reads a MicroTime, whose fraction has exactly six digits.
    pub fn parse_micros(text: &str) -> Option<Self> {
        let (_, fraction) = text.split_once(['.', ','])?;
        Self::parse(text).filter(|_| fraction.bytes().take_while(u8::is_ascii_digit).count() == 6)
    }

    /// Reads `2026-01-02` as the start of that day in UTC.
    pub fn parse_date(text: &str) -> Option<Self> {
        let (year, rest) = text.split_once('-')?;
        let (month, day) = rest.split_once('-')?;
        let date = Date::new(number(year, 4, 9999)? as i16, number(month, 2, 12)? as i8, number(day, 2, 31)? as i8);
        Some(Self::from_unix(date.ok()?.duration_since(civil::date(1970, 1, 1)).as_secs(), 0))
    }

    /// Returns the whole seconds since the Unix epoch.
    pub fn unix_seconds(self) -> i64 {
        self.seconds
    }

    /// Returns the fraction of the second, in nanoseconds.
    pub(crate) fn subsec_nanos(self) -> u32 {
        self.nanos
    }

    /// Returns the nanoseconds since the Unix epoch.
    pub fn unix_nanos(self) -> i128 {
        i128::from(self.seconds) * NANOS_PER_SECOND + i128::from(self.nanos)
    }

    /// Returns whether this is Go's zero time, the first instant of year 1, which Go clients send for an unset field.
    pub fn is_zero(self) -> bool {
        self.seconds == START_OF_YEAR_1 && self.nanos == 0
    }

    /// Adds `nanos`, or returns `None` if the result is outside the years 1 to 9999.
    pub fn checked_add(self, nanos: i128) -> Option<Self> {
        let sum = self.unix_nanos().checked_add(nanos)?;
        let seconds = i64::try_from(sum.div_euclid(NANOS_PER_SECOND)).ok()?;
        let nanos = sum.rem_euclid(NANOS_PER_SECOND) as u32;
        (START_OF_YEAR_1..=END_OF_YEAR_9999).contains(&seconds).then_some(Self { seconds, nanos, ..self })
    }

    /// Returns the year and the civil date and time at the given offset from UTC. Ignore the year inside the second
    /// value: it is a stand-in that has the same calendar, because `jiff` cannot represent every year.
    pub fn civil(self, offset_seconds: i64) -> (i64, civil::DateTime) {
        let local = self.seconds.saturating_add(offset_seconds);
        let within_cycle = SignedDuration::new(local.rem_euclid(SECONDS_PER_400_YEARS), self.nanos as i32);
        let civil = Offset::UTC.to_datetime(Timestamp::from_duration(within_cycle).unwrap_or_default());
        (i64::from(civil.year()) + 400 * local.div_euclid(SECONDS_PER_400_YEARS), civil)
    }

    /// Returns the stored form of a `metav1.Time` field, in UTC and whole seconds, or `None` for the zero time.
    pub fn to_time_field(self) -> Option<String> {
        let whole = Self::from_unix(self.seconds, 0);
        (!whole.is_zero()).then(|| whole.to_string())
    }

    /// Returns the stored form of a `metav1.MicroTime` field, or `None` for the zero time.
    pub fn to_micro_time_field(self) -> Option<String> {
        let mut text = Self::from_unix(self.seconds, 0).to_string();
        text.pop();
        (!self.is_zero()).then(|| format!("{text}.{:06}Z", self.nanos / 1000))
    }
}

/// Parses a number that has exactly `width` digits and is at most `max`.
fn number(text: &str, width: usize, max: i64) -> Option<i64> {
    let is_digits = text.len() == width && text.bytes().all(|digit| digit.is_ascii_digit());
    text.parse().ok().filter(|number| is_digits && *number <= max)
}

fn offset_seconds(zone: &str) -> Option<i64> {
    if zone == "Z" {
        return Some(0);
    }
    let (hours, minutes) = zone.strip_prefix(['+', '-'])?.split_once(':')?;
    let seconds = number(hours, 2, 24)? * 3600 + number(minutes, 2, 60)? * 60;
    Some(if zone.starts_with('-') { -seconds } else { seconds })
}

impl fmt::Display for DateTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (year, civil) = self.civil(self.offset_seconds);
        write!(f, "{year:04}-{:02}-{:02}T{}", civil.month(), civil.day(), civil.time())?;
        let sign = if self.offset_seconds < 0 { '-' } else { '+' };
        match self.offset_seconds.abs() / 60 {
            0 => f.write_str("Z"),
            minutes => write!(f, "{sign}{:02}:{:02}", minutes / 60, minutes % 60),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Time;

    #[test]
    fn a_time_keeps_its_offset_until_it_is_stored() {
        let time = DateTime::parse("2024-01-01T0:00:00,9990+02:00").unwrap();
        assert_eq!(time.to_string(), "2024-01-01T00:00:00.999+02:00");
        assert_eq!(time.to_time_field().unwrap(), "2023-12-31T22:00:00Z");
        assert_eq!(time.to_micro_time_field().unwrap(), "2023-12-31T22:00:00.999000Z");
    }

    #[test]
    fn every_year_of_four_digits_is_written_as_it_was_read() {
        for text in ["0000-02-29T00:00:00Z", "1969-12-31T23:59:59Z", "2400-02-29T12:00:00Z", "9999-12-31T23:59:59Z"] {
            assert_eq!(DateTime::parse(text).unwrap().to_time_field().unwrap(), text);
        }
        assert_eq!("9999-12-31T23:59:59Z".parse::<Time>().unwrap().0, Timestamp::MAX);
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for time in ["00:00Z", "23:59:60Z", "00:00:00+0200", "00:00:00", "00:00:00z", "00:00:00.Z", "00:00:00Z[UTC]"] {
            assert!(DateTime::parse(&format!("2024-01-01T{time}")).is_none(), "{time}");
        }
        assert!(DateTime::parse_micros("2024-01-01T00:00:00.000Z").is_none());
    }
}
