//! Parses the five fields of a cron schedule, and searches for the next time that matches them.

use std::ops::RangeInclusive;
use std::str::FromStr;

use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, ToSpan};

const MONTHS: &[&str] = &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// The search gives up after this many calendar years, as `robfig/cron` does.
const MAX_YEARS: i16 = 5;

pub(super) struct Calendar {
    minutes: Field,
    hours: Field,
    days: Field,
    months: Field,
    weekdays: Field,
}

#[derive(Default)]
struct Field {
    /// Bit `n` is set if the number `n` matches.
    numbers: u64,
    /// Whether the field contains a `*` or a `?` without a step.
    is_wildcard: bool,
}

impl Field {
    /// Parses one field. `names` are alternative spellings of the first numbers in `range`, such as `jan` for 1.
    fn parse(text: &str, what: &str, range: RangeInclusive<i64>, names: &[&str]) -> Result<Self, String> {
        let mut field = Self::default();
        for term in text.split(',').filter(|term| !term.is_empty()) {
            field.add(term, &range, names).ok_or_else(|| {
                format!("{term:?} is not a {what}, or a range of them, from {} to {}", range.start(), range.end())
            })?;
        }
        Ok(field)
    }

    fn add(&mut self, term: &str, range: &RangeInclusive<i64>, names: &[&str]) -> Option<()> {
        let number = |text: &str| {
            let named = names.iter().zip(range.clone()).find(|(name, _)| name.eq_ignore_ascii_case(text));
            named.map(|(_, number)| number).or(text.parse().ok()).filter(|number| range.contains(number))
        };
        let (span, step) = term.split_once('/').map_or((term, None), |(span, step)| (span, Some(step)));
        let (low, high) = span.split_once('-').map_or((span, None), |(low, high)| (low, Some(high)));
        let is_wildcard = matches!(low, "*" | "?");
        let span = match high {
            _ if is_wildcard => range.clone(),
            Some(high) => number(low)?..=number(high).filter(|_| !high.starts_with('-'))?,
            None if step.is_some() => number(low)?..=*range.end(),
            None => number(low)?..=number(low)?,
        };
        let step = usize::try_from(step.unwrap_or("1").parse::<i64>().ok()?).ok()?;
        (step > 0 && !span.is_empty()).then(|| {
            span.step_by(step).for_each(|number| self.numbers |= 1 << number);
            self.is_wildcard |= is_wildcard && step == 1;
        })
    }

    fn has(&self, number: i8) -> bool {
        self.numbers & (1 << number) != 0
    }
}

impl FromStr for Calendar {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let [minutes, hours, days, months, weekdays] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("expected exactly 5 fields".to_owned());
        };
        Ok(Self {
            minutes: Field::parse(minutes, "minute", 0..=59, &[])?,
            hours: Field::parse(hours, "hour", 0..=23, &[])?,
            days: Field::parse(days, "day", 1..=31, &[])?,
            months: Field::parse(months, "month", 1..=12, MONTHS)?,
            weekdays: Field::parse(weekdays, "weekday", 0..=6, WEEKDAYS)?,
        })
    }
}

#[derive(Clone, Copy)]
enum Unit {
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

impl Unit {
    /// Returns the start of the month, day, hour or minute that contains `time`.
    fn start(self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let local = zone.to_datetime(time);
        match self {
            Self::Month => instant(local.first_of_month().start_of_day(), zone),
            Self::Day => instant(local.start_of_day(), zone),
            Self::Hour => instant(local.date().at(local.hour(), 0, 0, 0), zone),
            Self::Minute => time.checked_sub(SignedDuration::from_secs(local.second().into())).ok(),
            Self::Second => Some(time),
        }
    }

    /// Moves `time` forward by one unit. Months and days follow the calendar. Hours and minutes follow elapsed time, so
    /// they skip the hour that a daylight saving change removes and visit a repeated hour twice.
    fn advance(self, time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let local = zone.to_datetime(time);
        let later = |time: Timestamp, seconds: i64| time.checked_add(SignedDuration::from_secs(seconds)).ok();
        match self {
            Self::Month => {
                let month = local.first_of_month().checked_add(1.month()).ok()?;
                instant(month.checked_add((local.day() - 1).days()).ok()?, zone)
            }
            Self::Day => {
                let next = instant(local.tomorrow().ok()?, zone)?;
                // In zones where daylight saving changes at midnight, `next` is an hour off, so correct it.
                let hour = i64::from(zone.to_datetime(next).hour());
                later(next, 3600 * if hour > 12 { 24 - hour } else { -hour })
            }
            Self::Hour => later(time, 3600),
            Self::Minute => later(time, 60),
            Self::Second => later(time, 60 - i64::from(local.second())),
        }
    }

    /// Returns whether the step that reached `local` carried into the next larger unit.
    fn has_carried(self, local: DateTime) -> bool {
        match self {
            Self::Month => local.month() == 1,
            Self::Day => local.day() == 1,
            Self::Hour => local.hour() == 0,
            Self::Minute => local.minute() == 0,
            Self::Second => true,
        }
    }
}

/// Resolves a local time to an instant as Go's `time.Date` does. That matters for times that are skipped or repeated.
fn instant(local: DateTime, zone: &TimeZone) -> Option<Timestamp> {
    let guess = zone.to_offset(Offset::UTC.to_timestamp(local).ok()?).to_timestamp(local).ok()?;
    zone.to_offset(guess).to_timestamp(local).ok()
}

impl Calendar {
    /// As in cron, a date matches either field if both the day of the month and the weekday are restricted.
    fn has_date(&self, date: Date) -> bool {
        let day = self.days.has(date.day());
        let weekday = self.weekdays.has(date.weekday().to_sunday_zero_offset());
        if self.days.is_wildcard || self.weekdays.is_wildcard { day && weekday } else { day || weekday }
    }

    fn matches(&self, unit: Unit, local: DateTime) -> bool {
        match unit {
            Unit::Month => self.months.has(local.month()),
            Unit::Day => self.has_date(local.date()),
            Unit::Hour => self.hours.has(local.hour()),
            Unit::Minute => self.minutes.has(local.minute()),
            Unit::Second => local.second() == 0,
        }
    }

    /// Returns the first matching time at or after `time`. It advances each unit until it matches, starting with the
    /// month, and starts over whenever a step carries into a larger unit.
    pub(super) fn first_from(&self, mut time: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        // A field that has only commas matches nothing. Finding that out minute by minute would take seconds.
        if self.minutes.numbers == 0 || self.hours.numbers == 0 {
            return None;
        }
        let last_year = zone.to_datetime(time).year() + MAX_YEARS;
        let mut has_stepped = false;
        'search: while zone.to_datetime(time).year() <= last_year {
            for unit in [Unit::Month, Unit::Day, Unit::Hour, Unit::Minute, Unit::Second] {
                while !self.matches(unit, zone.to_datetime(time)) {
                    let from = if has_stepped { time } else { unit.start(time, zone)? };
                    has_stepped = true;
                    // Give up if the step makes no progress, which happens where a zone skipped a whole day, as Samoa
                    // did.
                    time = unit.advance(from, zone).filter(|next| *next > from)?;
                    if unit.has_carried(zone.to_datetime(time)) {
                        continue 'search;
                    }
                }
            }
            return Some(time);
        }
        None
    }
}
