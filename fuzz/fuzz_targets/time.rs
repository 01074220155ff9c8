//! Fuzzes times and durations. A time must be the same instant after it is printed and parsed again, and its stored
//! forms must be stable. A duration with a minus sign must be the negative of the one without.
#![no_main]

use coracle_api::{DateTime, Time, parse_go_duration};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(time) = DateTime::parse(text).or_else(|| DateTime::parse_date(text)) {
        // Go reads the offset `+24:60`, prints it as `+25:00`, and does not read that.
        if !text.ends_with("24:60") {
            assert_eq!(DateTime::parse(&time.to_string()).map(DateTime::unix_nanos), Some(time.unix_nanos()));
        }
        if let Some(stored) = time.to_time_field() {
            assert!(stored.parse::<Time>().is_ok(), "the components cannot read {stored}");
            assert_eq!(DateTime::parse(&stored).and_then(DateTime::to_time_field), Some(stored));
        }
        if let Some(stored) = time.to_micro_time_field() {
            let again = DateTime::parse_micros(&stored).expect("the stored form parses");
            assert!(again.is_zero() || again.to_micro_time_field() == Some(stored));
        }
    }
    if let Some(nanos) = parse_go_duration(text).filter(|_| !text.starts_with(['+', '-'])) {
        assert_eq!(parse_go_duration(&format!("-{text}")), Some(-nanos));
    }
});
