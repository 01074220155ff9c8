//! Knowing when a runtime has no task to run.

use std::cell::RefCell;
use std::io;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, Weak};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;

thread_local! {
    static BUILT_HERE: RefCell<Weak<Lulls>> = const { RefCell::new(Weak::new()) };
}

/// The moments at which every worker of one runtime has run out of tasks.
#[derive(Default)]
pub struct Lulls {
    awake: AtomicIsize,
    begun: Notify,
}

/// Builds a runtime with I/O and timers, whose [`Lulls`] the calling thread can then ask for.
pub fn runtime(mut builder: Builder) -> io::Result<Runtime> {
    let lulls = Arc::new(Lulls::default());
    let (parking, waking) = (lulls.clone(), lulls.clone());
    builder.on_thread_park(move || {
        if parking.awake.fetch_sub(1, Ordering::SeqCst) == 1 {
            parking.begun.notify_waiters();
        }
    });
    builder.on_thread_unpark(move || _ = waking.awake.fetch_add(1, Ordering::SeqCst));
    let runtime = builder.enable_all().build()?;
    lulls.awake.fetch_add(runtime.metrics().num_workers().cast_signed(), Ordering::SeqCst);
    BUILT_HERE.set(Arc::downgrade(&lulls));
    Ok(runtime)
}

impl Lulls {
    /// Those of the last [`runtime`] that this thread built.
    pub fn of_this_thread() -> Option<Arc<Self>> {
        BUILT_HERE.with_borrow(Weak::upgrade)
    }

    /// Waits for the next. Only a task of that runtime may: for anyone else it may have begun already.
    pub async fn next(&self) {
        self.begun.notified().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lull_comes_only_after_all_runnable_tasks() {
        for builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
            let (runtime, lulls) = (runtime(builder).unwrap(), Lulls::of_this_thread().unwrap());
            let waiter = runtime.spawn(async move {
                let busy = tokio::spawn(async {
                    for _ in 0..1000 {
                        tokio::task::yield_now().await;
                    }
                });
                lulls.next().await;
                busy.is_finished()
            });
            assert!(runtime.block_on(waiter).unwrap());
        }
    }
}
