//! Leader election through a Lease on a real API server.

use std::time::Duration;

use coracle_apiserver::Identity;
use coracle_client::LeaderElection;
use coracle_scenario::TestCluster;
use serde_json::json;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/job";

struct Candidate {
    elected: oneshot::Receiver<()>,
    stop: oneshot::Sender<()>,
    run: JoinHandle<anyhow::Result<()>>,
}

fn start(api: &TestCluster, lease_seconds: u64) -> Candidate {
    let election = LeaderElection {
        candidate: "job".to_owned(),
        lease_duration: Duration::from_secs(lease_seconds),
        renew_deadline: Duration::from_secs(lease_seconds) * 3 / 4,
        retry_period: Duration::from_millis(20),
        lease_name: "job".to_owned(),
        lease_namespace: "kube-system".to_owned(),
    };
    let (notify_elected, elected) = oneshot::channel();
    let (stop, stopped) = oneshot::channel();
    let client = api.context(Identity::Scheduler).client;
    let work = async move {
        notify_elected.send(()).unwrap();
        std::future::pending().await
    };
    let run =
        tokio::spawn(
            async move { election.run(&client, Box::pin(work), Box::pin(async { drop(stopped.await) })).await },
        );
    Candidate { elected, stop, run }
}

#[tokio::test]
async fn a_standby_waits_while_the_leader_renews_and_takes_over_when_it_stops() {
    let api = TestCluster::start().await;
    let first = start(&api, 3600);
    first.elected.await.unwrap();
    let mut second = start(&api, 3600);
    for _ in 0..3 {
        let before = api.get(LEASE).await;
        api.wait_for(LEASE, |lease| lease["spec"]["renewTime"] != before["spec"]["renewTime"]).await;
    }
    assert!(second.elected.try_recv().is_err());

    first.stop.send(()).unwrap();
    first.run.await.unwrap().unwrap();
    second.elected.await.unwrap();
    assert_eq!(api.get(LEASE).await["spec"]["leaseTransitions"], 1);
}

#[tokio::test]
async fn an_expired_lease_is_taken_over_and_a_leader_that_loses_its_lease_stops() {
    let api = TestCluster::start().await;
    let held_for = |seconds: i32| json!({"metadata": {"name": "job"}, "spec": {"holderIdentity": "other", "leaseDurationSeconds": seconds}});
    api.create(LEASE.trim_end_matches("/job"), held_for(1)).await;
    let candidate = start(&api, 4);
    candidate.elected.await.unwrap();
    api.patch(LEASE, held_for(3600)).await;
    assert!(candidate.run.await.unwrap().unwrap_err().to_string().contains("leader election lost"));
    assert_eq!(api.get(LEASE).await["spec"]["holderIdentity"], "other");
}
