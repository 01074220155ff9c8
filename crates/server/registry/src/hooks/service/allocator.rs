//! Allocates cluster IPs and node ports. The stored Services are the only record of what is allocated, so a restart
//! loses nothing.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;
use std::sync::Arc;

use coracle_api::{Cause, Reason, Result, Revision, Status};
use coracle_json::{Value, json};
use ipnet::Ipv4Net;
use parking_lot::Mutex;

use crate::object::Metadata;
use crate::storage::{CommitGuard, Reader};

/// A cluster IP or a node port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Address {
    Ip(Ipv4Addr),
    Port(u16),
}

#[derive(Default)]
struct AllocatedSet {
    /// The addresses of each stored Service, by its revision, so that each Service is parsed once.
    stored: HashMap<Revision, Vec<Address>>,
    /// The addresses that are reserved by writes in progress.
    reserved: HashSet<Address>,
}

pub(super) struct Allocator {
    ips: Ipv4Net,
    ports: RangeInclusive<u16>,
    allocated: Arc<Mutex<AllocatedSet>>,
}

/// Reserves the addresses of one write, until the write is stored or has failed.
pub(super) struct Reservation {
    allocated: Arc<Mutex<AllocatedSet>>,
    addresses: Vec<Address>,
}

impl CommitGuard for Reservation {}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.allocated.lock().reserved.retain(|address| !self.addresses.contains(address));
    }
}

fn port_of(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

/// Parses the cluster IP in the same way as validation, so that `10.96.0.010` and `10.96.0.10` count as the same
/// address.
fn cluster_ip(spec: &Value) -> Option<Ipv4Addr> {
    match coracle_kinds::parse_ip(spec["clusterIP"].as_str()?)? {
        IpAddr::V4(ip) => Some(ip),
        IpAddr::V6(_) => None,
    }
}

fn addresses(service: &Value) -> Vec<Address> {
    let spec = &service["spec"];
    let ip = cluster_ip(spec).map(Address::Ip);
    let ports = spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    ports.filter_map(port_of).map(Address::Port).chain(ip).collect()
}

impl AllocatedSet {
    fn taken(&mut self, reader: &Reader) -> HashSet<Address> {
        let mut known = std::mem::take(&mut self.stored);
        for record in reader.all("services", None) {
            let parse = || addresses(&serde_json::from_slice(&record.body).unwrap_or_default());
            self.stored.insert(record.revision, known.remove(&record.revision).unwrap_or_else(parse));
        }
        self.stored.values().flatten().chain(&self.reserved).copied().collect()
    }
}

/// The state of an allocation for one Service.
struct Allocation<'a> {
    allocator: &'a Allocator,
    /// The addresses that stored Services and writes in progress have.
    taken: HashSet<Address>,
    /// The addresses that this Service had before the write. It may keep them even if the ranges have changed since.
    previous: Vec<Address>,
    /// The addresses that this Service will have after the write.
    wanted: Vec<Address>,
}

impl Allocator {
    pub(super) fn new(ips: Ipv4Net, ports: RangeInclusive<u16>) -> Self {
        Self { ips, ports, allocated: Arc::default() }
    }

    /// Checks the addresses that a Service asks for, and fills in those that it needs and lacks.
    pub(super) fn allocate(&self, reader: &Reader, service: &mut Value, old: Option<&Value>) -> Result<Reservation> {
        let mut allocated = self.allocated.lock();
        let name = service.name().to_owned();
        let previous = old.map(addresses).unwrap_or_default();
        let mut allocation =
            Allocation { allocator: self, taken: allocated.taken(reader), previous, wanted: addresses(service) };
        let spec = &mut service["spec"];
        allocation.check(spec).map_err(|cause| Status::invalid("", "Service", &name, vec![cause]))?;
        if old.is_some() {
            reject_duplicate_node_port(spec)?;
        }
        allocation.fill(spec, old.is_none())?;
        let addresses: Vec<Address> =
            allocation.wanted.into_iter().filter(|address| !allocation.previous.contains(address)).collect();
        allocated.reserved.extend(&addresses);
        Ok(Reservation { allocated: self.allocated.clone(), addresses })
    }
}

impl Allocation<'_> {
    fn unavailable_reason(&self, address: Address) -> Option<String> {
        let Allocator { ips, ports, .. } = self.allocator;
        match address {
            _ if self.previous.contains(&address) => None,
            Address::Ip(ip) if !ips.contains(&ip) || ip == ips.network() || ip == ips.broadcast() => {
                Some(format!("failed to allocate IP {ip}: the provided IP is not in the valid range, {ips}"))
            }
            Address::Port(port) if !ports.contains(&port) => {
                Some(format!("provided port is not in the valid range, {}-{}", ports.start(), ports.end()))
            }
            _ if !self.taken.contains(&address) => None,
            Address::Ip(ip) => Some(format!("failed to allocate IP {ip}: provided IP is already allocated")),
            Address::Port(_) => Some("provided port is already allocated".to_owned()),
        }
    }

    fn check(&self, spec: &Value) -> Result<(), Cause> {
        // A changed cluster IP is not checked here, because validation rejects it.
        let has_ip = self.previous.iter().any(|address| matches!(address, Address::Ip(_)));
        let ip = cluster_ip(spec).filter(|_| !has_ip && spec["type"] != "ExternalName");
        if let Some(why) = ip.and_then(|ip| self.unavailable_reason(Address::Ip(ip))) {
            return Err(Cause::invalid("spec.clusterIPs", &spec["clusterIPs"], &why));
        }
        let ports = spec["ports"]
            .items()
            .iter()
            .enumerate()
            .map(|(index, port)| (format!("spec.ports[{index}].nodePort"), &port["nodePort"]));
        for (field, value) in ports.chain([("spec.healthCheckNodePort".to_owned(), &spec["healthCheckNodePort"])]) {
            if let Some(why) = port_of(value)
                .filter(|_| has_node_ports(spec))
                .and_then(|port| self.unavailable_reason(Address::Port(port)))
            {
                return Err(Cause::invalid(field, value, &why));
            }
        }
        Ok(())
    }

    fn fill(&mut self, spec: &mut Value, is_new: bool) -> Result<()> {
        // No IP is allocated if only `clusterIPs` is set or the first family is IPv6, because validation rejects both.
        let wants_ip = spec["clusterIP"].is_null() && spec["clusterIPs"].is_null() && spec["ipFamilies"][0] != "IPv6";
        if spec["type"] != "ExternalName" && wants_ip {
            let ips = self.allocator.ips;
            // The first address of the range is reserved for the `kubernetes` Service.
            let range = u32::from(ips.network()) + 2..=u32::from(ips.broadcast()) - 1;
            let ip = Ipv4Addr::from(self.allocate_next("serviceIP", range, 256, |number| Address::Ip(number.into()))?)
                .to_string();
            spec["clusterIPs"] = json!([ip]);
            spec["clusterIP"] = json!(ip);
        }
        if has_node_ports(spec) && spec["allocateLoadBalancerNodePorts"] != false {
            for index in 0..spec["ports"].items().len() {
                // In a new Service, ports with the same number and different protocols share one node port.
                let is_same_port = |each: &&Value| {
                    is_new && each["port"] == spec["ports"][index]["port"] && !each["nodePort"].is_null()
                };
                if spec["ports"][index]["nodePort"].is_null() {
                    let same_port =
                        spec["ports"].items().iter().find(is_same_port).map(|same_port| same_port["nodePort"].clone());
                    spec["ports"][index]["nodePort"] = same_port.map_or_else(|| self.allocate_port(), Ok)?;
                }
            }
        }
        if spec["type"] == "LoadBalancer"
            && spec["externalTrafficPolicy"] == "Local"
            && spec["healthCheckNodePort"].is_null()
        {
            spec["healthCheckNodePort"] = self.allocate_port()?;
        }
        Ok(())
    }

    fn allocate_port(&mut self) -> Result<Value> {
        let ports = &self.allocator.ports;
        self.allocate_next("nodePort", u32::from(*ports.start())..=u32::from(*ports.end()), 86, |number| {
            Address::Port(number as u16)
        })
        .map(Value::from)
    }

    /// Allocates a random free number. Up to `static_band` numbers at the start of the range are used last, because
    /// users tend to choose those explicitly.
    fn allocate_next(
        &mut self,
        what: &str,
        range: RangeInclusive<u32>,
        static_band: u32,
        address: fn(u32) -> Address,
    ) -> Result<u32> {
        let (first, last) = range.into_inner();
        let floor = first + static_band.min((last - first) / 16);
        let start = fastrand::u32(floor..=last);
        let is_free =
            |number: &u32| !self.taken.contains(&address(*number)) && !self.wanted.contains(&address(*number));
        let number = (start..=last).chain(floor..start).chain(first..floor).find(is_free);
        let number =
            number.ok_or_else(|| Status::internal(format_args!("failed to allocate a {what}: range is full")))?;
        self.wanted.push(address(number));
        Ok(number)
    }
}

/// Rejects a duplicate node port in an update. Kubernetes answers with a 500 here, although a create gets a 422.
fn reject_duplicate_node_port(spec: &Value) -> Result<()> {
    let mut seen = HashSet::new();
    let mut given = spec["ports"].items().iter().filter(|port| has_node_ports(spec) && !port["nodePort"].is_null());
    match given.find(|port| !seen.insert((&port["protocol"], &port["nodePort"]))) {
        Some(port) => Err(Status::new(Reason::Unknown, format_args!("duplicate nodePort: {}", port["nodePort"]))),
        None => Ok(()),
    }
}

fn has_node_ports(spec: &Value) -> bool {
    spec["type"] == "NodePort" || spec["type"] == "LoadBalancer"
}
