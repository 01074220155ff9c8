//! Each bug passes a plain test and is caught by one control. The fixed controller passes them all.
#![cfg(test)]

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use coracle::{Cluster, Fault};
use example_planted_bugs::{Accounts, Bug, Tenant, TenantSpec, run};
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::wait::{await_condition, conditions};
use kube::{Api, CustomResourceExt};
use tokio::task::JoinSet;

const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

struct Fixture {
    tenants: Api<Tenant>,
    accounts: Accounts,
    _controller: JoinSet<()>,
    cluster: Cluster,
}

impl Fixture {
    async fn start(bug: Option<Bug>) -> Result<Self> {
        let cluster = Cluster::builder().api_only().start().await?;
        let definitions = Api::all(cluster.client());
        definitions.create(&Default::default(), &Tenant::crd()).await?;
        await_condition(definitions, Tenant::crd_name(), conditions::is_crd_established()).await?;
        let accounts = Accounts::default();
        let mut controller = JoinSet::new();
        controller.spawn(run(cluster.client_as("billing"), accounts.clone(), bug));
        Ok(Self { tenants: Api::default_namespaced(cluster.client()), accounts, _controller: controller, cluster })
    }

    async fn wait_for_accounts(&self, condition: impl Fn(&BTreeSet<String>) -> bool) -> Result<()> {
        tokio::time::timeout(WAIT_TIMEOUT, self.accounts.subscribe().wait_for(condition)).await??;
        Ok(())
    }

    /// Creates a tenant, and waits until it has its account.
    async fn add(&self, name: &str) -> Result<()> {
        self.tenants.create(&Default::default(), &Tenant::new(name, TenantSpec::default())).await?;
        self.wait_for_accounts(|open| open.contains(name)).await
    }

    async fn secrets(&self) -> Result<usize> {
        Ok(Api::<Secret>::default_namespaced(self.cluster.client()).list(&Default::default()).await?.items.len())
    }
}

#[tokio::test]
async fn every_bug_passes_a_plain_test() -> Result<()> {
    for bug in [None, Some(Bug::DuplicateChild), Some(Bug::HotLoop), Some(Bug::MissedDeletion)] {
        let fixture = Fixture::start(bug).await?;
        fixture.add("acme").await?;
        assert_eq!(fixture.secrets().await?, 1);
        assert!(fixture.tenants.get("acme").await?.status.is_some());
        fixture.tenants.delete("acme", &Default::default()).await?;
        fixture.wait_for_accounts(BTreeSet::is_empty).await?;
    }
    Ok(())
}

async fn one_secret_after_a_lost_reply(bug: Option<Bug>) -> Result<()> {
    let fixture = Fixture::start(bug).await?;
    fixture.cluster.inject(Fault::lost_reply().client("billing").verb("create").kind("Secret")).await?;
    fixture.add("acme").await?;
    let secrets = fixture.secrets().await?;
    ensure!(secrets == 1, "{secrets} secrets");
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_catches_the_duplicate_child() -> Result<()> {
    assert_eq!(one_secret_after_a_lost_reply(Some(Bug::DuplicateChild)).await.unwrap_err().to_string(), "2 secrets");
    one_secret_after_a_lost_reply(None).await
}

async fn stops_writing(bug: Option<Bug>) -> Result<()> {
    let fixture = Fixture::start(bug).await?;
    fixture.add("acme").await?;
    Ok(fixture.cluster.settle_with(Duration::from_secs(1), Duration::from_secs(3)).await?)
}

#[tokio::test]
async fn settling_catches_the_hot_loop() -> Result<()> {
    let error = stops_writing(Some(Bug::HotLoop)).await.unwrap_err().to_string();
    assert!(["billing", "tenants", "acme"].iter().all(|expected| error.contains(expected)), "{error}");
    stops_writing(None).await
}

async fn account_closed_after_an_expired_watch(bug: Option<Bug>) -> Result<()> {
    let fixture = Fixture::start(bug).await?;
    fixture.add("acme").await?;
    // The controller handles events in order, so by now it has seen all of acme's.
    fixture.add("before").await?;
    fixture.cluster.inject(Fault::expired_watch().client("billing").kind("Tenant").name("acme")).await?;
    fixture.tenants.delete("acme", &Default::default()).await?;
    // `during` may be part of the controller's new list. `after` cannot be, so by then that list has been handled.
    fixture.add("during").await?;
    fixture.add("after").await?;
    ensure!(!fixture.accounts.borrow().contains("acme"), "acme is still billed");
    Ok(())
}

#[tokio::test]
async fn an_expired_watch_catches_the_missed_deletion() -> Result<()> {
    let error = account_closed_after_an_expired_watch(Some(Bug::MissedDeletion)).await.unwrap_err();
    assert_eq!(error.to_string(), "acme is still billed");
    account_closed_after_an_expired_watch(None).await
}

#[tokio::test]
async fn the_fixed_controller_survives_chaos() -> Result<()> {
    let fixture = Fixture::start(None).await?;
    fixture.cluster.chaos(1).await?;
    // Chaos affects the test's own client too, so it repeats each request until it has had its effect.
    let names: Vec<String> = (0..30).map(|number| format!("tenant-{number:02}")).collect();
    for name in &names {
        while !matches!(fixture.tenants.get_opt(name).await, Ok(Some(_))) {
            drop(fixture.tenants.create(&Default::default(), &Tenant::new(name, TenantSpec::default())).await);
        }
    }
    fixture.wait_for_accounts(|open| open.iter().eq(&names)).await?;
    for name in &names[10..] {
        while !matches!(fixture.tenants.get_opt(name).await, Ok(None)) {
            drop(fixture.tenants.delete(name, &Default::default()).await);
        }
    }
    fixture.wait_for_accounts(|open| open.iter().eq(&names[..10])).await?;

    fixture.cluster.clear_faults().await?;
    assert_eq!(fixture.secrets().await?, names.len(), "one each, and nothing collects garbage here");
    assert!(fixture.cluster.journal("billing").await?.iter().any(|request| request.fault.is_some()));
    Ok(())
}
