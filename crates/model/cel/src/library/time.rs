//! The parts of timestamps and durations.

use coracle_api::{DateTime, Time};
use jiff::civil;
use jiff::tz::TimeZone;

use super::Price::Unit;
use super::{Arguments, Row, no_overload, or_fail};
use crate::budget::Outcome;
use crate::value::Value;

const CALENDAR: &str = "timestamp -> int | timestamp string -> int";
const CLOCK: &str = "timestamp -> int | timestamp string -> int | duration -> int";

pub(super) const ROWS: &[Row] = &[
    (".getFullYear", CALENDAR, Unit, |call| Ok(local(call)?.0.into())),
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
fn part<'a>(call: &mut Arguments, unit: i64, of_time: fn(civil::DateTime) -> i16) -> Outcome<Value<'a>> {
    match call.at(0) {
        Value::Duration(nanos) => Ok(Value::Int(nanos / unit)),
        _ => Ok(Value::Int(of_time(local(call)?.1).into())),
    }
}

fn local(call: &mut Arguments) -> Outcome<(i64, civil::DateTime)> {
    let Value::Timestamp(instant) = call.at(0) else { return no_overload() };
    Ok(instant.civil(or_fail(offset_seconds(call.text(1), *instant), "unknown time zone")?))
}

/// The offset of `Europe/Paris` or `+01:00` at that instant. `Local` is taken to be UTC.
fn offset_seconds(zone: &str, instant: DateTime) -> Option<i64> {
    if let Some((hours, minutes)) = zone.split_once(':') {
        let sign = if hours.starts_with('-') { -1 } else { 1 };
        return Some(
            i64::from(hours.parse::<i32>().ok()?) * 3600 + sign * i64::from(minutes.parse::<i32>().ok()?) * 60,
        );
    } else if matches!(zone, "" | "Local") {
        return Some(0);
    }
    // `jiff` ignores the case of a name, and Go does not.
    let zone = TimeZone::get(zone).ok().filter(|found| found.iana_name() == Some(zone))?;
    Some(zone.to_offset(Time::from(instant).0).seconds().into())
}
