//! The log of a simulated container. It is computed from the pod's status and the container's script, so none is
//! stored.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_api::Time;
use coracle_objects::pod::Terminated;
use coracle_objects::{Pod, View};
use coracle_proto::v1::LogSession;
use futures::future::ready;
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;

use super::runtime::SimulatedRuntime;
use super::script::Script;
use crate::runtime::{LogStream, StreamTarget};

/// A line of the log, with the time at which it is written.
type Line = (Time, String);

/// Returns when an instance started and, if it has ended, how. Returns `None` once the pod's status has no record of
/// it.
fn start_and_end<'a>(pod: &'a Pod, instance_id: &str) -> Option<(Time, Option<&'a Terminated>)> {
    pod.status.all_container_statuses().find_map(|status| {
        let mut ends = [&status.state, &status.last_state].into_iter().filter_map(|state| state.terminated.as_deref());
        match ends.find(|end| end.container_id == instance_id) {
            Some(end) => Some((end.started_at?, Some(end))),
            None => {
                Some((status.state.running.as_ref().filter(|_| status.container_id == instance_id)?.started_at?, None))
            }
        }
    })
}

/// Parses the `log` setting. A line that begins with a delay such as `+10s ` is written that long after the start, and
/// any other together with the line before it.
fn scripted_lines(script: &str, started_at: Time) -> Vec<Line> {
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

/// Returns the log of a container without a `log` setting, which says when it started and how it exited.
fn default_lines(container: &str, started_at: Time, end: Option<&Terminated>) -> Vec<Line> {
    let last = end.map(|Terminated { exit_code, reason, finished_at, .. }| {
        let text = format!("Simulated container {container} exited with code {exit_code} ({reason})");
        (finished_at.unwrap_or(started_at), text)
    });
    [(started_at, format!("Simulated container {container} started"))].into_iter().chain(last).collect()
}

/// What an instance has written so far.
#[derive(Default)]
struct LogContents {
    lines: Vec<Line>,
    /// When it will write its next line.
    next_at: Option<Time>,
    is_running: bool,
}

/// The state of one request for a log.
struct LogReader<'a> {
    runtime: &'a SimulatedRuntime,
    target: StreamTarget<'a>,
    options: LogSession,
    /// The latest version of the pod, and whether it has been deleted.
    pod: watch::Receiver<(Arc<Pod>, bool)>,
    _subscription: coracle_client::Subscription,
    /// How many lines have been sent or skipped.
    lines_consumed: usize,
    is_done: bool,
}

impl LogReader<'_> {
    fn contents(&mut self) -> LogContents {
        let (pod, is_gone) = self.pod.borrow_and_update().clone();
        let container = self.target.container;
        let Some((started_at, end)) = start_and_end(&pod, self.target.instance_id) else {
            return LogContents::default();
        };
        let mut lines = match Script::for_container(&pod, container, &self.runtime.simulation.rules()).settings.log {
            Some(script) => scripted_lines(&script, started_at),
            None => default_lines(container, started_at, end),
        };
        let until = end.map_or(self.runtime.clock.now(), |end| end.finished_at.unwrap_or(started_at));
        let due = lines.partition_point(|(at, _)| *at <= until);
        let next_at = lines.drain(due..).next().map(|(at, _)| at);
        LogContents { lines, next_at, is_running: end.is_none() && !is_gone }
    }

    /// Returns the next lines, or `None` at the end of the log. When following, it waits for them.
    async fn next(&mut self) -> Option<Bytes> {
        while !self.is_done {
            let LogContents { lines, next_at, is_running } = self.contents();
            let lines_consumed = std::mem::replace(&mut self.lines_consumed, lines.len());
            let since = self.options.since_unix_seconds.unwrap_or(i64::MIN);
            let new = lines.into_iter().skip(lines_consumed).filter(|(at, _)| at.unix_seconds() >= since);
            let stamp = |at: Time| if self.options.timestamps { format!("{:.9} ", at.0) } else { String::new() };
            let text: String = new.map(|(at, text)| format!("{}{text}\n", stamp(at))).collect();
            self.is_done = !(is_running && self.options.follow);
            if !text.is_empty() {
                return Some(text.into());
            }
            let clock = &self.runtime.clock;
            // Advancing the clock does not have to pause for a log line. The jump may pass the instance's exit, though,
            // so wait for the jump to end: by then the pod's status shows the exit, and no later line is sent.
            let next_line_due =
                clock.sleep_until_coalesced(next_at.unwrap_or_default()).then(|()| clock.now_after_jump());
            tokio::select! {
                () = ready(()), if self.is_done => {}
                _ = self.pod.changed() => {}
                _ = next_line_due, if next_at.is_some() => {}
            }
        }
        None
    }
}

/// Reads the log of a container instance.
pub(super) fn read<'a>(runtime: &'a SimulatedRuntime, target: StreamTarget<'a>, options: LogSession) -> LogStream<'a> {
    let (pod_sender, pod) = watch::channel((target.pod.clone(), false));
    let uid = target.pod.metadata.uid.clone();
    let _subscription = target.pods.on_change({
        let pod_sender = pod_sender.clone();
        move |before, after| {
            let is_same_pod = |pod: &&Arc<Pod>| pod.metadata.uid == uid;
            if let Some(pod) = after.filter(is_same_pod) {
                pod_sender.send_replace((pod.clone(), false));
            } else if let Some(pod) = before.filter(is_same_pod) {
                pod_sender.send_replace((pod.clone(), true));
            }
        }
    });
    // The pod may have been deleted before the subscription began.
    if target.pods.get(&target.pod.key()).is_none_or(|cached| cached.metadata.uid != target.pod.metadata.uid) {
        pod_sender.send_modify(|(_, is_gone)| *is_gone = true);
    }
    let mut reader = LogReader { runtime, target, options, pod, _subscription, lines_consumed: 0, is_done: false };
    // The tail is counted now, so that no line is skipped that appears before the client's first read.
    if let Some(tail) = options.tail_lines {
        reader.lines_consumed = reader.contents().lines.len().saturating_sub(tail.try_into().unwrap_or(usize::MAX));
    }
    futures::stream::unfold(reader, |mut reader| async { Some((Ok(reader.next().await?), reader)) }).boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_times_its_lines_in_order_and_keeps_any_other_plus_sign() {
        let lines = scripted_lines("a\r\n+1m b c\r\n\r\n+5s late\r\n+1 vote", Time::default());
        let seen: Vec<_> = lines.iter().map(|(at, text)| (at.unix_seconds(), text.as_str())).collect();
        assert_eq!(seen, [(0, "a"), (60, "b c"), (60, ""), (60, "late"), (60, "+1 vote")]);
    }
}
