//! A volume with zone or region labels can be used only there.

use coracle_objects::node::{BETA_REGION_LABEL, BETA_ZONE_LABEL, REGION_LABEL, ZONE_LABEL};

use super::{Prepared, Refusal, check};
use crate::cluster::{Cluster, Tenant};

/// A volume's label, and the node label that will do if the node lacks that one.
const LABELS: [(&str, &str); 4] = [
    (ZONE_LABEL, ZONE_LABEL),
    (REGION_LABEL, REGION_LABEL),
    (BETA_ZONE_LABEL, ZONE_LABEL),
    (BETA_REGION_LABEL, REGION_LABEL),
];

pub(super) fn filter<'a>(tenant: &'a Tenant, Cluster { storage, .. }: &'a Cluster) -> Prepared<'a> {
    let volumes =
        tenant.pod.claims().filter_map(|(key, _)| storage.volume(&storage.claims.get(&key)?.spec.volume_name));
    let limits: Vec<_> = volumes
        .flat_map(|volume| LABELS.iter().filter_map(|keys| Some((keys, volume.metadata.labels.get(keys.0)?))))
        .collect();
    if limits.is_empty() {
        return Ok(None);
    }
    check(move |site| {
        let labels = &site.host.node.metadata.labels;
        let is_zoned = LABELS.iter().any(|(key, _)| labels.contains_key(*key));
        let is_within = limits.iter().all(|((key, fallback), places)| {
            let place = labels.get(*key).or_else(|| labels.get(*fallback));
            place.is_some_and(|place| places.split("__").any(|each| each == place))
        });
        (is_zoned && !is_within).then(|| Refusal::firm("node(s) had no available volume zone"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::{Scene, claim, node, pod, volume};

    #[test]
    fn zoned_nodes_must_be_in_one_of_the_volumes_zones() {
        for (key, zones, allowed) in [(ZONE_LABEL, "1", "a c"), (BETA_ZONE_LABEL, "2__3", "b c")] {
            let scene = Scene::of([node("a").label(ZONE_LABEL, "1"), node("b").label(ZONE_LABEL, "2"), node("c")], [])
                .with_storage([claim("c").bound_to("v")], [volume("v").label(key, zones)]);
            assert_eq!(scene.allowed(pod("p").using("c")), allowed);
        }
    }
}
