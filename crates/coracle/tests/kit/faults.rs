//! Each kind of fault, and which requests a fault matches.

use std::time::Duration;

use coracle::{Cluster, Fault};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::api::{Patch, WatchEvent};
use kube::runtime::wait::await_condition;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::kube_fixtures::{code, create, start};

const HOUR: Duration = Duration::from_secs(3600);

async fn set(maps: &Api<ConfigMap>, value: &str) -> u16 {
    code(maps.patch("a", &Default::default(), &Patch::Merge(json!({"data": {"key": value}}))).await)
}

/// Each event as an object's name, or an error's code.
async fn watch(maps: &Api<ConfigMap>, after: &str) -> futures::stream::BoxStream<'static, String> {
    let events = maps.watch(&Default::default(), after).await.unwrap().into_stream();
    let describe = |event| match event {
        Ok(WatchEvent::<ConfigMap>::Added(map)) => map.name_any(),
        Ok(WatchEvent::Error(status)) => status.code.to_string(),
        other => panic!("{other:?}"),
    };
    events.map(describe).boxed()
}

async fn current_revision(maps: &Api<ConfigMap>) -> String {
    maps.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap()
}

#[tokio::test]
async fn an_error_is_injected_as_often_as_asked_and_stores_nothing() {
    let (cluster, maps) = start().await;
    let revision = create(&maps, "a").await.unwrap().resource_version();
    for (fault, expected) in [(Fault::conflict(), 409), (Fault::throttle(HOUR), 429), (Fault::server_error(), 500)] {
        cluster.inject(fault.times(2)).await.unwrap();
        assert_eq!([set(&maps, "x").await, set(&maps, "x").await], [expected; 2]);
        assert_eq!(maps.get("a").await.unwrap().resource_version(), revision);
    }
    cluster.inject(Fault::throttle(Duration::from_millis(1500))).await.unwrap();
    let Err(kube::Error::Api(status)) = maps.get("a").await else { panic!("not throttled") };
    assert_eq!(status.details.unwrap().retry_after_seconds, 2);
}

/// Sends `count` requests for an object that does not exist, and returns their codes.
async fn get_codes(maps: &Api<ConfigMap>, count: usize) -> Vec<u16> {
    futures::stream::iter(0..count).then(async |_| code(maps.get("none").await)).collect().await
}

#[tokio::test]
async fn a_fault_skips_the_matches_before_its_nth() {
    let (cluster, maps) = start().await;
    let error = Fault::server_error;
    for (faults, expected) in [
        (vec![error().nth(1)], [500, 404, 404, 404]),
        (vec![error().nth(3)], [404, 404, 500, 404]),
        (vec![error().nth(2).times(2)], [404, 500, 500, 404]),
        (vec![error().nth(2).always()], [404, 500, 500, 500]),
        // A request that an older fault is injected into still counts as a match of the newer one.
        (vec![error().nth(2), Fault::throttle(HOUR).nth(3)], [404, 500, 429, 404]),
        (vec![error().nth(2), Fault::throttle(HOUR).nth(2)], [404, 500, 429, 404]),
    ] {
        for fault in &faults {
            cluster.inject(fault.clone()).await.unwrap();
        }
        assert_eq!(get_codes(&maps, 4).await, expected, "{faults:?}");
        cluster.clear_faults().await.unwrap();
    }
}

#[tokio::test]
async fn a_fault_whose_nth_match_never_came_is_a_mistake() {
    let (cluster, maps) = start().await;
    cluster.inject(Fault::server_error().nth(3)).await.unwrap();
    cluster.inject(Fault::server_error().nth(4).allow_unmatched()).await.unwrap();
    assert_eq!(get_codes(&maps, 2).await, [404, 404]);
    let error = cluster.verify().await.unwrap_err().to_string();
    assert!(error.ends_with("server-error --nth=3 had only 2 matches, so match number 3 never came"), "{error}");
    assert_eq!(cluster.clear_faults().await.unwrap_err().to_string(), error);
}

#[tokio::test]
async fn a_fault_that_an_older_one_always_preempts_is_a_mistake() {
    let (cluster, maps) = start().await;
    cluster.inject(Fault::server_error().always()).await.unwrap();
    cluster.inject(Fault::throttle(HOUR).verb("get")).await.unwrap();
    assert_eq!(get_codes(&maps, 1).await, [500]);
    let error = cluster.clear_faults().await.unwrap_err().to_string();
    assert!(error.contains("had 1 match, but an older fault"), "{error}");
}

#[tokio::test]
async fn faults_are_listed_with_their_counts_until_they_are_cleared() {
    let (cluster, maps) = start().await;
    cluster.inject(Fault::server_error().verb("get").nth(2)).await.unwrap();
    cluster.inject(Fault::throttle(Duration::from_secs(1)).nth(3).always()).await.unwrap();
    cluster.inject(Fault::conflict().times(2).allow_unmatched()).await.unwrap();
    assert_eq!(get_codes(&maps, 4).await, [404, 500, 429, 429]);
    cluster.chaos(1).await.unwrap();

    let faults = cluster.faults().await.unwrap();
    let (added, chaos) = faults.split_at(3);
    let rows = Vec::from_iter(added.iter().map(|it| (it.description.as_str(), it.matched, it.injected, it.exhausted)));
    let expected = [
        (r#"server-error --verb="get" --nth=2"#, 2, 1, true),
        ("throttle 1000ms --nth=3 --always", 4, 2, false),
        ("conflict --times=2", 0, 0, false),
    ];
    assert_eq!(rows, expected);
    assert!(!chaos.is_empty() && chaos.iter().all(|fault| fault.chaos) && !added.iter().any(|fault| fault.chaos));
    cluster.clear_faults().await.unwrap();
    assert_eq!(cluster.faults().await.unwrap(), []);
}

#[tokio::test]
async fn a_fault_affects_only_what_it_matches() {
    let (cluster, maps) = start().await;
    let fault = || Fault::server_error().always();
    let cases = [
        (fault().client("ann"), true),
        (fault().client("tool"), true),
        (fault().client("bob"), false),
        (fault().verb("get").verb("create"), true),
        (fault().verb("delete"), false),
        (fault().kind("ConfigMap"), true),
        (fault().kind("configmaps"), true),
        (fault().kind("deployments.apps/scale"), false),
        (fault().name("case-8"), true),
        (fault().name("other"), false),
    ];
    for (index, (fault, matches)) in cases.into_iter().enumerate() {
        cluster.inject(fault.clone()).await.unwrap();
        assert_eq!(create(&maps, &format!("case-{index}")).await.is_err(), matches, "{fault:?}");
        assert_eq!(cluster.clear_faults().await.is_ok(), matches, "{fault:?}");
    }
}

#[tokio::test]
async fn a_lost_reply_waits_for_a_write_that_commits() {
    let (cluster, maps) = start().await;
    create(&maps, "a").await.unwrap();
    set(&maps, "old").await;
    cluster.inject(Fault::lost_reply()).await.unwrap();
    assert_eq!([code(create(&maps, "a").await), set(&maps, "old").await, set(&maps, "new").await], [409, 200, 504]);
    assert_eq!(maps.get("a").await.unwrap().data.unwrap()["key"], "new");
}

#[tokio::test]
async fn a_seed_picks_the_same_requests_each_time() {
    let (cluster, maps) = start().await;
    let mut runs = Vec::new();
    for seed in [1, 1, 2] {
        cluster.inject(Fault::server_error().probability(0.5, seed)).await.unwrap();
        runs.push(futures::stream::iter(0..24).then(async |_| code(maps.get("none").await)).collect::<Vec<_>>().await);
        cluster.clear_faults().await.unwrap();
    }
    assert!(runs[0] == runs[1] && runs[0] != runs[2] && runs[0].contains(&404) && runs[0].contains(&500), "{runs:?}");
}

#[tokio::test]
async fn chaos_repeats_with_its_seed_and_gives_a_read_only_answers_that_a_read_can_get() {
    let (cluster, maps) = start().await;
    let mut runs = Vec::new();
    for _ in 0..2 {
        assert_eq!(cluster.chaos(7).await.unwrap(), 7);
        runs.push(futures::stream::iter(0..80).then(async |_| code(maps.get("none").await)).collect::<Vec<_>>().await);
    }
    assert_eq!(runs[0], runs[1]);
    assert!(runs[0].iter().all(|code| [404, 429, 500].contains(code)) && runs[0].iter().any(|code| *code != 404));
}

#[tokio::test]
async fn a_delay_and_a_lag_hold_until_faults_are_cleared() {
    let (cluster, maps) = start().await;
    let mut events = watch(&maps, &current_revision(&maps).await).await;
    cluster.inject(Fault::lagging_watch(HOUR)).await.unwrap();
    cluster.inject(Fault::delay(HOUR).verb("get")).await.unwrap();
    for name in ["a", "b"] {
        create(&maps, name).await.unwrap();
    }
    let mut get = Box::pin(maps.get("a"));
    let either = futures::future::select(&mut get, events.next());
    assert!(tokio::time::timeout(Duration::from_millis(100), either).await.is_err());
    cluster.clear_faults().await.unwrap();
    get.await.unwrap();
    assert_eq!(events.take(2).collect::<Vec<_>>().await, ["a", "b"]);
}

#[tokio::test]
async fn a_dropped_watch_ends_and_resumes_without_loss() {
    let (cluster, maps) = start().await;
    let revision = current_revision(&maps).await;
    let mut events = watch(&maps, &revision).await;
    cluster.inject(Fault::dropped_watch().kind("ConfigMap")).await.unwrap();
    assert_eq!(events.next().await, None);
    create(&maps, "a").await.unwrap();
    assert_eq!(watch(&maps, &revision).await.next().await.unwrap(), "a");
}

#[tokio::test]
async fn an_expired_watch_misses_its_event_for_good() {
    let (cluster, maps) = start().await;
    let revision = current_revision(&maps).await;
    let events = watch(&maps, &revision).await;
    cluster.inject(Fault::expired_watch().name("b")).await.unwrap();
    for name in ["a", "b"] {
        create(&maps, name).await.unwrap();
    }
    assert_eq!(events.collect::<Vec<_>>().await, ["a", "410"]);
    assert_eq!(watch(&maps, &revision).await.collect::<Vec<_>>().await, ["410"]);
    let mut relisted = watch(&maps, &current_revision(&maps).await).await;
    create(&maps, "c").await.unwrap();
    assert_eq!(relisted.next().await.unwrap(), "c");
}

#[tokio::test]
async fn components_are_exempt_unless_named() {
    let cluster = Cluster::start().await.unwrap();
    let pods = Api::<Pod>::default_namespaced(cluster.client());
    let pod = |name| json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let is_placed = |pod: Option<&Pod>| pod.is_some_and(|pod| pod.spec.as_ref().unwrap().node_name.is_some());
    cluster.inject(Fault::server_error().kind("pods/binding").always().allow_unmatched()).await.unwrap();
    pods.create(&Default::default(), &serde_json::from_value(pod("a")).unwrap()).await.unwrap();
    await_condition(pods.clone(), "a", is_placed).await.unwrap();

    cluster.inject(Fault::delay(HOUR).client("system:coracle:scheduler").kind("pods/binding")).await.unwrap();
    pods.create(&Default::default(), &serde_json::from_value(pod("b")).unwrap()).await.unwrap();
    let mut placed = Box::pin(await_condition(pods.clone(), "b", is_placed));
    assert!(tokio::time::timeout(Duration::from_millis(200), &mut placed).await.is_err());
    cluster.clear_faults().await.unwrap();
    placed.await.unwrap();
    assert!(cluster.journal("").await.unwrap().iter().all(|entry| entry.user == "admin"));
}

#[tokio::test]
async fn a_fault_that_could_never_match_is_refused() {
    let (cluster, maps) = start().await;
    for (fault, why) in [
        (Fault::conflict().verb("get"), r#"does not apply to the verb "get""#),
        (Fault::server_error().verb("post"), r#"does not apply to the verb "post""#),
        (Fault::server_error().kind("Pood"), r#"no kind or resource is called "Pood""#),
        (Fault::server_error().kind("pods/scale"), "no subresource"),
        (Fault::server_error().times(0), "at least 1"),
        (Fault::server_error().nth(0), "nth must be at least 1"),
        (Fault::server_error().probability(f64::NAN, 0), "probability"),
        (Fault::delay(Duration::MAX), "duration"),
    ] {
        let error = cluster.inject(fault).await.unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
    assert_eq!(code(Api::<Secret>::default_namespaced(maps.into_client()).list(&Default::default()).await), 200);
}
