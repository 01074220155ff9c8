//! Parses a CronJob's schedule and computes its run times. Validation and the CronJob controller both use this parser,
//! so every schedule that is accepted can also run.
//!
//! The syntax and the times are those of `robfig/cron`, which Kubernetes uses. The Rust cron crates differ in both:
//! they accept `L`, `W`, `#` and weekday 7, and they move a run that a daylight saving change skips.

mod calendar;

pub use jiff::tz::TimeZone;

use self::calendar::Calendar;
use crate::{Time, parse_go_duration};

/// A parsed cron schedule together with its time zone.
pub struct Schedule {
    rule: Rule,
    zone: TimeZone,
}

enum Rule {
    Calendar(Calendar),
    /// An `@every` schedule, which runs this many seconds after the previous run.
    Interval(i64),
}

/// Looks up a time zone by its exact IANA name. The time zone database ignores case, but Kubernetes does not.
pub fn time_zone(name: &str) -> Result<TimeZone, String> {
    let zone = TimeZone::get(name).ok().filter(|zone| zone.iana_name() == Some(name));
    zone.ok_or_else(|| format!("unknown time zone {name:?}"))
}

impl Rule {
    fn parse(text: &str) -> Result<Self, String> {
        if let Some(length) = text.strip_prefix("@every ") {
            let nanos = parse_go_duration(length).ok_or("@every needs a duration, such as 1h30m")?;
            return Ok(Self::Interval((nanos / 1_000_000_000).max(1)));
        }
        let fields = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ if text.starts_with('@') => return Err(format!("unrecognized descriptor: {text}")),
            _ => text,
        };
        fields.parse().map(Self::Calendar)
    }
}

impl Schedule {
    /// Parses a schedule whose times are in `zone`, unless the text names its own zone with `TZ=` or `CRON_TZ=`.
    pub fn parse(text: &str, zone: TimeZone) -> Result<Self, String> {
        let Some(zoned) = text.strip_prefix("TZ=").or(text.strip_prefix("CRON_TZ=")) else {
            return Ok(Self { rule: Rule::parse(text)?, zone });
        };
        let (name, times) = zoned.split_once(' ').ok_or("the time zone must be followed by a schedule")?;
        let zone = if matches!(name, "" | "Local") { TimeZone::UTC } else { time_zone(name)? };
        Ok(Self { rule: Rule::parse(times.trim())?, zone })
    }

    /// Returns the first run time after `after`, or `None` if there is none within about five years.
    pub fn next(&self, after: Time) -> Option<Time> {
        let after = after.whole_seconds();
        match &self.rule {
            Rule::Calendar(calendar) => calendar.first_from(after.plus_seconds(1).0, &self.zone).map(Time),
            Rule::Interval(seconds) => Some(after.plus_seconds(*seconds)),
        }
    }

    /// Returns the last run time that is after `after` and not after `now`.
    pub fn latest(&self, after: Time, now: Time) -> Option<Time> {
        let mut latest = self.next(after).filter(|first| *first <= now)?;
        if let Rule::Interval(seconds) = self.rule {
            return Some(latest.plus_seconds((now.unix_seconds() - latest.unix_seconds()) / seconds * seconds));
        }
        // A binary search stays fast after years of missed runs, and agrees with `next` around daylight saving changes.
        let mut bound = now.unix_seconds();
        while latest.unix_seconds() < bound {
            let middle = latest.unix_seconds().midpoint(bound - 1);
            match self.next(Time::default().plus_seconds(middle)).filter(|time| *time <= now) {
                Some(time) => latest = time,
                None => bound = middle,
            }
        }
        Some(latest)
    }

    /// Formats `time` as RFC 3339 in the schedule's time zone.
    pub fn local(&self, time: Time) -> String {
        let offset = self.zone.to_offset(time.0);
        if offset.is_zero() { time.to_string() } else { time.0.display_with_offset(offset).to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule(text: &str, zone: &str) -> Schedule {
        Schedule::parse(text, time_zone(zone).unwrap()).unwrap()
    }

    #[test]
    fn the_latest_missed_time_is_due() {
        let [after, now]: [Time; 2] =
            ["2020-01-01T00:00:30Z", "2026-07-15T12:34:56.7Z"].map(|text| text.parse().unwrap());
        for (text, zone, due) in [
            ("* * * * *", None, Some("2026-07-15T12:34:00Z")),
            ("5/20 * ? * *", None, Some("2026-07-15T12:25:00Z")),
            ("*/90 */300 * * *", None, Some("2026-07-15T00:00:00Z")),
            ("1,,2, 12 * * *", None, Some("2026-07-15T12:02:00Z")),
            ("0 0 */1 * sun-mon", None, Some("2026-07-13T00:00:00Z")),
            ("0 0 * * 1/3", None, Some("2026-07-13T00:00:00Z")),
            ("0 0 * * 4/3", None, Some("2026-07-09T00:00:00Z")),
            ("@midnight", None, Some("2026-07-15T00:00:00Z")),
            ("@every 1h", None, Some("2026-07-15T12:00:30Z")),
            ("@every .5h", None, Some("2026-07-15T12:30:30Z")),
            ("@every 1h1h", None, Some("2026-07-15T12:00:30Z")),
            ("@every -1h", None, Some("2026-07-15T12:34:56Z")),
            ("+5 * * * *", None, Some("2026-07-15T12:05:00Z")),
            ("TZ=Asia/Tokyo @daily", None, Some("2026-07-15T00:00:00+09:00")),
            ("0 9 * * mon", Some("America/New_York"), Some("2026-07-13T09:00:00-04:00")),
            ("0 0 14 * 1", Some("Etc/UTC"), Some("2026-07-14T00:00:00Z")),
            ("0 0 30 2 *", None, None),
        ] {
            let schedule = schedule(text, zone.unwrap_or("UTC"));
            let latest = schedule.latest(after, now);
            assert_eq!(latest.map(|time| schedule.local(time)).as_deref(), due, "{text}");
            assert!(latest.is_none_or(|time| schedule.next(time) > Some(now) && schedule.latest(time, now).is_none()));
        }
    }

    #[test]
    fn a_change_of_clocks_skips_or_repeats_a_run() {
        for (text, zone, after, times) in [
            // 02:30 does not occur on 8 March, and 01:30 occurs twice on 1 November.
            ("30 2 * * *", "America/New_York", "2026-03-07T00:00:00Z", "03-07T02:30:00-05:00 03-09T02:30:00-04:00"),
            ("30 1 * * *", "America/New_York", "2026-11-01T00:00:00Z", "11-01T01:30:00-04:00 11-01T01:30:00-05:00"),
            // In this zone, 6 September has no midnight.
            ("@daily", "America/Santiago", "2026-09-05T00:00:00Z", "09-05T00:00:00-04:00 09-07T00:00:00-03:00"),
        ] {
            let schedule = schedule(text, zone);
            let first = schedule.next(after.parse().unwrap()).unwrap();
            let shown = [first, schedule.next(first).unwrap()].map(|time| schedule.local(time).replace("2026-", ""));
            assert_eq!(shown.join(" "), times);
        }
    }

    #[test]
    fn what_kubernetes_cannot_read_is_refused() {
        let refused = "* * * *|* * * * * *|60 * * * *|* * L * *|* * * * 7|*/0 * * * *|3-1 * * * *|1-2-3 * * * *|\
            */2/2 * * * *|@reboot|@daily |@every 1d|@every 9999999h|TZ=UTC|TZ=Mars/Olympus @daily|TZ=utc @daily";
        for text in refused.split('|') {
            assert!(Schedule::parse(text, TimeZone::UTC).is_err(), "{text}");
        }
    }
}
