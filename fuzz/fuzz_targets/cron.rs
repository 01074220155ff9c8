//! Fuzzes cron schedules. The next run must be in the future, and the search for the latest run must find it. The first
//! four bytes are the seconds since 1970, so that the runs cross changes to and from daylight saving time.
#![no_main]

use coracle_api::Time;
use coracle_api::cron::{Schedule, TimeZone};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((seconds, text)) = input.split_first_chunk() else { return };
    let Ok(schedule) = Schedule::parse(&String::from_utf8_lossy(text), TimeZone::UTC) else { return };
    let after = Time::default().plus_seconds(u32::from_be_bytes(*seconds).into());
    let Some(next) = schedule.next(after) else { return };
    assert!(next > after, "{next} follows {after}");
    assert_eq!(schedule.latest(after, next), Some(next));
    assert_eq!(schedule.latest(after, next.plus_seconds(-1)), None);
    schedule.local(next);
});
