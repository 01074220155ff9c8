//! Allocates cluster IPs from the ServiceCIDRs, and node ports. The stored Services are the record of what is
//! allocated, so a restart loses nothing. An IPAddress that a user has made holds its address too.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;

use coracle_api::{Cause, ObjectKey, Reason, Result, Status};
use coracle_json::Value;
use coracle_kinds::{ValueExt, parse_ip};
use coracle_objects::network::{self, IP_ADDRESSES, ServiceCIDR};
use coracle_objects::{Resource, View};
use coracle_store::Record;
use ipnet::IpNet;
use parking_lot::Mutex;

use crate::object::Metadata;
use crate::storage::{CommitGuard, Cursor, Reader, RevisionCache};

/// A cluster IP or a node port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Address {
    Ip(IpAddr),
    Port(u16),
}

struct AllocatedSet {
    services: Cursor,
    /// How many times the stored Services name each address. The TCP and the UDP port of a Service can share one.
    stored: HashMap<Address, usize>,
    /// The addresses that are reserved by writes in progress.
    reserved: HashSet<Address>,
    /// The ranges of the ServiceCIDRs in a snapshot that is being restored.
    imported_ranges: Vec<IpNet>,
}

pub(super) struct Allocator {
    reader: Reader,
    /// The address of the `kubernetes` Service. It is never picked for another, and needs no ServiceCIDR.
    server_ip: Option<IpAddr>,
    ports: RangeInclusive<u16>,
    ready_ranges: RevisionCache<Vec<IpNet>>,
    allocated: Arc<Mutex<AllocatedSet>>,
}

/// Keeps what one write has added to the [`AllocatedSet`], until the write is stored or has failed.
pub(super) struct Reservation {
    allocated: Arc<Mutex<AllocatedSet>>,
    addresses: Vec<Address>,
    imported_ranges: Vec<IpNet>,
}

impl CommitGuard for Reservation {}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut allocated = self.allocated.lock();
        allocated.reserved.retain(|address| !self.addresses.contains(address));
        allocated.imported_ranges.retain(|range| !self.imported_ranges.contains(range));
    }
}

fn port_of(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

/// Parses the cluster IPs in the same way as validation, so that `10.96.0.010` and `10.96.0.10` count as the same
/// address.
fn cluster_ips(spec: &Value) -> impl Iterator<Item = IpAddr> {
    spec.texts("clusterIPs").filter_map(parse_ip)
}

fn addresses(service: &Value) -> Vec<Address> {
    let spec = &service["spec"];
    let ports = spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    ports.filter_map(port_of).map(Address::Port).chain(cluster_ips(spec).map(Address::Ip)).collect()
}

impl AllocatedSet {
    fn new() -> Self {
        let services = Cursor::new("services");
        Self { services, stored: HashMap::new(), reserved: HashSet::new(), imported_ranges: Vec::new() }
    }

    fn catch_up(&mut self, reader: &Reader) {
        let changes = self.services.advance(reader);
        if changes.is_reset {
            self.stored.clear();
        }
        let addresses_of =
            |record: &Arc<Record>| addresses(&serde_json::from_slice(&record.body.bytes()).unwrap_or_default());
        for transition in changes.transitions {
            for address in transition.before.iter().flat_map(addresses_of) {
                if let Entry::Occupied(mut count) = self.stored.entry(address) {
                    *count.get_mut() -= 1;
                    if *count.get() == 0 {
                        count.remove();
                    }
                }
            }
            for address in transition.after().into_iter().flat_map(addresses_of) {
                *self.stored.entry(address).or_default() += 1;
            }
        }
    }

    fn contains(&self, address: Address) -> bool {
        self.stored.contains_key(&address) || self.reserved.contains(&address)
    }
}

/// The state of an allocation for one Service.
struct Allocation<'a> {
    allocator: &'a Allocator,
    /// The ranges from which cluster IPs come, in the order in which they are used.
    ranges: Vec<IpNet>,
    /// The addresses that stored Services and writes in progress have.
    taken: &'a AllocatedSet,
    /// The addresses that this Service had before the write. It may keep them even if the ranges have changed since.
    previous: Vec<Address>,
    /// The addresses that this Service will have after the write.
    wanted: Vec<Address>,
}

impl Allocator {
    pub(super) fn new(reader: Reader, server_ip: Option<IpAddr>, ports: RangeInclusive<u16>) -> Self {
        let allocated = Arc::new(Mutex::new(AllocatedSet::new()));
        Self { reader, server_ip, ports, ready_ranges: RevisionCache::default(), allocated }
    }

    /// Checks the addresses that a Service asks for, and fills in those that it needs and lacks. The first `fixed_ips`
    /// cluster IPs are not checked.
    pub(super) fn allocate(&self, service: &mut Value, old: Option<&Value>, fixed_ips: usize) -> Result<Reservation> {
        let mut allocated = self.allocated.lock();
        allocated.catch_up(&self.reader);
        let name = service.name().to_owned();
        let mut allocation = Allocation {
            allocator: self,
            ranges: self.ready_ranges().iter().chain(&allocated.imported_ranges).copied().collect(),
            taken: &allocated,
            previous: old.map(addresses).unwrap_or_default(),
            wanted: addresses(service),
        };
        let spec = &mut service["spec"];
        allocation.check(spec, fixed_ips).map_err(|cause| Status::invalid("", "Service", &name, vec![cause]))?;
        if old.is_some() {
            reject_duplicate_node_port(spec)?;
        }
        allocation.fill(spec, old.is_none())?;
        let addresses: Vec<Address> =
            allocation.wanted.into_iter().filter(|address| !allocation.previous.contains(address)).collect();
        allocated.reserved.extend(&addresses);
        Ok(Reservation { allocated: self.allocated.clone(), addresses, imported_ranges: Vec::new() })
    }

    /// Allocates from these ranges too, until the reservation is dropped.
    pub(super) fn add_imported_ranges(&self, imported_ranges: Vec<IpNet>) -> Reservation {
        self.allocated.lock().imported_ranges.extend(&imported_ranges);
        Reservation { allocated: self.allocated.clone(), addresses: Vec::new(), imported_ranges }
    }

    /// Returns the ranges of the ServiceCIDRs that are ready, with those of the default one first.
    fn ready_ranges(&self) -> Arc<Vec<IpNet>> {
        let collection = ServiceCIDR::RESOURCE.to_string();
        self.ready_ranges.get(&self.reader, &[&collection], || {
            let parse = |record: &Arc<Record>| ServiceCIDR::parse(str::from_utf8(&record.body.bytes()).ok()?).ok();
            let mut all: Vec<_> = self.reader.all(&collection, None).iter().filter_map(parse).collect();
            all.sort_by_key(|each| each.metadata.name != ServiceCIDR::DEFAULT);
            all.into_iter().filter(ServiceCIDR::is_ready).flat_map(|each| each.spec.cidrs).collect()
        })
    }

    fn is_held_by_user(&self, ip: IpAddr) -> bool {
        let record = self.reader.get(&IP_ADDRESSES.to_string(), &ObjectKey::cluster(ip.to_string()));
        record.is_some_and(|record| !network::is_cluster_ip(&record.summary.labels))
    }
}

impl Allocation<'_> {
    fn is_taken(&self, address: Address) -> bool {
        self.taken.contains(address) || matches!(address, Address::Ip(ip) if self.allocator.is_held_by_user(ip))
    }

    fn is_in_range(&self, ip: IpAddr) -> bool {
        Some(ip) == self.allocator.server_ip || self.ranges.iter().any(|range| network::is_host_in(*range, ip))
    }

    fn unavailable_reason(&self, address: Address) -> Option<String> {
        let ports = &self.allocator.ports;
        match address {
            _ if self.previous.contains(&address) => None,
            Address::Ip(ip) if !self.is_in_range(ip) => Some(format!(
                "failed to allocate IP {ip}: the provided network does not match the current range, {:?}",
                self.ranges
            )),
            Address::Port(port) if !ports.contains(&port) => {
                Some(format!("provided port is not in the valid range, {}-{}", ports.start(), ports.end()))
            }
            _ if !self.is_taken(address) => None,
            Address::Ip(ip) => Some(format!("failed to allocate IP {ip}: provided IP is already allocated")),
            Address::Port(_) => Some("provided port is already allocated".to_owned()),
        }
    }

    fn check(&self, spec: &Value, fixed_ips: usize) -> Result<(), Cause> {
        let mut ips = cluster_ips(spec).skip(fixed_ips).filter(|_| spec["type"] != "ExternalName");
        if let Some(why) = ips.find_map(|ip| self.unavailable_reason(Address::Ip(ip))) {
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
        if spec["type"] != "ExternalName" && spec["clusterIP"] != "None" {
            for index in spec.list("clusterIPs").len()..spec.list("ipFamilies").len() {
                let ip = self.allocate_ip(spec["ipFamilies"][index].as_str().unwrap_or_default())?.to_string();
                spec.set_default("clusterIP", ip.as_str());
                spec.append("clusterIPs", ip.into());
            }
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

    fn is_free(&self, address: Address) -> bool {
        !self.is_taken(address) && !self.wanted.contains(&address)
    }

    fn allocate_ip(&mut self, family: &str) -> Result<IpAddr> {
        let ranges = self.ranges.iter().copied().filter(|range| network::family_of(range.addr()) == family);
        let mut candidates = ranges.flat_map(|range| {
            let offsets = allocation_order(1..=network::last_host_offset(range), 256);
            offsets.filter_map(move |offset| network::address_at(range, offset))
        });
        let ip = candidates.find(|ip| Some(*ip) != self.allocator.server_ip && self.is_free(Address::Ip(*ip)));
        let ip = ip.ok_or_else(|| {
            Status::internal(format_args!(
                "failed to allocate a serviceIP: range is full: no ready ServiceCIDR has a free {family} address"
            ))
        })?;
        self.wanted.push(Address::Ip(ip));
        Ok(ip)
    }

    fn allocate_port(&mut self) -> Result<Value> {
        let ports = &self.allocator.ports;
        let candidates = allocation_order(u128::from(*ports.start())..=u128::from(*ports.end()), 86);
        let port =
            candidates.filter_map(|port| u16::try_from(port).ok()).find(|port| self.is_free(Address::Port(*port)));
        let port = port.ok_or_else(|| Status::internal("failed to allocate a nodePort: range is full"))?;
        self.wanted.push(Address::Port(port));
        Ok(port.into())
    }
}

/// Iterates over a range from a random number. Up to `static_band` numbers at its start come last, because users tend
/// to choose those explicitly.
fn allocation_order(range: RangeInclusive<u128>, static_band: u128) -> impl Iterator<Item = u128> {
    let (first, last) = range.into_inner();
    let floor = first + static_band.min(last.saturating_sub(first) / 16);
    let start = fastrand::u128(floor..=last.max(floor));
    (start..=last).chain(floor..start).chain(first..floor)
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
