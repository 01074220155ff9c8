//! Fuzzes quantities. The canonical form must keep the value and be stable, the stored form must be stable, and
//! arithmetic must agree with ordering.
#![no_main]

use coracle_api::Quantity;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(stored) = Quantity::stored_form(text) {
        assert_eq!(Quantity::stored_form(&stored).as_deref(), Ok(&*stored));
    }
    let quantities = Vec::from_iter(text.split(',').take(2).filter_map(|text| text.parse::<Quantity>().ok()));
    for quantity in &quantities {
        let canonical = quantity.to_string();
        let again: Quantity = canonical.parse().expect("the canonical form parses");
        assert_eq!((again, again.to_string()), (*quantity, canonical));
        assert_eq!(quantity.millis().signum(), quantity.units().signum());
    }
    if let [one, other] = quantities[..] {
        assert_eq!(one + other, other + one);
        assert_eq!((one - other).is_negative(), one < other);
        assert!(one > other || one.millis() <= other.millis());
        assert!((one + other).to_string().parse::<Quantity>().is_ok());
    }
});
