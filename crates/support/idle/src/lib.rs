//! Tells when a tokio runtime has no task to run.
//!
//! An in-process cluster uses this to learn that its components have finished their work, instead of sleeping for a guessed
//! time. Build the runtime with [`build_runtime`], then get its [`IdleNotifier`]. This crate knows nothing of clusters.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

use std::cell::RefCell;
use std::io;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, Weak};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

thread_local! {
    /// The notifier of the last runtime that this thread built.
    static LAST_BUILT: RefCell<Weak<IdleNotifier>> = const { RefCell::new(Weak::new()) };
}

/// Signals each moment at which every worker of one runtime has run out of tasks.
#[derive(Default)]
pub struct IdleNotifier {
    /// Signed, because a worker may park before [`build_runtime`] has added the number of workers.
    unparked_workers: AtomicIsize,
    became_idle: Notify,
}

/// Builds a runtime with I/O and timers. The calling thread can then call [`IdleNotifier::of_this_thread`].
pub fn build_runtime(mut builder: Builder) -> io::Result<Runtime> {
    let notifier = Arc::new(IdleNotifier::default());
    let on_park = notifier.clone();
    builder.on_thread_park(move || {
        if on_park.unparked_workers.fetch_sub(1, Ordering::SeqCst) == 1 {
            on_park.became_idle.notify_waiters();
        }
    });
    let on_unpark = notifier.clone();
    builder.on_thread_unpark(move || _ = on_unpark.unparked_workers.fetch_add(1, Ordering::SeqCst));
    let runtime = builder.enable_all().build()?;
    notifier.unparked_workers.fetch_add(runtime.metrics().num_workers().cast_signed(), Ordering::SeqCst);
    LAST_BUILT.set(Arc::downgrade(&notifier));
    Ok(runtime)
}

impl IdleNotifier {
    /// Returns the notifier of the last runtime that this thread built with [`build_runtime`], if that still exists.
    pub fn of_this_thread() -> Option<Arc<Self>> {
        LAST_BUILT.with_borrow(Weak::upgrade)
    }

    /// Waits until the runtime next becomes idle.
    ///
    /// Call it only from a task of that runtime. For any other caller the runtime may be idle already, and the call would
    /// wait until something else wakes it.
    pub async fn next(&self) {
        self.became_idle.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtime_is_idle_only_after_all_runnable_tasks() {
        for builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
            let runtime = build_runtime(builder).unwrap();
            let notifier = IdleNotifier::of_this_thread().unwrap();
            let waiter = runtime.spawn(async move {
                let busy = tokio::spawn(async {
                    for _ in 0..1000 {
                        tokio::task::yield_now().await;
                    }
                });
                notifier.next().await;
                busy.is_finished()
            });
            assert!(runtime.block_on(waiter).unwrap());
        }
    }
}
