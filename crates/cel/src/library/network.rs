//! URLs, addresses and networks.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::Price::{Scan, Unit};
use super::{Arguments, Row, no_overload, or_fail};
use crate::budget::Outcome;
use crate::url::Url;
use crate::value::{Map, Value};

const IP_TEST: &str = "IP -> bool";

pub(super) const ROWS: &[Row] = &[
    ("url", "string -> URL", Scan(0), |call| {
        Ok(Value::Url(or_fail(Url::of_request(call.text(0)), "URL parse error during conversion from string")?.into()))
    }),
    ("isURL", "string -> bool", Unit, |call| Ok(Url::of_request(call.text(0)).is_some().into())),
    (".getScheme", "URL -> string", Unit, |call| Ok(url(call)?.scheme.as_str().into())),
    (".getHost", "URL -> string", Unit, |call| Ok(url(call)?.host.as_str().into())),
    (".getHostname", "URL -> string", Unit, |call| Ok(url(call)?.host_and_port().0.into())),
    (".getPort", "URL -> string", Unit, |call| Ok(url(call)?.host_and_port().1.into())),
    (".getEscapedPath", "URL -> string", Unit, |call| Ok(url(call)?.escaped_path().into())),
    (".getQuery", "URL -> map<string,list<string>>", Unit, query),
    ("ip", "string -> IP", Scan(0), |call| address(call.at(0)).map(Value::Ip)),
    ("isIP", "string -> bool", Scan(0), |call| Ok(address(call.at(0)).is_ok().into())),
    ("ip.isCanonical", "string -> bool", Scan(0), |call| Ok((address(call.at(0))?.to_string() == call.text(0)).into())),
    (".family", "IP -> int", Unit, |call| Ok(Value::Int(if address(call.at(0))?.is_ipv4() { 4 } else { 6 }))),
    (".isUnspecified", IP_TEST, Unit, |call| Ok(address(call.at(0))?.is_unspecified().into())),
    (".isLoopback", IP_TEST, Unit, |call| Ok(address(call.at(0))?.is_loopback().into())),
    (".isLinkLocalUnicast", IP_TEST, Unit, |call| Ok(is_link_local(address(call.at(0))?).into())),
    (".isLinkLocalMulticast", IP_TEST, Unit, |call| match address(call.at(0))? {
        IpAddr::V4(address) => Ok(address.octets().starts_with(&[224, 0, 0]).into()),
        IpAddr::V6(address) => Ok((address.segments()[0] & 0xff0f == 0xff02).into()),
    }),
    (".isGlobalUnicast", IP_TEST, Unit, |call| {
        let address = address(call.at(0))?;
        let special = address.is_unspecified() || address.is_loopback() || address.is_multicast();
        Ok((!special && !is_link_local(address) && address != IpAddr::from([255; 4])).into())
    }),
    ("cidr", "string -> CIDR", Scan(0), |call| network(call.at(0)).map(Value::Cidr)),
    ("isCIDR", "string -> bool", Scan(0), |call| Ok(network(call.at(0)).is_ok().into())),
    (".containsIP", "CIDR IP -> bool | CIDR string -> bool", Scan(1), |call| {
        Ok(network(call.at(0))?.contains(&address(call.at(1))?).into())
    }),
    (".containsCIDR", "CIDR CIDR -> bool | CIDR string -> bool", Scan(1), |call| {
        Ok(network(call.at(0))?.contains(&network(call.at(1))?).into())
    }),
    (".ip", "CIDR -> IP", Unit, |call| Ok(Value::Ip(network(call.at(0))?.addr()))),
    (".masked", "CIDR -> CIDR", Unit, |call| Ok(Value::Cidr(network(call.at(0))?.trunc()))),
    (".prefixLength", "CIDR -> int", Unit, |call| Ok(Value::Int(network(call.at(0))?.prefix_len().into()))),
];

fn url<'c>(call: &Arguments<'c, '_>) -> Outcome<&'c Url> {
    if let Value::Url(url) = call.at(0) { Ok(url) } else { no_overload() }
}

fn query<'a>(call: &mut Arguments<'_, 'a>) -> Outcome<Value<'a>> {
    let query = &url(call)?.query;
    call.budget.step(query.len())?;
    let mut grouped = BTreeMap::<_, Vec<Value>>::new();
    for (name, value) in form_urlencoded::parse(query.as_bytes()) {
        grouped.entry(name).or_default().push((*value).into());
    }
    let entries = grouped.into_iter().map(|(name, values)| Ok(((*name).into(), Value::list(values)?)));
    Map::new(entries.collect::<Outcome<_>>()?, call.budget).map(Value::Map)
}

/// An IPv4 address written as an IPv6 one is refused.
fn plain_address(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn address(value: &Value) -> Outcome<IpAddr> {
    match value {
        Value::Ip(address) => Ok(*address),
        Value::String(text) => or_fail(plain_address(text), "IP Address parse error during conversion from string"),
        _ => no_overload(),
    }
}

fn network(value: &Value) -> Outcome<IpNet> {
    let parse = |text: &str| {
        let (address, length) = text.split_once('/')?;
        IpNet::new(plain_address(address)?, length.parse().ok().filter(|bits: &u8| bits.to_string() == length)?).ok()
    };
    match value {
        Value::Cidr(network) => Ok(*network),
        Value::String(text) => or_fail(parse(text), "network address parse error during conversion from string"),
        _ => no_overload(),
    }
}

fn is_link_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}
