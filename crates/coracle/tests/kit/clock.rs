//! A controller's clock that follows the cluster's.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use coracle::DelayQueue;
use futures::{FutureExt, StreamExt};
use kube::runtime::controller::{Action, Controller};
use tokio::sync::watch;

use crate::kube_fixtures::{create, start};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_loop_runs_once_for_each_period_that_is_skipped() {
    let (cluster, maps) = start().await;
    let clock = cluster.clock().await.unwrap();
    let turns = Arc::new(AtomicUsize::new(0));
    let counter = turns.clone();
    let mut requeue = clock.sleep(10 * MINUTE).boxed();
    let controller = tokio::spawn(async move {
        loop {
            requeue.await;
            create(&maps, &format!("turn-{}", counter.fetch_add(1, Relaxed))).await.unwrap();
            requeue = clock.sleep(10 * MINUTE).boxed();
        }
    });
    cluster.advance(60 * MINUTE).await.unwrap();
    assert_eq!(turns.load(Relaxed), 6);

    let requests = cluster.journal("ann").await.unwrap();
    let minutes =
        |pair: &[coracle::JournalEntry]| pair[1].time.duration_since(pair[0].time).unwrap().as_secs_f64() / 60.0;
    assert_eq!(Vec::from_iter(requests.windows(2).map(|pair| minutes(pair).round())), [10.0; 5]);
    controller.abort();
}

#[tokio::test]
async fn a_timeout_does_not_end_the_wait_for_the_work_that_it_limits() {
    let (cluster, _) = start().await;
    let clock = cluster.clock().await.unwrap();
    let (turns, mut counted) = watch::channel(0);
    let controller = tokio::spawn(async move {
        for turn in 1.. {
            // This stands for a quick call to another system.
            let work = async { coracle_api::Clock::system().sleep(Duration::from_millis(10)).await };
            tokio::select! {
                () = clock.sleep(5 * MINUTE) => return,
                () = work => {}
            }
            let requeue = clock.sleep(10 * MINUTE);
            turns.send_replace(turn);
            requeue.await;
        }
    });
    counted.wait_for(|turns| *turns == 1).await.unwrap();
    cluster.advance(35 * MINUTE).await.unwrap();
    assert_eq!(*counted.borrow(), 4);
    controller.abort();
}

#[tokio::test]
async fn only_the_timers_that_are_due_fire() {
    let (cluster, _) = start().await;
    cluster.advance(1000 * MINUTE).await.unwrap();
    let before = cluster.now().await.unwrap();
    let clock = cluster.clock().await.unwrap();
    assert!(clock.now() >= before);

    let due = clock.sleep_until(before + 10 * MINUTE);
    let later = clock.sleep(20 * MINUTE);
    cluster.advance(15 * MINUTE).await.unwrap();
    assert!(clock.now() >= before + 15 * MINUTE);
    assert_eq!([due.now_or_never(), later.now_or_never()], [Some(()), None]);

    drop(cluster);
    clock.sleep(Duration::from_millis(1)).await;
}

#[tokio::test]
async fn a_kube_controller_is_requeued_on_the_clusters_clock() {
    let (cluster, maps) = start().await;
    create(&maps, "web").await.unwrap();
    let (queue, due) = DelayQueue::new(cluster.clock().await.unwrap());
    let (turns, mut counted) = watch::channel(0);
    let reconcile = move |_, _| {
        turns.send_modify(|turns| *turns += 1);
        // The earliest deadline of a key replaces the others, or each turn would start three loops.
        for minutes in [15, 10, 25] {
            queue.add_after((), minutes * MINUTE);
        }
        std::future::ready(Ok::<_, kube::Error>(Action::await_change()))
    };
    let config = kube::runtime::watcher::Config::default().fields("metadata.name=web");
    let controller = Controller::new(maps, config).reconcile_all_on(due);
    let controller = controller.run(reconcile, |_, _, _| Action::await_change(), Arc::new(()));
    let controller = tokio::spawn(controller.count());
    counted.wait_for(|turns| *turns == 1).await.unwrap();

    cluster.advance(60 * MINUTE).await.unwrap();
    assert_eq!(*counted.borrow(), 7);
    controller.abort();
}

#[tokio::test]
async fn an_advance_waits_for_slow_work_that_makes_no_request() {
    let (cluster, _) = start().await;
    let clock = cluster.clock().await.unwrap();
    let (turns, counted) = watch::channel(0);
    let mut requeue = clock.sleep(10 * MINUTE).boxed();
    let controller = tokio::spawn(async move {
        loop {
            requeue.await;
            let _working = clock.working();
            // This stands for a slow call to another system.
            coracle_api::Clock::system().sleep(Duration::from_millis(400)).await;
            turns.send_modify(|turns| *turns += 1);
            requeue = clock.sleep(10 * MINUTE).boxed();
        }
    });
    cluster.advance(25 * MINUTE).await.unwrap();
    assert_eq!(*counted.borrow(), 2);
    controller.abort();
}
