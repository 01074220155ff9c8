//! A simulated container's log, worked out from its pod's status and its script, so that none is kept.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_api::Time;
use coracle_objects::pod::Terminated;
use coracle_objects::{Pod, View};
use coracle_proto::v1::{ExecSession, LogSession};
use futures::future::ready;
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;

use super::Simulated;
use super::script::Script;
use crate::runtime::{Refusal, RuntimeFuture};
use crate::streams::{Console, Log, Process, Subject};

type Line = (Time, String);

/// When a run started, and how it ended. `None` once the pod's status has forgotten it.
fn course<'a>(pod: &'a Pod, run: &str) -> Option<(Time, Option<&'a Terminated>)> {
    pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses).find_map(|status| {
        let mut ends = [&status.state, &status.last_state].into_iter().filter_map(|state| state.terminated.as_ref());
        match ends.find(|end| end.container_id == run) {
            Some(end) => Some((end.started_at?, Some(end))),
            None => Some((status.state.running.as_ref().filter(|_| status.container_id == run)?.started_at?, None)),
        }
    })
}

/// A line that begins with `+10s ` comes that long after the start, and any other with the line before it.
fn scripted(script: &str, started_at: Time) -> Vec<Line> {
    let mut delay = Duration::ZERO;
    let line = |line: &str| {
        let timed = line.strip_prefix('+').and_then(|rest| rest.split_once(' '));
        let timed = timed.and_then(|(after, text)| Some((coracle_flags::duration(after).ok()?, text)));
        let (after, text) = timed.unwrap_or((delay, line));
        delay = delay.max(after);
        (started_at + delay, text.to_owned())
    };
    script.lines().map(line).collect()
}

fn narrated(container: &str, started_at: Time, end: Option<&Terminated>) -> Vec<Line> {
    let last = end.map(|Terminated { exit_code, reason, finished_at, .. }| {
        let text = format!("Simulated container {container} exited with code {exit_code} ({reason})");
        (finished_at.unwrap_or(started_at), text)
    });
    [(started_at, format!("Simulated container {container} started"))].into_iter().chain(last).collect()
}

/// What a run has written so far.
#[derive(Default)]
struct Written {
    lines: Vec<Line>,
    next_at: Option<Time>,
    is_running: bool,
}

struct Reader<'a> {
    runtime: &'a Simulated,
    subject: Subject<'a>,
    wanted: &'a LogSession,
    /// The pod's last state, and whether it is gone.
    pod: watch::Receiver<(Arc<Pod>, bool)>,
    _subscription: coracle_client::Subscription,
    /// How many lines have been sent or skipped. `None` before the first look.
    passed: Option<usize>,
    is_done: bool,
}

impl Reader<'_> {
    fn look(&mut self) -> Written {
        let ((pod, is_gone), container) = (self.pod.borrow_and_update().clone(), self.subject.container);
        let Some((started_at, end)) = course(&pod, self.subject.run) else { return Written::default() };
        let mut lines = match Script::of(&pod, container, &self.runtime.simulation.rules()).log {
            Some(script) => scripted(&script, started_at),
            None => narrated(container, started_at, end),
        };
        let until = end.map_or(self.runtime.clock.now(), |end| end.finished_at.unwrap_or(started_at));
        let due = lines.partition_point(|(at, _)| *at <= until);
        let next_at = lines.drain(due..).next().map(|(at, _)| at);
        Written { lines, next_at, is_running: end.is_none() && !is_gone }
    }

    async fn next(&mut self) -> Option<Bytes> {
        while !self.is_done {
            let Written { lines, next_at, is_running } = self.look();
            let tail = self.wanted.tail_lines.and_then(|tail| tail.try_into().ok()).unwrap_or(usize::MAX);
            let passed = self.passed.replace(lines.len()).unwrap_or(lines.len().saturating_sub(tail));
            let since = self.wanted.since_unix_seconds.unwrap_or(i64::MIN);
            let new = lines.into_iter().skip(passed).filter(|(at, _)| at.unix_seconds() >= since);
            let stamp = |at: Time| if self.wanted.timestamps { format!("{:.9} ", at.0) } else { String::new() };
            let text: String = new.map(|(at, text)| format!("{}{text}\n", stamp(at))).collect();
            self.is_done = !(is_running && self.wanted.follow);
            if !text.is_empty() {
                return Some(text.into());
            }
            let clock = &self.runtime.clock;
            tokio::select! {
                () = ready(()), if self.is_done => {}
                _ = self.pod.changed() => {}
                // An advance need not stop for a line. It may pass the run's end, though, which the status shows first.
                _ = clock.sleep_until_coalesced(next_at.unwrap_or_default()).then(|()| clock.now_after_jump()), if next_at.is_some() => {}
            }
        }
        None
    }
}

fn refusal(what: &str) -> Refusal {
    Refusal(format!("{what} is not possible, because this node's containers are simulated: use --runtime docker"))
}

impl Console for Simulated {
    fn log<'a>(&'a self, subject: Subject<'a>, wanted: &'a LogSession) -> RuntimeFuture<'a, Log<'a>> {
        let ((states, pod), uid) = (watch::channel((subject.pod.clone(), false)), subject.pod.metadata.uid.clone());
        let _subscription = subject.pods.on_change({
            let states = states.clone();
            move |before, after| {
                let is_ours = |pod: &&Arc<Pod>| pod.metadata.uid == uid;
                if let Some(pod) = after.filter(is_ours) {
                    states.send_replace((pod.clone(), false));
                } else if let Some(pod) = before.filter(is_ours) {
                    states.send_replace((pod.clone(), true));
                }
            }
        });
        if subject.pods.get(&subject.pod.key()).is_none_or(|now| now.metadata.uid != subject.pod.metadata.uid) {
            states.send_modify(|(_, is_gone)| *is_gone = true);
        }
        let reader = Reader { runtime: self, subject, wanted, pod, _subscription, passed: None, is_done: false };
        let log = futures::stream::unfold(reader, |mut reader| async { Some((Ok(reader.next().await?), reader)) });
        ready(Ok(log.boxed())).boxed()
    }

    fn admits(&self, what: &str) -> Result<(), Refusal> {
        Err(refusal(what))
    }

    fn exec<'a>(&'a self, _: Subject<'a>, _: &'a ExecSession) -> RuntimeFuture<'a, Process<'a>> {
        ready(Err(refusal("exec").into())).boxed()
    }

    fn dial<'a>(&'a self, _: &'a Pod, _: u16) -> RuntimeFuture<'a, Process<'a>> {
        ready(Err(refusal("port-forward").into())).boxed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_times_its_lines_in_order_and_keeps_any_other_plus_sign() {
        let lines = scripted("a\r\n+1m b c\r\n\r\n+5s late\r\n+1 vote", Time::default());
        let seen: Vec<_> = lines.iter().map(|(at, text)| (at.unix_seconds(), text.as_str())).collect();
        assert_eq!(seen, [(0, "a"), (60, "b c"), (60, ""), (60, "late"), (60, "+1 vote")]);
    }
}
