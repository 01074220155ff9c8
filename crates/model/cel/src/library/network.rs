//! The Kubernetes libraries for URLs, IP addresses and CIDRs.

use std::net::IpAddr;

use ipnet::IpNet;

use super::CostModel::{Network, Parse, Transform, Unit};
use super::{Arguments, FunctionDecl, no_overload, or_fail};
use crate::budget::EvalResult;
use crate::url::Url;
use crate::value::{Map, Value};

const IP_TEST: &str = "IP -> bool";

pub(super) const FUNCTIONS: &[FunctionDecl] =
    &[
        ("url", "string -> URL", Transform, |call| {
            let url = Url::parse(call.text(0)).filter(|_| Url::is_request_uri(call.text(0)));
            Ok(Value::Url(or_fail(url, "URL parse error during conversion from string")?.into()))
        }),
        ("isURL", "string -> bool", Unit, |call| Ok(Url::is_request_uri(call.text_to_parse()?).into())),
        (".getScheme", "URL -> string", Unit, |call| Ok(url(call)?.scheme.as_str().into())),
        (".getHost", "URL -> string", Unit, |call| Ok(url(call)?.host.as_str().into())),
        (".getHostname", "URL -> string", Unit, |call| Ok(url(call)?.host_and_port().0.into())),
        (".getPort", "URL -> string", Unit, |call| Ok(url(call)?.host_and_port().1.into())),
        (".getEscapedPath", "URL -> string", Unit, |call| Ok(url(call)?.escaped_path().into())),
        (".getQuery", "URL -> map<string,list<string>>", Unit, query),
        ("ip", "string -> IP", Parse(1), |call| address(call.at(0)).map(Value::Ip)),
        ("isIP", "string -> bool", Parse(1), |call| Ok(address(call.at(0)).is_ok().into())),
        ("ip.isCanonical", "string -> bool", Parse(2), |call| {
            Ok((address(call.at(0))?.to_string() == call.text(0)).into())
        }),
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
        ("cidr", "string -> CIDR", Parse(1), |call| network(call.at(0)).map(Value::Cidr)),
        ("isCIDR", "string -> bool", Parse(1), |call| Ok(network(call.at(0)).is_ok().into())),
        (".containsIP", "CIDR IP -> bool", Network { masks: false, parses: false }, contains_address),
        (".containsIP", "CIDR string -> bool", Network { masks: false, parses: true }, contains_address),
        (".containsCIDR", "CIDR CIDR -> bool", Network { masks: true, parses: false }, contains_network),
        (".containsCIDR", "CIDR string -> bool", Network { masks: true, parses: true }, contains_network),
        (".ip", "CIDR -> IP", Unit, |call| Ok(Value::Ip(network(call.at(0))?.addr()))),
        (".masked", "CIDR -> CIDR", Unit, |call| Ok(Value::Cidr(network(call.at(0))?.trunc()))),
        (".prefixLength", "CIDR -> int", Unit, |call| Ok(Value::Int(network(call.at(0))?.prefix_len().into()))),
    ];

fn url<'c>(call: &mut Arguments<'c, '_>) -> EvalResult<&'c Url> {
    let Value::Url(url) = call.at(0) else { return no_overload() };
    call.budget.parse(url.len()).map(|()| &**url)
}

fn query<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    let mut entries = Vec::new();
    for (name, values) in url(call)?.parameters() {
        entries.push((name.into(), Value::strings(values.iter().map(String::as_str), call.budget)?));
    }
    Map::new(entries, call.budget).map(Value::Map)
}

fn contains_address<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    Ok(network(call.at(0))?.contains(&address(call.at(1))?).into())
}

fn contains_network<'a>(call: &mut Arguments<'_, 'a>) -> EvalResult<Value<'a>> {
    Ok(network(call.at(0))?.contains(&network(call.at(1))?).into())
}

/// Parses an IP address, but rejects an IPv4-mapped IPv6 address, as Kubernetes does.
fn plain_address(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn address(value: &Value) -> EvalResult<IpAddr> {
    match value {
        Value::Ip(address) => Ok(*address),
        Value::String(text) => or_fail(plain_address(text), "IP Address parse error during conversion from string"),
        _ => no_overload(),
    }
}

fn network(value: &Value) -> EvalResult<IpNet> {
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
