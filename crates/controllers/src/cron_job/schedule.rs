//! The times that a schedule names.

use coracle_api::Time;
use croner::Cron;
use croner::parser::{CronParser, Seconds};
use jiff::tz::TimeZone;

pub(super) struct Schedule {
    rule: Rule,
    zone: TimeZone,
}

enum Rule {
    Calendar(Box<Cron>),
    /// `@every`: this many seconds after the last time.
    Interval(i64),
}

/// Rewrites what Kubernetes accepts and the parser reads otherwise, or not at all.
fn plain(schedule: &str) -> String {
    let term = |term: &str, last: u64| {
        let (span, step) = term.split_once('/').map_or((term, None), |(span, step)| (span, step.parse::<u64>().ok()));
        let span = if span.starts_with(['*', '?']) { "*" } else { span };
        match step {
            None | Some(1) if span == "*" => span.to_owned(),
            None => term.to_owned(),
            Some(step) if span == "*" || span.contains('-') => format!("{span}/{}", step.min(last + 1)),
            Some(step) => format!("{span}-{last}/{}", step.min(last + 1)),
        }
    };
    let field = |(field, last): (&str, u64)| {
        field.split(',').filter(|each| !each.is_empty()).map(|each| term(each, last)).collect::<Vec<_>>().join(",")
    };
    let schedule = schedule.replace("@midnight", "@daily");
    schedule.split_whitespace().zip([59, 23, 31, 12, 6].into_iter().cycle()).map(field).collect::<Vec<_>>().join(" ")
}

impl Schedule {
    /// An error is an event's reason and message.
    pub(super) fn parse(text: &str, zone: Option<&str>) -> Result<Self, (&'static str, String)> {
        let zone =
            zone.map_or(Ok(TimeZone::UTC), TimeZone::get).map_err(|error| ("UnknownTimeZone", error.to_string()))?;
        let rule = match text.strip_prefix("@every ") {
            Some(length) => coracle_program::duration(length)
                .map(|length| Rule::Interval(length.as_secs().max(1).try_into().unwrap_or(i64::MAX))),
            None => {
                let parser = CronParser::builder().seconds(Seconds::Disallowed).sloppy_ranges(true).build();

                parser.parse(&plain(text)).map(|cron| Rule::Calendar(Box::new(cron))).map_err(|error| error.to_string())
            }
        };
        Ok(Self {
            rule: rule.map_err(|why| ("UnparseableSchedule", format!("Cannot read the schedule {text:?}: {why}")))?,
            zone,
        })
    }

    /// The first time that is later than `after`.
    pub(super) fn next(&self, after: Time) -> Option<Time> {
        let after = after.whole_seconds();
        match &self.rule {
            Rule::Calendar(cron) => cron
                .find_next_occurrence(&after.0.to_zoned_datetime(self.zone.clone()), false)
                .ok()
                .map(|time| Time(time.timestamp())),
            Rule::Interval(seconds) => Some(after.plus_seconds(*seconds)),
        }
    }

    /// The last time that is later than `after` and not later than `now`.
    pub(super) fn latest(&self, after: Time, now: Time) -> Option<Time> {
        let mut latest = self.next(after).filter(|first| *first <= now)?;
        if let Rule::Interval(seconds) = self.rule {
            return Some(latest.plus_seconds((now.unix_seconds() - latest.unix_seconds()) / seconds * seconds));
        }
        // Halving keeps this quick after years of missed times, and in step with `next` around a change of clocks.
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

    /// RFC 3339, in the schedule's zone.
    pub(super) fn local(&self, time: Time) -> String {
        let offset = self.zone.to_offset(time.0);
        if offset.is_zero() { time.to_string() } else { time.0.display_with_offset(offset).to_string() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
            ("0 9 * * mon", Some("America/New_York"), Some("2026-07-13T09:00:00-04:00")),
            ("0 0 14 * 1", Some("Etc/UTC"), Some("2026-07-14T00:00:00Z")),
            ("0 0 30 2 *", None, None),
        ] {
            let schedule = Schedule::parse(text, zone).unwrap();
            let latest = schedule.latest(after, now);
            assert_eq!(latest.map(|time| schedule.local(time)).as_deref(), due, "{text}");
            assert!(latest.is_none_or(|time| schedule.next(time) > Some(now) && schedule.latest(time, now).is_none()));
        }
    }

    #[test]
    fn what_cannot_be_read_says_why() {
        let reason = |text, zone| Schedule::parse(text, zone).err().map(|(reason, _)| reason);
        assert_eq!(reason("* * *", None), Some("UnparseableSchedule"));
        assert_eq!(reason("@daily", Some("Mars/Olympus")), Some("UnknownTimeZone"));
    }
}
