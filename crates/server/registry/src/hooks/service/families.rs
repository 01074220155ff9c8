//! Fills in a Service's `ipFamilyPolicy` and `ipFamilies`, and checks them against the families that the cluster has.
//!
//! As in Kubernetes, only `--service-cluster-ip-range` gives the cluster a family. Another ServiceCIDR does not.

use coracle_api::{Cause, Result, Status};
use coracle_json::Value;
use coracle_kinds::{ValueExt, parse_ip, validate_cluster_ips};
use coracle_objects::IpRanges;
use coracle_objects::network::family_of;

use crate::object::Metadata;

const POLICY: &str = "ipFamilyPolicy";
const FAMILIES: &str = "ipFamilies";
const IPS: &str = "clusterIPs";
const NOT_CONFIGURED: &str = "not configured on this cluster";

/// Leaves the Service with a policy and with the family of each cluster IP that it is to have.
pub(super) fn fill(ranges: IpRanges, service: &mut Value, old: Option<&Value>) -> Result<()> {
    let old = old.map_or(&Value::Null, |old| &old["spec"]);
    let spec = &service["spec"];
    // A Service that only prefers two families keeps what it has when the cluster gains or loses one.
    let is_unchanged = ["type", POLICY, FAMILIES, IPS].iter().all(|field| !spec.differs(field, old));
    if spec["type"] == "ExternalName" || (is_unchanged && spec[POLICY] == "PreferDualStack") {
        return Ok(());
    }
    // Such a Service gets neither an address nor endpoints from the cluster, so it may use any family.
    let is_unbound = spec["clusterIP"] == "None" && !spec.has("selector");
    let name = service.name().to_owned();
    let require_none = |causes: Vec<Cause>| {
        if causes.is_empty() { Ok(()) } else { Err(Status::invalid("", "Service", &name, causes)) }
    };

    service["spec"].set_default(
        POLICY,
        old[POLICY].as_str().unwrap_or(if is_unbound { "RequireDualStack" } else { "SingleStack" }),
    );
    require_none(validate_cluster_ips(service))?;
    let spec = &mut service["spec"];
    let mut causes = apply_policy(spec, old);
    causes.extend(infer_families(ranges, spec));
    require_none(causes)?;
    if !is_unbound {
        require_none(check_configured(ranges, spec))?;
    }

    if spec.list(FAMILIES).is_empty() {
        spec.append(FAMILIES, family_of(ranges.primary().addr()).into());
    }
    let wants_both = spec[POLICY] != "SingleStack" && (is_unbound || ranges.secondary().is_some());
    if wants_both && spec.list(FAMILIES).len() == 1 {
        let other = if spec[FAMILIES][0] == "IPv4" { "IPv6" } else { "IPv4" };
        spec.append(FAMILIES, other.into());
    }
    Ok(())
}

/// Releases the second family of a Service that becomes `SingleStack`. Returns the contradictions with the policy.
fn apply_policy(spec: &mut Value, old: &Value) -> Vec<Cause> {
    let policy = spec[POLICY].clone();
    let mut causes = Vec::new();
    for field in [IPS, FAMILIES] {
        let count = spec.list(field).len();
        let problem = if policy != "SingleStack" {
            let is_reduced = count > 0 && count < old.list(field).len();
            is_reduced.then(|| format!("must be 'SingleStack' to release the second of `{field}`"))
        } else if count > 1 && !spec.differs(field, old) {
            spec.put(field, vec![old[field][0].clone()]);
            None
        } else {
            (count == 2).then(|| format!("must be 'RequireDualStack' or 'PreferDualStack' for two `{field}`"))
        };
        causes.extend(problem.map(|problem| Cause::invalid("spec.ipFamilyPolicy", &policy, &problem)));
    }
    causes
}

/// Adds the family of each cluster IP for which none is given. Returns a cause for each that the cluster lacks.
fn infer_families(ranges: IpRanges, spec: &mut Value) -> Vec<Cause> {
    let families: Vec<_> = spec.texts(IPS).map_while(parse_ip).map(family_of).collect();
    let mut causes = Vec::new();
    for (index, family) in families.into_iter().enumerate().skip(spec.list(FAMILIES).len()) {
        if ranges.of_family(family).is_none() {
            let problem = format!("{family} is {NOT_CONFIGURED}");
            causes.push(Cause::invalid(format_args!("spec.clusterIPs[{index}]"), &spec[IPS], &problem));
        }
        spec.append(FAMILIES, family.into());
    }
    causes
}

fn check_configured(ranges: IpRanges, spec: &Value) -> Vec<Cause> {
    let lacks_second = spec[POLICY] == "RequireDualStack" && ranges.secondary().is_none();
    let policy = lacks_second.then(|| {
        Cause::invalid("spec.ipFamilyPolicy", &spec[POLICY], "this cluster is not configured for dual-stack services")
    });
    let lacking = spec.texts(FAMILIES).enumerate().filter(|(_, family)| ranges.of_family(family).is_none());
    let lacking =
        lacking.map(|(index, family)| Cause::invalid(format_args!("spec.ipFamilies[{index}]"), family, NOT_CONFIGURED));
    policy.into_iter().chain(lacking).collect()
}
