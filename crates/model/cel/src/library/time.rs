//! The accessors of timestamps and durations.

use coracle_api::{DateTime, Time};
use jiff::civil;
use jiff::tz::TimeZone;

use super::CostModel::Unit;
use super::{Arguments, FunctionDecl, no_overload, or_fail};
use crate::budget::EvalResult;
use crate::value::Value;

const CALENDAR: &str = "timestamp -> int | timestamp string -> int";
const CLOCK: &str = "timestamp -> int | timestamp string -> int | duration -> int";

pub(super) const FUNCTIONS: &[FunctionDecl] = &[
    (".getFullYear", CALENDAR, Unit, |call| Ok(local(call)?.0.into())),
    (".getMonth", CALENDAR, Unit, |call| component(call, 1, |time| i16::from(time.month()) - 1)),
    (".getDayOfYear", CALENDAR, Unit, |call| component(call, 1, |time| time.day_of_year() - 1)),
    (".getDayOfMonth", CALENDAR, Unit, |call| component(call, 1, |time| i16::from(time.day()) - 1)),
    (".getDate", CALENDAR, Unit, |call| component(call, 1, |time| time.day().into())),
    (".getDayOfWeek", CALENDAR, Unit, |call| component(call, 1, |time| time.weekday().to_sunday_zero_offset().into())),
    (".getHours", CLOCK, Unit, |call| component(call, 3_600_000_000_000, |time| time.hour().into())),
    (".getMinutes", CLOCK, Unit, |call| component(call, 60_000_000_000, |time| time.minute().into())),
    (".getSeconds", CLOCK, Unit, |call| component(call, 1_000_000_000, |time| time.second().into())),
    (".getMilliseconds", CLOCK, Unit, |call| component(call, 1_000_000, |time| time.millisecond())),
];

/// Returns a duration in units of `unit` nanoseconds, or the component of a timestamp that `of_time` selects.
fn component<'a>(call: &mut Arguments, unit: i64, of_time: fn(civil::DateTime) -> i16) -> EvalResult<Value<'a>> {
    match call.at(0) {
        Value::Duration(nanos) => Ok(Value::Int(nanos / unit)),
        _ => Ok(Value::Int(of_time(local(call)?.1).into())),
    }
}

fn local(call: &mut Arguments) -> EvalResult<(i64, civil::DateTime)> {
    let Value::Timestamp(instant) = call.at(0) else { return no_overload() };
    Ok(instant.civil(or_fail(offset_seconds(call.text(1), *instant), "unknown time zone")?))
}

/// Returns the UTC offset of a zone such as `Europe/Paris` or `+01:00` at that instant. `Local` means UTC.
fn offset_seconds(zone: &str, instant: DateTime) -> Option<i64> {
    if let Some((hours, minutes)) = zone.split_once(':') {
        let sign = if hours.starts_with('-') { -1 } else { 1 };
        return Some(
            i64::from(hours.parse::<i32>().ok()?) * 3600 + sign * i64::from(minutes.parse::<i32>().ok()?) * 60,
        );
    } else if matches!(zone, "" | "Local") {
        return Some(0);
    }
    // `jiff` ignores the case of a zone's name, but Go does not.
    let zone = TimeZone::get(zone).ok().filter(|found| found.iana_name() == Some(zone))?;
    Some(zone.to_offset(Time::from(instant).0).seconds().into())
}
