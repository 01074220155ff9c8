//! The aggregation and expiry of events.

use std::time::Duration;

use coracle_apiserver::Identity;
use coracle_objects::ObjectReference;
use coracle_scenario::{TestCluster, names};

const EVENTS: &str = "/api/v1/namespaces/default/events";

#[tokio::test]
async fn a_repeat_is_counted_and_keeps_its_event_from_expiring() {
    let api = TestCluster::start().await;
    let recorder = api.context(Identity::Controllers).recorder("test", "");
    let pod_reference = |name: &str| ObjectReference {
        kind: "Pod".into(),
        namespace: "default".into(),
        name: name.into(),
        ..Default::default()
    };
    recorder.normal(pod_reference("again"), "Seen", "hello");
    recorder.normal(pod_reference("once"), "Seen", "hello");
    api.wait_for(EVENTS, |list| names(list).len() == 2).await;

    api.clock.advance(Duration::from_mins(40));
    recorder.normal(pod_reference("again"), "Seen", "hello");
    assert_eq!(names(&api.wait_for(EVENTS, |list| list["items"][0]["count"] == 2).await).len(), 2);

    api.clock.advance(Duration::from_mins(40));
    assert!(names(&api.wait_for(EVENTS, |list| names(list).len() == 1).await)[0].starts_with("again."));
    api.clock.advance(Duration::from_mins(40));
    api.wait_for(EVENTS, |list| names(list).is_empty()).await;
}
