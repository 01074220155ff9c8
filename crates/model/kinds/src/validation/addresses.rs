//! The rules that the gate StrictIPCIDRValidation adds to the older fields that hold an IP address or a CIDR.

use std::collections::HashSet;
use std::net::IpAddr;

use coracle_api::Gate;

use super::Cursor;
use super::syntax::{is_ambiguous_cidr, parse_cidr, parse_ip};

/// Rejects the values that different programs read differently. The field's own rule rejects those that do not parse.
pub(crate) struct StrictAddresses<'a> {
    /// The values that the field already has in the stored object, which stay valid. `None` if the gate is off.
    stored: Option<HashSet<&'a str>>,
}

impl<'a> StrictAddresses<'a> {
    /// Makes the rules for a field in which the stored values get no exception.
    pub(crate) fn new(place: Cursor) -> Self {
        Self::except(place, std::iter::empty())
    }

    /// Makes the rules for a field that may keep its `stored` values.
    pub(crate) fn except(place: Cursor, stored: impl Iterator<Item = &'a str>) -> Self {
        Self { stored: place.profile().has(Gate::StrictIPCIDRValidation).then(|| stored.collect()) }
    }

    fn applies_to(&self, text: &str) -> bool {
        self.stored.as_ref().is_some_and(|stored| !stored.contains(text))
    }

    pub(crate) fn check_ip(&self, address: Cursor) {
        if !self.applies_to(address.text()) || parse_ip(address.text()).is_none() {
            return;
        }
        match address.text().parse::<IpAddr>() {
            Ok(parsed) => {
                address.invalid_if(parsed.to_canonical() != parsed, "must not be an IPv4-mapped IPv6 address")
            }
            Err(_) => address.invalid("must not have leading 0s"),
        }
    }

    /// Checks a CIDR that is the value at `place`, or a part of that value.
    pub(crate) fn check_cidr(&self, text: &str, place: Cursor) {
        let Some(range) = self.applies_to(text).then(|| parse_cidr(text)).flatten() else { return };
        if is_ambiguous_cidr(text) {
            place.invalid("must not have leading 0s or an IPv4-mapped IPv6 address");
        } else {
            place.invalid_if(range.trunc() != range, "must not have bits set beyond the prefix length");
        }
    }
}
