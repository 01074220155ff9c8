//! Finds a free address in a range, without trying again each one that is known to be taken.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use coracle_objects::network::{address_at, last_host_offset};
use ipnet::IpNet;

/// The addresses of one range. It knows only where to look, and the caller says which addresses are free.
pub(super) struct AddressPool {
    range: IpNet,
    /// The offsets of the addresses that have never been found taken.
    untried: RangeInclusive<u128>,
    /// The addresses that were found taken, and have not been released since.
    taken: BTreeSet<IpAddr>,
    released: BTreeSet<IpAddr>,
}

impl AddressPool {
    pub(super) fn new(range: IpNet) -> Self {
        // A range of one or two addresses has none to spare for the network itself.
        let untried = if range.max_prefix_len() - range.prefix_len() < 2 { 0..=1 } else { 1..=last_host_offset(range) };
        Self { range, untried, taken: BTreeSet::new(), released: BTreeSet::new() }
    }

    /// Notes that an address may have become free.
    pub(super) fn release(&mut self, ip: IpAddr) {
        self.released.extend(self.taken.take(&ip));
    }

    /// Returns the address that a Service asks for if that is free and in the range, and otherwise the lowest free one.
    pub(super) fn choose(&mut self, asked: &str, is_free: impl Fn(&IpAddr) -> bool) -> Option<IpAddr> {
        if let Some(asked) = asked.parse().ok().filter(|asked: &IpAddr| self.range.contains(asked) && is_free(asked)) {
            return Some(asked);
        }
        loop {
            let ip = self.released.pop_first().or_else(|| address_at(self.range, self.untried.next()?))?;
            if is_free(&ip) {
                // The address stays a candidate, because the write that takes it may fail.
                self.released.insert(ip);
                return Some(ip);
            }
            self.taken.insert(ip);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn address(last: u8) -> IpAddr {
        IpAddr::from([203, 0, 113, last])
    }

    fn pool() -> AddressPool {
        AddressPool::new("203.0.113.0/24".parse().unwrap())
    }

    #[test]
    fn the_address_asked_for_is_given_only_if_it_is_free_and_in_the_range() {
        for (asked, taken, expected) in [
            ("", 0, Some(1)),
            ("", 2, Some(3)),
            ("203.0.113.9", 2, Some(9)),
            ("203.0.113.2", 2, Some(3)),
            ("192.0.2.9", 0, Some(1)),
            ("", 254, None),
        ] {
            assert_eq!(pool().choose(asked, |ip| *ip > address(taken)), expected.map(address), "{asked}");
        }
    }

    #[test]
    fn a_taken_address_is_tried_again_only_once_it_is_released() {
        let mut pool = pool();
        let tries = Cell::new(0);
        for taken in 0..200 {
            let is_free = |ip: &IpAddr| {
                tries.set(tries.get() + 1);
                *ip > address(taken)
            };
            assert_eq!(pool.choose("", is_free), Some(address(taken + 1)));
        }
        assert!(tries.get() <= 400);
        [9, 0, 7].into_iter().for_each(|last| pool.release(address(last)));
        assert_eq!(pool.choose("", |_| true), Some(address(7)));
    }
}
