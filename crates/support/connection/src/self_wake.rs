//! Polls a connection again at once when it has woken itself.
//!
//! hyper passes a request's body through a channel whose two ends are in the same task, so every write wakes the task that
//! is already running. tokio treats that as a yield: it wakes another worker, which often takes the connection to a core
//! whose caches are cold.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};

use futures::task::AtomicWaker;

/// A future that still wakes itself after this many polls is yielding on purpose, and must let other tasks run.
const MAX_POLLS: usize = 2;

const IDLE: u8 = 0;
const POLLING: u8 = 1;
const WOKEN_WHILE_POLLING: u8 = 2;

#[derive(Default)]
struct DeferringWaker {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for DeferringWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let defer = |state| (state != IDLE).then_some(WOKEN_WHILE_POLLING);
        if self.state.fetch_update(SeqCst, SeqCst, defer).is_err() {
            self.task.wake();
        }
    }
}

/// Awaits `future`. A wake-up that comes during a poll causes another poll, without going through the scheduler.
pub(crate) async fn absorb_self_wakes<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    let shared = Arc::new(DeferringWaker::default());
    let waker = Waker::from(shared.clone());
    poll_fn(|context| {
        shared.task.register(context.waker());
        for _ in 0..MAX_POLLS {
            shared.state.swap(POLLING, SeqCst);
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            if shared.state.swap(IDLE, SeqCst) == POLLING || poll.is_ready() {
                return poll;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::atomic::AtomicUsize;

    use parking_lot::Mutex;

    use super::*;

    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    #[test]
    fn only_a_repeated_or_a_later_wake_up_reaches_the_task() {
        for (self_wakes, task_wakes) in [(0, 0), (1, 0), (usize::MAX, 1)] {
            let saved = Mutex::new(Waker::noop().clone());
            let mut polls = 0;
            let future = pin!(poll_fn(|context| {
                polls += 1;
                if polls <= self_wakes {
                    context.waker().wake_by_ref();
                }
                *saved.lock() = context.waker().clone();
                Poll::<()>::Pending
            }));
            let count = Arc::new(Count::default());
            let task = Waker::from(count.clone());
            assert!(pin!(absorb_self_wakes(future)).poll(&mut Context::from_waker(&task)).is_pending());
            assert_eq!(count.0.load(SeqCst), task_wakes);
            saved.lock().wake_by_ref();
            assert_eq!(count.0.load(SeqCst), task_wakes + 1);
            assert_eq!(polls, MAX_POLLS.min(self_wakes.saturating_add(1)));
        }
    }
}
