//! The parts of timestamps and durations.

use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};

use super::Price::Unit;
use super::{Arguments, Row, no_overload, or_fail};
use crate::budget::Outcome;
use crate::value::Value;

const CALENDAR: &str = "timestamp -> int | timestamp string -> int";
const CLOCK: &str = "timestamp -> int | timestamp string -> int | duration -> int";

pub(super) const ROWS: &[Row] = &[
    (".getFullYear", CALENDAR, Unit, |call| part(call, 1, |time| time.year())),
    (".getMonth", CALENDAR, Unit, |call| part(call, 1, |time| i16::from(time.month()) - 1)),
    (".getDayOfYear", CALENDAR, Unit, |call| part(call, 1, |time| time.day_of_year() - 1)),
    (".getDayOfMonth", CALENDAR, Unit, |call| part(call, 1, |time| i16::from(time.day()) - 1)),
    (".getDate", CALENDAR, Unit, |call| part(call, 1, |time| time.day().into())),
    (".getDayOfWeek", CALENDAR, Unit, |call| part(call, 1, |time| time.weekday().to_sunday_zero_offset().into())),
    (".getHours", CLOCK, Unit, |call| part(call, 3_600_000_000_000, |time| time.hour().into())),
    (".getMinutes", CLOCK, Unit, |call| part(call, 60_000_000_000, |time| time.minute().into())),
    (".getSeconds", CLOCK, Unit, |call| part(call, 1_000_000_000, |time| time.second().into())),
    (".getMilliseconds", CLOCK, Unit, |call| part(call, 1_000_000, |time| time.millisecond())),
];

/// A duration in units of so many nanoseconds, or a part of a timestamp.
fn part<'a>(call: &Arguments, unit: i64, of_time: fn(DateTime) -> i16) -> Outcome<Value<'a>> {
    match call.at(0) {
        Value::Duration(nanos) => Ok(Value::Int(nanos / unit)),
        Value::Timestamp(instant) => {
            Ok(Value::Int(of_time(or_fail(zone(call.text(1)), "unknown time zone")?.to_datetime(*instant)).into()))
        }
        _ => no_overload(),
    }
}

/// `Europe/Paris` or `+01:00`.
fn zone(name: &str) -> Option<TimeZone> {
    let Some((hours, minutes)) = name.split_once(':') else {
        return if name.is_empty() { Some(TimeZone::UTC) } else { TimeZone::get(name).ok() };
    };
    let sign = if hours.starts_with('-') { -1 } else { 1 };
    let minutes = i32::from(hours.parse::<i8>().ok()?) * 60 + sign * i32::from(minutes.parse::<u8>().ok()?);
    Offset::from_seconds(minutes * 60).ok().map(TimeZone::fixed)
}
