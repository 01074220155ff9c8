//! Tests of the planner, which feed it watch events and check its plans.

use coracle_objects::node::HOSTNAME_LABEL;
use serde_json::json;

use super::*;
use crate::fixtures::{ObjectBuilder, claim, classes, node, pod, term, volume};

fn planner(nodes: &[&str], pods: impl IntoIterator<Item = ObjectBuilder<Pod>>) -> Planner {
    let mut planner = Planner::new("");
    nodes.iter().for_each(|name| planner.on_node(node(name).build(), true));
    pods.into_iter().for_each(|pod| planner.on_pod(pod.build(), true));
    planner
}

fn describe(Plan { pod, step, .. }: &Plan) -> Option<String> {
    let step = match step {
        Step::Bind { node } => format!("to {node}"),
        Step::AwaitDevices { node, .. } => format!("awaits devices on {node}"),
        Step::BindVolumes(bindings) => format!("assumes {}", bindings.len()),
        Step::Unschedulable { nominated, .. } if nominated.is_empty() => "waits".to_owned(),
        Step::Unschedulable { nominated, victims, .. } => {
            format!("waits for {nominated} and preempts {}", victims.len())
        }
        Step::Skip => return None,
    };
    Some(format!("{} {step}", pod.metadata.name))
}

/// Plans every active pod before any write is answered, as in a burst. Then lets every write succeed.
fn decisions(planner: &mut Planner) -> String {
    let plans: Vec<_> = std::iter::from_fn(|| planner.next()).collect();
    plans.iter().for_each(|plan| _ = planner.finish(plan, true));
    plans.iter().filter_map(describe).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_burst_is_served_by_priority_and_counts_pods_that_are_not_yet_bound() {
    let mut planner = planner(&["a", "b"], [pod("x").cpu("3"), pod("y").cpu("3"), pod("z").cpu("3").priority(1)]);
    assert_eq!(decisions(&mut planner), "z to a, x to b, y waits");
}

#[test]
fn gated_leaving_and_foreign_pods_are_left_alone() {
    let gated = pod("gated").spec("schedulingGates", json!([{"name": "x"}]));
    let mut planner = planner(&["a"], [gated, pod("leaving").deleting(), pod("x").spec("schedulerName", json!("x"))]);
    assert_eq!(decisions(&mut planner), "");
    planner.on_pod(pod("gated").build(), true);
    assert_eq!(decisions(&mut planner), "gated to a");
}

#[test]
fn a_waiting_pod_is_tried_again_only_when_that_could_help() {
    let big = pod("big").cpu("3").on("a");
    let small = pod("small").cpu("1").on("a");
    let friendly = pod("friendly").requires("podAffinity", json!([term("db", HOSTNAME_LABEL)]));
    let mut planner = planner(&["a"], [big.clone(), small.clone(), pod("p").cpu("2"), friendly]);
    assert_eq!(decisions(&mut planner), "p waits, friendly waits");

    planner.on_node(node("a").build(), true);
    planner.on_pod(big.clone().set(&["status", "phase"], json!("Running")).build(), true);
    planner.on_pod(small.build(), false);
    assert_eq!(decisions(&mut planner), "");

    planner.on_pod(big.set(&["status", "phase"], json!("Succeeded")).build(), true);
    assert_eq!(decisions(&mut planner), "p to a");
    planner.on_pod(pod("db").label("app", "db").on("a").build(), true);
    assert_eq!(decisions(&mut planner), "friendly to a");
}

#[test]
fn a_change_during_a_write_is_acted_on_after_it() {
    let mut planner = planner(&[], [pod("p")]);
    let waiting = planner.next().unwrap();
    planner.on_node(node("a").build(), true);
    assert_eq!(decisions(&mut planner), "");
    planner.finish(&waiting, true);
    assert_eq!(decisions(&mut planner), "p to a");
}

#[test]
fn room_stays_taken_until_a_bind_is_known_to_have_failed() {
    let mut planner = planner(&["a"], [pod("x").cpu("3"), pod("y").cpu("3")]);
    let bind = planner.next().unwrap();
    planner.on_pod(pod("x").cpu("3").label("edited", "yes").build(), true);
    assert_eq!(decisions(&mut planner), "y waits");

    assert_eq!(planner.finish(&bind, false), Some(MIN_RETRY_DELAY));
    assert_eq!(decisions(&mut planner), "y to a");
    planner.retry(bind.queue_id);
    assert_eq!(decisions(&mut planner), "x waits");
}

#[test]
fn a_pod_that_someone_else_bound_first_counts_where_it_is() {
    let mut planner = planner(&["a", "b"], [pod("x").cpu("3")]);
    let bind = planner.next().unwrap();
    planner.on_pod(pod("x").cpu("3").on("b").build(), true);
    planner.finish(&bind, false);
    ["y", "z"].into_iter().for_each(|name| planner.on_pod(pod(name).cpu("3").build(), true));
    assert_eq!(decisions(&mut planner), "y to a, z waits");
}

#[test]
fn room_is_held_for_a_preemptor_while_its_victim_leaves() {
    let victim = pod("victim").cpu("2").on("a");
    let mut planner = planner(&["a"], [victim.clone(), pod("urgent").cpu("4").priority(10)]);
    assert_eq!(decisions(&mut planner), "urgent waits for a and preempts 1");

    let conditions = json!([{"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}]);
    planner.on_pod(victim.clone().deleting().set(&["status", "conditions"], conditions).build(), true);
    planner.on_pod(pod("small").cpu("1").build(), true);
    assert_eq!(decisions(&mut planner), "urgent waits for a and preempts 0, small waits");

    planner.on_pod(victim.build(), false);
    assert_eq!(decisions(&mut planner), "urgent to a");
}

#[test]
fn a_nomination_survives_a_restart_and_yields_to_a_higher_priority() {
    let nominee = pod("nominee").cpu("4").priority(5).set(&["status", "nominatedNodeName"], json!("a"));
    let mut restarted = planner(&["a"], [pod("peer").cpu("4").priority(5), nominee.clone()]);
    assert_eq!(decisions(&mut restarted), "peer waits, nominee to a");

    let mut planner = planner(&["a"], [pod("victim").cpu("4").on("a"), nominee, pod("top").cpu("4").priority(9)]);
    assert_eq!(decisions(&mut planner), "top waits for a and preempts 1, nominee waits");
}

#[test]
fn a_volume_is_assumed_for_one_pod_which_is_bound_after_its_claim() {
    let local = |name| claim(name).spec("storageClassName", json!("local"));
    let disk = volume("v").spec("storageClassName", json!("local")).reachable_from("b");
    let mut planner = planner(&["a", "b"], [pod("x").using("c"), pod("y").using("d")]);
    classes().for_each(|class| planner.on_storage_class(class, true));
    ["c", "d"].into_iter().for_each(|name| planner.on_claim(local(name).build(), true));
    planner.on_volume(disk.clone().build(), true);
    assert_eq!(decisions(&mut planner), "x assumes 1, y waits");

    planner.on_volume(disk.spec("claimRef", json!({"namespace": "default", "name": "c"})).build(), true);
    assert_eq!(decisions(&mut planner), "x assumes 0");
    planner.on_claim(local("c").bound_to("v").build(), true);
    assert_eq!(decisions(&mut planner), "x to b");
}

#[test]
fn a_pod_in_a_terminating_namespace_takes_no_room_from_others() {
    let namespace = |metadata| Arc::new(serde_json::from_value(json!({"metadata": metadata})).unwrap());
    let mut planner = planner(&["a"], [pod("x").within("going").cpu("3"), pod("y").cpu("3")]);
    planner.on_namespace(namespace(json!({"name": "going", "deletionTimestamp": "2026-01-01T00:00:00Z"})), true);
    assert_eq!(decisions(&mut planner), "y to a");
    planner.on_namespace(namespace(json!({"name": "going"})), true);
    assert_eq!(decisions(&mut planner), "x waits");
}

/// Returns how many pods the planner looks at, including those for which it plans no write.
fn visits(planner: &mut Planner) -> usize {
    let plans: Vec<_> = std::iter::from_fn(|| planner.next()).collect();
    plans.iter().for_each(|plan| _ = planner.finish(plan, true));
    plans.len()
}

fn many(count: usize, template: &ObjectBuilder<Pod>) -> impl Iterator<Item = ObjectBuilder<Pod>> {
    (0..count).map(|number| template.clone().named(&format!("p{number}")))
}

#[test]
fn a_node_that_cannot_take_the_waiting_pods_costs_no_visit_to_them() {
    let mut planner = planner(&["a"], many(50, &pod("p").spec("nodeSelector", json!({"size": "large"}))));
    assert_eq!(visits(&mut planner), 50);
    planner.on_node(node("b").taint("not-ready", "NoSchedule").build(), true);
    assert_eq!(visits(&mut planner), 0);
    planner.on_node(node("b").build(), true);
    assert_eq!(visits(&mut planner), 0);

    // The number of nodes in their messages is brought up to date after five minutes.
    let due = Time::default() + Duration::from_millis(300_490);
    assert_eq!(planner.queue.next_refresh(), Some(due));
    planner.queue.refresh_messages(due);
    assert_eq!((visits(&mut planner), planner.queue.next_refresh()), (50, None));
}

#[test]
fn a_message_is_refreshed_after_the_backoff_if_a_filter_that_rejected_the_pod_accepts_the_node() {
    let mut planner = planner(&["a"], [pod("p").cpu("9").spec("nodeSelector", json!({"size": "large"}))]);
    assert_eq!(decisions(&mut planner), "p waits");
    planner.on_node(node("a").label("size", "large").build(), true);
    assert_eq!(decisions(&mut planner), "");
    planner.queue.refresh_messages(Time::default().plus_seconds(1));
    let Step::Unschedulable { message, .. } = planner.next().unwrap().step else { panic!("the pod fits") };
    assert!(message.contains("Insufficient cpu"), "{message}");
}

#[test]
fn freed_room_costs_visits_only_to_the_pods_that_get_it_in_order_of_arrival() {
    let running = pod("running").cpu("4").on("a");
    let pods = [running.clone(), pod("x").cpu("1"), pod("y").cpu("2"), pod("z").cpu("1")];
    let mut planner = planner(&["a"], pods.into_iter().chain(many(50, &pod("p").cpu("1"))));
    assert_eq!(visits(&mut planner), 53);
    planner.on_pod(running.build(), false);
    assert_eq!(decisions(&mut planner), "x to a, y to a, z to a");
    planner.on_node(node("b").build(), true);
    assert_eq!(visits(&mut planner), 4);
}

#[test]
fn a_new_domain_can_make_an_old_node_fit() {
    let constraint = json!({
        "labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": HOSTNAME_LABEL,
        "maxSkew": 1, "minDomains": 2, "whenUnsatisfiable": "DoNotSchedule",
    });
    let web = |name| pod(name).label("app", "web").spec("topologySpreadConstraints", json!([constraint]));
    let mut planner = planner(&["a"], [web("x").on("a"), web("y").on("b"), web("z")]);
    assert_eq!(decisions(&mut planner), "z waits");
    planner.on_node(node("b").taint("x", "NoSchedule").build(), true);
    assert_eq!(decisions(&mut planner), "z to a");
}

/// Applies random changes. After each, no pod that a full search could place may be left waiting.
#[test]
fn no_pod_that_fits_is_left_waiting() {
    for seed in 0..40_u64 {
        let mut draws = 0_u64;
        let mut draw = |bound: u64| {
            draws += 1;
            stable_hash((seed, draws)) % bound
        };
        let mut planner = Planner::new("");
        let mut pods = std::collections::BTreeMap::<String, Arc<PodInfo>>::new();
        for step in 0..80 {
            let app = ["x", "y"][draw(2) as usize];
            let zone = draw(3).to_string();
            match draw(4) {
                0 => {
                    let plain = node(&format!("n{}", draw(4))).label("zone", &zone);
                    let changed = if draw(3) == 0 { plain.taint("t", "NoSchedule") } else { plain };
                    planner.on_node(changed.build(), draw(5) > 0);
                }
                1 => {
                    let name = pods.keys().nth(draw(pods.len() as u64 + 1) as usize).cloned();
                    name.and_then(|name| pods.remove(&name))
                        .into_iter()
                        .for_each(|it| planner.on_pod(it.pod.clone(), false));
                }
                _ => {
                    let name = format!("p{step}");
                    let plain = pod(&name).label("app", app).cpu(["1", "3"][draw(2) as usize]);
                    let spread = json!([{
                        "labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "zone",
                        "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule",
                    }]);
                    let new = match draw(8) {
                        0 => plain.spec("nodeSelector", json!({"zone": zone})),
                        1 => plain.tolerating("t"),
                        2 => plain.avoiding("x", "zone"),
                        3 => plain.requires("podAffinity", json!([term("y", "zone")])),
                        4 => plain.spec("topologySpreadConstraints", spread),
                        _ => plain,
                    };
                    let new = new.pod_info();
                    planner.on_pod(new.pod.clone(), true);
                    pods.insert(name, new);
                }
            }
            // Changes are sometimes left to pile up, as they do while the scheduler is busy.
            if draw(3) == 0 {
                continue;
            }
            while visits(&mut planner) > 0 {}
            for (name, pod_info) in &pods {
                let is_waiting = !planner.cluster.is_placed(&pod_info.pod.key());
                assert!(
                    !is_waiting || select_node(pod_info, &planner.cluster, &mut 0).is_err(),
                    "{seed} {step} {name}"
                );
            }
        }
    }
}
