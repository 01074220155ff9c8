//! Fuzzes URLs and the string formats of a schema. A text that has a narrow format must also have the wider one.
#![no_main]

use coracle_cel::formats::check_for_defaults;
use coracle_cel::url::Url;

const FORMATS: &str = "bsonobjectid uri email hostname ipv4 ipv6 cidr mac uuid uuid3 uuid4 uuid5 isbn isbn10 isbn13 \
    creditcard ssn hexcolor rgbcolor byte date date-time duration k8s-short-name k8s-long-name";
const NARROW_AND_WIDE: [(&str, &str); 6] = [
    ("uuid3", "uuid"),
    ("uuid4", "uuid"),
    ("uuid5", "uuid"),
    ("isbn10", "isbn"),
    ("isbn13", "isbn"),
    ("k8s-short-name", "k8s-long-name"),
];

libfuzzer_sys::fuzz_target!(|text: &str| {
    let has = |format: &&str| check_for_defaults(format).expect("the format is known")(text);
    let found = Vec::from_iter(FORMATS.split(' ').filter(has));
    for (narrow, wide) in NARROW_AND_WIDE {
        assert!(!found.contains(&narrow) || found.contains(&wide), "{found:?}");
    }
    if let Some(url) = Url::parse(text) {
        assert!(text.contains(&url.path) && text.contains(&url.query) && text.ends_with(&url.fragment), "{url:?}");
    }
});
