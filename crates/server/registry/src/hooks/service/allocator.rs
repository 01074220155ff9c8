//! Cluster IPs and node ports. The stored Services are the only record of what is taken, so a restart loses nothing.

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Claim {
    Ip(Ipv4Addr),
    Port(u16),
}

#[derive(Default)]
struct AllocatedSet {
    /// What each stored Service holds, by its revision, so that each is parsed once.
    stored: HashMap<Revision, Vec<Claim>>,
    /// Held by writes that are under way.
    reserved: HashSet<Claim>,
}

pub(super) struct Allocator {
    ips: Ipv4Net,
    ports: RangeInclusive<u16>,
    allocated: Arc<Mutex<AllocatedSet>>,
}

/// Keeps what a write was allocated from any other, until the write is stored or has failed.
pub(super) struct Reservation {
    allocated: Arc<Mutex<AllocatedSet>>,
    claims: Vec<Claim>,
}

impl CommitGuard for Reservation {}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.allocated.lock().reserved.retain(|claim| !self.claims.contains(claim));
    }
}

fn port_of(value: &Value) -> Option<u16> {
    value.as_u64()?.try_into().ok()
}

/// The cluster IP as validation reads it, so that `10.96.0.010` cannot be had beside `10.96.0.10`.
fn cluster_ip(spec: &Value) -> Option<Ipv4Addr> {
    match coracle_kinds::parse_ip(spec["clusterIP"].as_str()?)? {
        IpAddr::V4(ip) => Some(ip),
        IpAddr::V6(_) => None,
    }
}

fn claims(service: &Value) -> Vec<Claim> {
    let spec = &service["spec"];
    let ip = cluster_ip(spec).map(Claim::Ip);
    let ports = spec["ports"].items().iter().map(|port| &port["nodePort"]).chain([&spec["healthCheckNodePort"]]);
    ports.filter_map(port_of).map(Claim::Port).chain(ip).collect()
}

impl AllocatedSet {
    fn taken(&mut self, reader: &Reader) -> HashSet<Claim> {
        let mut known = std::mem::take(&mut self.stored);
        for record in reader.all("services", None) {
            let parse = || claims(&serde_json::from_slice(&record.body).unwrap_or_default());
            self.stored.insert(record.revision, known.remove(&record.revision).unwrap_or_else(parse));
        }
        self.stored.values().flatten().chain(&self.reserved).copied().collect()
    }
}

/// One Service's allocation, while it is being made.
struct Allocation<'a> {
    allocator: &'a Allocator,
    /// By others.
    taken: HashSet<Claim>,
    /// By this Service before this write. It may keep these even if the ranges have changed since.
    held: Vec<Claim>,
    /// By this Service after it.
    wanted: Vec<Claim>,
}

impl Allocator {
    pub(super) fn new(ips: Ipv4Net, ports: RangeInclusive<u16>) -> Self {
        Self { ips, ports, allocated: Arc::default() }
    }

    /// Checks the addresses that a Service asks for, and fills in those that it needs and lacks.
    pub(super) fn allocate(&self, reader: &Reader, service: &mut Value, old: Option<&Value>) -> Result<Reservation> {
        let mut allocated = self.allocated.lock();
        let (name, held) = (service.name().to_owned(), old.map(claims).unwrap_or_default());
        let mut allocation =
            Allocation { allocator: self, taken: allocated.taken(reader), held, wanted: claims(service) };
        let spec = &mut service["spec"];
        allocation.check(spec).map_err(|cause| Status::invalid("", "Service", &name, vec![cause]))?;
        if old.is_some() {
            refuse_repeated_node_port(spec)?;
        }
        allocation.fill(spec, old.is_none())?;
        let claims: Vec<Claim> =
            allocation.wanted.into_iter().filter(|claim| !allocation.held.contains(claim)).collect();
        allocated.reserved.extend(&claims);
        Ok(Reservation { allocated: self.allocated.clone(), claims })
    }
}

impl Allocation<'_> {
    fn refusal(&self, claim: Claim) -> Option<String> {
        let Allocator { ips, ports, .. } = self.allocator;
        match claim {
            _ if self.held.contains(&claim) => None,
            Claim::Ip(ip) if !ips.contains(&ip) || ip == ips.network() || ip == ips.broadcast() => {
                Some(format!("failed to allocate IP {ip}: the provided IP is not in the valid range, {ips}"))
            }
            Claim::Port(port) if !ports.contains(&port) => {
                Some(format!("provided port is not in the valid range, {}-{}", ports.start(), ports.end()))
            }
            _ if !self.taken.contains(&claim) => None,
            Claim::Ip(ip) => Some(format!("failed to allocate IP {ip}: provided IP is already allocated")),
            Claim::Port(_) => Some("provided port is already allocated".to_owned()),
        }
    }

    fn check(&self, spec: &Value) -> Result<(), Cause> {
        // A changed address is validation's to refuse.
        let has_ip = self.held.iter().any(|claim| matches!(claim, Claim::Ip(_)));
        let ip = cluster_ip(spec).filter(|_| !has_ip && spec["type"] != "ExternalName");
        if let Some(why) = ip.and_then(|ip| self.refusal(Claim::Ip(ip))) {
            return Err(Cause::invalid("spec.clusterIPs", &spec["clusterIPs"], &why));
        }
        let ports = spec["ports"]
            .items()
            .iter()
            .enumerate()
            .map(|(index, port)| (format!("spec.ports[{index}].nodePort"), &port["nodePort"]));
        for (field, value) in ports.chain([("spec.healthCheckNodePort".to_owned(), &spec["healthCheckNodePort"])]) {
            if let Some(why) =
                port_of(value).filter(|_| has_node_ports(spec)).and_then(|port| self.refusal(Claim::Port(port)))
            {
                return Err(Cause::invalid(field, value, &why));
            }
        }
        Ok(())
    }

    fn fill(&mut self, spec: &mut Value, is_new: bool) -> Result<()> {
        // Validation refuses `clusterIPs` alone, and a first family that the cluster lacks.
        let wants_ip = spec["clusterIP"].is_null() && spec["clusterIPs"].is_null() && spec["ipFamilies"][0] != "IPv6";
        if spec["type"] != "ExternalName" && wants_ip {
            let ips = self.allocator.ips;
            // The first address is the API server's own.
            let range = u32::from(ips.network()) + 2..=u32::from(ips.broadcast()) - 1;
            let ip = Ipv4Addr::from(self.pick("serviceIP", range, 256, |number| Claim::Ip(number.into()))?).to_string();
            (spec["clusterIPs"], spec["clusterIP"]) = (json!([ip]), json!(ip));
        }
        if has_node_ports(spec) && spec["allocateLoadBalancerNodePorts"] != false {
            for index in 0..spec["ports"].items().len() {
                // In a new Service, one port that is served over two protocols has one node port.
                let is_twin = |each: &&Value| {
                    is_new && each["port"] == spec["ports"][index]["port"] && !each["nodePort"].is_null()
                };
                if spec["ports"][index]["nodePort"].is_null() {
                    let twin = spec["ports"].items().iter().find(is_twin).map(|twin| twin["nodePort"].clone());
                    spec["ports"][index]["nodePort"] = twin.map_or_else(|| self.pick_port(), Ok)?;
                }
            }
        }
        if spec["type"] == "LoadBalancer"
            && spec["externalTrafficPolicy"] == "Local"
            && spec["healthCheckNodePort"].is_null()
        {
            spec["healthCheckNodePort"] = self.pick_port()?;
        }
        Ok(())
    }

    fn pick_port(&mut self) -> Result<Value> {
        let ports = &self.allocator.ports;
        self.pick("nodePort", u32::from(*ports.start())..=u32::from(*ports.end()), 86, |number| {
            Claim::Port(number as u16)
        })
        .map(Value::from)
    }

    /// A random free number. The lowest `spared` go last, because people choose those by hand.
    fn pick(&mut self, what: &str, range: RangeInclusive<u32>, spared: u32, claim: fn(u32) -> Claim) -> Result<u32> {
        let (first, last) = range.into_inner();
        let floor = first + spared.min((last - first) / 16);
        let start = fastrand::u32(floor..=last);
        let is_free = |number: &u32| !self.taken.contains(&claim(*number)) && !self.wanted.contains(&claim(*number));
        let number = (start..=last).chain(floor..start).chain(first..floor).find(is_free);
        let number =
            number.ok_or_else(|| Status::internal(format_args!("failed to allocate a {what}: range is full")))?;
        self.wanted.push(claim(number));
        Ok(number)
    }
}

/// Kubernetes answers this with a 500 on an update, where a create gets a 422.
fn refuse_repeated_node_port(spec: &Value) -> Result<()> {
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
