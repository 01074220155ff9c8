//! What Docker shows of a pod.

use std::net::IpAddr;

use bollard::models::{ContainerInspectResponse, ContainerStateStatusEnum as State};
use coracle_api::Time;
use futures::future::try_join_all;

use crate::engine::{CONTAINER, IMAGE, IMAGE_ID, IP, NODE, RESTARTS, UID, found, label};
use crate::node_state::Shared;
use crate::tasks::VOLUMES;
use crate::termination_message;
use coracle_agent::runtime::{Exit, Run};

pub(crate) const SCHEME: &str = "docker://";
/// The exit code of a container that could not be started.
const START_ERROR: i32 = 128;

/// A sandbox that runs.
pub(crate) struct Holder {
    pub(crate) id: String,
    pub(crate) ip: IpAddr,
    pub(crate) since: Time,
    /// Where the engine's host has the pod's termination messages. A sandbox of the first release has no such volume.
    pub(crate) message_dir: Option<String>,
}

#[derive(Default)]
pub(crate) struct Observed {
    pub(crate) sandbox: Option<Holder>,
    /// Every run that Docker still has, oldest first.
    pub(crate) runs: Vec<Run>,
}

impl Shared {
    pub(crate) async fn observe(&self, uid: &str) -> anyhow::Result<Observed> {
        let listed = self.engine.containers(&[(NODE, &self.node), (UID, uid)]).await?;
        let ids = listed.iter().filter_map(|container| container.id.as_deref());
        let inspected = try_join_all(ids.map(async |id| found(self.engine.api.inspect_container(id, None).await)));
        let mut observed = Observed::default();
        for mut container in inspected.await?.into_iter().flatten() {
            let mounts = container.mounts.take().unwrap_or_default();
            let Some((run, ip)) = read(container) else { continue };
            if !run.container.is_empty() {
                observed.runs.push(run);
            } else if let (None, Some(ip)) = (run.exit, ip) {
                let id = run.id.trim_start_matches(SCHEME).to_owned();
                let messages = Some(format!("{VOLUMES}/{}", termination_message::VOLUME));
                let message_dir = mounts.into_iter().find(|it| it.destination == messages).and_then(|it| it.source);
                observed.sandbox = Some(Holder { id, ip, since: run.started_at, message_dir });
            }
        }
        observed.runs.sort_by_key(|run| run.restarts);
        Ok(observed)
    }
}

/// `None` for a container that nobody has tried to start.
fn read(container: ContainerInspectResponse) -> Option<(Run, Option<IpAddr>)> {
    let (state, labels) = (container.state?, container.config?.labels);
    let time = |text: &Option<String>| text.as_ref()?.parse::<Time>().ok().filter(|time| *time > Time::default());
    let started_at = time(&state.started_at).or(time(&container.created))?;
    let exit = |code| Exit {
        at: time(&state.finished_at).unwrap_or(started_at).max(started_at),
        code,
        out_of_memory: state.oom_killed == Some(true),
    };
    let (exit, ending) = match state.status? {
        State::CREATED => {
            let error = state.error.clone().filter(|error| !error.is_empty())?;
            (Some(exit(START_ERROR)), Some(Box::new(("StartError", error))))
        }
        _ if state.running == Some(true) => (None, None),
        _ => (Some(exit(state.exit_code?.try_into().ok()?)), None),
    };
    let run = Run {
        container: label(&labels, CONTAINER).to_owned(),
        id: format!("{SCHEME}{}", container.id?),
        image: label(&labels, IMAGE).to_owned(),
        image_id: label(&labels, IMAGE_ID).to_owned(),
        restarts: label(&labels, RESTARTS).parse().unwrap_or(0),
        started_at,
        exit,
        ending,
        ..Run::default()
    };
    Some((run, label(&labels, IP).parse().ok()))
}

/// A container's latest run, from those that Docker has and the one that was `known` before.
pub(crate) fn latest(runs: &[&Run], known: Option<Run>, now: Time) -> Option<Run> {
    let lost = |run: Run| match run.exit {
        Some(_) => run,
        None => Run {
            exit: Some(Exit { at: now, code: 137, out_of_memory: false }),
            ending: Some(Box::new(("ContainerStatusUnknown", "The container was removed from Docker".to_owned()))),
            ..run
        },
    };
    let Some((&last, earlier)) = runs.split_last() else { return known.map(lost) };
    let previous = match known {
        Some(known) if known.restarts > last.restarts => return Some(lost(known)),
        Some(known) if known.id == last.id => known.previous,
        known => {
            known.filter(|known| known.restarts + 1 == last.restarts).and_then(|it| lost(it).terminated()).map(Box::new)
        }
    };
    let kept = earlier.last().filter(|run| run.restarts + 1 == last.restarts).and_then(|run| run.terminated());
    Some(Run { previous: kept.map(Box::new).or(previous), ..last.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(restarts: i32, code: Option<i32>) -> Run {
        let exit = code.map(|code| Exit { at: Time::default(), code, out_of_memory: false });
        Run { id: restarts.to_string(), restarts, exit, ..Run::default() }
    }

    #[test]
    fn a_run_that_docker_lost_has_ended_and_still_counts() {
        for (in_docker, known, expected) in [
            (vec![run(0, Some(1)), run(1, None)], None, (1, None, Some(1))),
            (vec![run(0, Some(1))], Some(run(1, None)), (1, Some(137), None)),
            (vec![], Some(run(4, Some(0))), (4, Some(0), None)),
            (vec![run(2, None)], Some(run(1, None)), (2, None, Some(137))),
        ] {
            let last = latest(&Vec::from_iter(&in_docker), known, Time::default()).unwrap();
            assert_eq!((last.restarts, last.exit.map(|it| it.code), last.previous.map(|it| it.exit_code)), expected);
        }
    }
}
