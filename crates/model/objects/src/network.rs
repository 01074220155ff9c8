//! Ranges of IP addresses of either family, and the views of the kinds that hold them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use coracle_api::{Labels, ResourceId};
use ipnet::{IpNet, Ipv4Net};
use serde::Deserialize;

use crate::{Condition, ConditionStatus, ObjectMeta, resource};

/// The IPAddress resource. Each object is named by its address.
pub const IP_ADDRESSES: ResourceId = ResourceId::of("networking.k8s.io", "v1", "ipaddresses");
/// The label, and its value, that mark an IPAddress which the API server keeps for a Service.
pub const MANAGED_BY_ALLOCATOR: (&str, &str) = ("ipaddress.kubernetes.io/managed-by", "ipallocator.k8s.io");

/// Returns whether an IPAddress with these labels stands for a Service's cluster IP.
pub fn is_cluster_ip(labels: &Labels) -> bool {
    let (label, value) = MANAGED_BY_ALLOCATOR;
    labels.get(label).is_some_and(|found| found == value)
}

/// Returns the family of an address, as the API writes it.
pub fn family_of(ip: IpAddr) -> &'static str {
    if ip.is_ipv4() { "IPv4" } else { "IPv6" }
}

fn to_bits(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().into(),
        IpAddr::V6(ip) => ip.to_bits(),
    }
}

/// Returns how far an address is from the start of a range, or `None` if it is outside the range.
pub fn offset_of(range: IpNet, ip: IpAddr) -> Option<u128> {
    range.contains(&ip).then(|| to_bits(ip) - to_bits(range.network()))
}

/// Returns the address at this offset from the start of a range, or `None` if the range is too small.
pub fn address_at(range: IpNet, offset: u128) -> Option<IpAddr> {
    let bits = (offset <= to_bits(range.hostmask())).then(|| to_bits(range.network()) + offset)?;
    Some(match range {
        IpNet::V4(_) => Ipv4Addr::from_bits(bits.try_into().ok()?).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(bits).into(),
    })
}

/// Returns the highest offset that a host may have. The lowest is 1. Only IPv4 has a broadcast address to leave out.
pub fn last_host_offset(range: IpNet) -> u128 {
    to_bits(range.hostmask()).saturating_sub(range.addr().is_ipv4().into())
}

/// Returns whether a host may have this address of the range.
pub fn is_host_in(range: IpNet, ip: IpAddr) -> bool {
    offset_of(range, ip).is_some_and(|offset| (1..=last_host_offset(range)).contains(&offset))
}

/// The value of a flag such as `--cluster-cidr`: one range, or one of each family with the primary one first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IpRanges {
    primary: IpNet,
    secondary: Option<IpNet>,
}

impl IpRanges {
    /// Returns the first range.
    pub fn primary(self) -> IpNet {
        self.primary
    }

    /// Returns the range of the other family, if there is one.
    pub fn secondary(self) -> Option<IpNet> {
        self.secondary
    }

    /// Iterates over the ranges, from the primary one.
    pub fn iter(self) -> impl Iterator<Item = IpNet> {
        std::iter::once(self.primary).chain(self.secondary)
    }

    /// Returns the range of a family, which is `IPv4` or `IPv6`.
    pub fn of_family(self, family: &str) -> Option<IpNet> {
        self.iter().find(|range| family_of(range.addr()) == family)
    }

    /// Returns whether either range has the address. An IPv4 address may be written as IPv6.
    pub fn contains(self, ip: IpAddr) -> bool {
        self.iter().any(|range| range.contains(&ip.to_canonical()))
    }

    /// Returns the first host of the primary range. In the range of Services, that is the API server's address.
    pub fn first_host(self) -> Option<IpAddr> {
        address_at(self.primary, 1)
    }
}

impl From<Ipv4Net> for IpRanges {
    fn from(range: Ipv4Net) -> Self {
        Self { primary: range.trunc().into(), secondary: None }
    }
}

impl FromStr for IpRanges {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |part: &str| {
            let range = part.trim().parse::<IpNet>().ok().filter(|range| range.addr().to_canonical() == range.addr());
            let expected = || format!("{part:?} is not a range such as 10.96.0.0/16 or fd00:10:96::/112");
            range.map(|range| range.trunc()).ok_or_else(expected)
        };
        match text.split(',').map(parse).collect::<Result<Vec<_>, _>>()?[..] {
            [primary] => Ok(Self { primary, secondary: None }),
            [primary, secondary] if primary.addr().is_ipv4() != secondary.addr().is_ipv4() => {
                Ok(Self { primary, secondary: Some(secondary) })
            }
            _ => Err("expected one range, or an IPv4 range and an IPv6 range".to_owned()),
        }
    }
}

impl fmt::Display for IpRanges {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}", self.primary)?;
        self.secondary.map_or(Ok(()), |secondary| write!(formatter, ",{secondary}"))
    }
}

/// Ranges from which Services get their cluster IPs.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceCIDR {
    pub metadata: ObjectMeta,
    pub spec: ServiceCidrSpec,
    pub status: ServiceCidrStatus,
}

resource!(ServiceCIDR, "networking.k8s.io", "v1", "servicecidrs");

impl ServiceCIDR {
    /// The name of the ServiceCIDR that holds `--service-cluster-ip-range`.
    pub const DEFAULT: &str = "kubernetes";

    /// Returns whether new Services may use the ranges. As in Kubernetes, they may until a condition says otherwise.
    pub fn is_ready(&self) -> bool {
        let ready = Condition::find(&self.status.conditions, "Ready");
        !self.metadata.is_deleting() && ready.is_none_or(|ready| ready.status == ConditionStatus::True)
    }
}

/// The spec of a ServiceCIDR.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceCidrSpec {
    pub cidrs: Vec<IpNet>,
}

/// The status of a ServiceCIDR.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceCidrStatus {
    pub conditions: Vec<Condition>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_has_at_most_one_range_of_each_family() {
        let parsed: IpRanges = "fd00::7/120, 10.0.0.0/8".parse().unwrap();
        assert_eq!(parsed.to_string(), "fd00::/120,10.0.0.0/8");
        assert!(parsed.contains("::ffff:10.1.2.3".parse().unwrap()));
        for text in ["", "10.0.0.0", "10.0.0.0/8,11.0.0.0/8", "10.0.0.0/8,fd00::/64,fd01::/64", "::ffff:10.0.0.0/120"] {
            assert!(text.parse::<IpRanges>().is_err(), "{text}");
        }
    }

    #[test]
    fn offsets_stay_inside_the_range() {
        for (range, last) in [("10.0.0.8/29", "10.0.0.14"), ("fd00::/120", "fd00::ff")] {
            let range = range.parse().unwrap();
            assert_eq!(address_at(range, last_host_offset(range)), last.parse().ok());
            assert!(is_host_in(range, last.parse().unwrap()) && !is_host_in(range, range.network()));
            assert_eq!(address_at(range, u128::MAX), None);
        }
    }
}
