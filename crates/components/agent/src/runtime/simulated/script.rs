//! The annotations that say what a simulated container does.

use std::time::Duration;

use coracle_api::{Quantity, Time};
use coracle_flags::duration;
use coracle_objects::Pod;
use coracle_objects::pod::RestartPolicy;

use crate::runtime::Exit;
use crate::simulation::{Order, Orders, Rule};

const PREFIX: &str = "sim.coracle.dev/";
const KILLED: i32 = 137;
const TERMINATED: i32 = 143;

#[derive(Debug, Default)]
pub(super) struct Script {
    /// It is expected to finish, where a server is expected to stay.
    is_task: bool,
    memory_limit: Option<Quantity>,
    /// `Some(None)` is for ever.
    run_for: Option<Option<Duration>>,
    exit_code: Option<i32>,
    unready: bool,
    ready_after: Duration,
    stop_after: Duration,
    memory: Quantity,
    pub(super) pull_error: Option<String>,
    pub(super) log: Option<String>,
    ordered_end: Option<Order>,
}

/// Each annotation of ours: its setting, its container if it names one, and its value.
fn settings(pod: &Pod) -> impl Iterator<Item = (&str, Option<&str>, &str)> {
    pod.metadata.annotations.iter().filter_map(|(key, value)| {
        let key = key.strip_prefix(PREFIX)?;
        let (setting, container) = key.split_once('.').map_or((key, None), |(setting, name)| (setting, Some(name)));
        Some((setting, container, value.trim()))
    })
}

pub(crate) fn check_setting(setting: &str, value: &str) -> Result<(), String> {
    Script::default().set(setting, value)
}

pub(super) fn complaints(pod: &Pod) -> Vec<String> {
    let containers = || pod.spec.init_containers.iter().chain(&pod.spec.containers);
    let complaint = |(setting, container, value): (&str, Option<&str>, &str)| {
        let why = match container {
            Some(name) if !containers().any(|each| each.name == name) => "the pod has no such container".to_owned(),
            _ => check_setting(setting, value).err()?,
        };
        let suffix = container.map(|name| format!(".{name}")).unwrap_or_default();
        Some(format!("Ignoring the annotation {PREFIX}{setting}{suffix}: {why}"))
    };
    settings(pod).filter_map(complaint).collect()
}

impl Script {
    /// Settings that name no container are for the main ones. A malformed setting has no effect.
    pub(super) fn of(pod: &Pod, name: &str, rules: &[Rule]) -> Self {
        let spec = &pod.spec;
        let init = spec.init_containers.iter().find(|each| each.name == name);
        let container = init.or_else(|| spec.containers.iter().find(|each| each.name == name));
        let limits = container.map(|it| &it.resources).into_iter().chain([&spec.resources]);
        let mut script = Self {
            is_task: init.map_or(spec.restart_policy != RestartPolicy::Always, |init| !init.is_sidecar()),
            memory_limit: limits.filter_map(|it| it.limits.get("memory").copied()).filter(|it| !it.is_zero()).min(),
            ..Self::default()
        };
        let ruling = rules.iter().filter(|rule| container.is_some_and(|it| rule.matches(pod, it, init.is_none())));
        for (setting, value) in ruling.flat_map(|rule| &rule.settings) {
            let _ = script.set(setting, value);
        }
        // Annotations are sorted, so a container's own setting comes after the pod's.
        for (setting, _, value) in settings(pod).filter(|(_, of, _)| of.map_or(init.is_none(), |of| of == name)) {
            let _ = script.set(setting, value);
        }
        script
    }

    pub(super) fn obeying(mut self, Orders { end, ready }: Orders) -> Self {
        if let Some(ready) = ready {
            (self.unready, self.ready_after) = (!ready, Duration::ZERO);
        }
        Self { ordered_end: end, ..self }
    }

    fn set(&mut self, setting: &str, value: &str) -> Result<(), String> {
        match setting {
            "run-for" if value == "forever" => self.run_for = Some(None),
            "run-for" => self.run_for = Some(Some(duration(value).map_err(|why| why + ", or forever")?)),
            "exit-code" => {
                self.exit_code = Some(value.parse::<u8>().map_err(|_| "expected a number from 0 to 255")?.into());
            }
            "ready" => self.unready = !value.parse::<bool>().map_err(|_| "expected true or false")?,
            "ready-after" => self.ready_after = duration(value)?,
            "stop-after" => self.stop_after = duration(value)?,
            "memory" => {
                let amount = value.parse().ok().filter(|amount: &Quantity| !amount.is_negative());
                self.memory = amount.ok_or("expected an amount such as 256Mi")?;
            }
            "pull-error" => self.pull_error = Some(value.chars().take(256).collect()),
            "log" => self.log = Some(value.to_owned()),
            _ => {
                return Err(
                    "expected run-for, exit-code, ready, ready-after, stop-after, memory, log or pull-error".into()
                );
            }
        }
        Ok(())
    }

    /// How it ends if it is left alone.
    pub(super) fn exit(&self, started_at: Time) -> Option<Exit> {
        if let Some(Order::Exit(code)) = self.ordered_end {
            return Some(Exit { at: started_at, code: code.into(), out_of_memory: false });
        }
        if self.ordered_end == Some(Order::OutOfMemory) || self.memory_limit.is_some_and(|limit| self.memory > limit) {
            return Some(Exit { at: started_at, code: KILLED, out_of_memory: true });
        }
        let length = self.run_for.unwrap_or((self.is_task || self.exit_code.is_some()).then_some(Duration::ZERO))?;
        Some(Exit { at: started_at + length, code: self.exit_code.unwrap_or(0), out_of_memory: false })
    }

    /// How it ends when it is asked to. A server shuts down cleanly, but a task that is cut short has failed.
    pub(super) fn stopped(&self, asked: Time, kill_at: Time) -> Exit {
        let (done, kill_at) = (asked + self.stop_after, kill_at.max(asked));
        let (at, code) = match (done > kill_at, self.is_task) {
            (true, _) => (kill_at, KILLED),
            (false, true) => (done, TERMINATED),
            (false, false) => (done, 0),
        };
        Exit { at, code, out_of_memory: false }
    }

    pub(super) fn ready_at(&self, started_at: Time) -> Option<Time> {
        (!self.unready).then_some(started_at + self.ready_after)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    fn pod(policy: &str, settings: &[(&str, &str)]) -> Pod {
        let mut pod: Pod = parse(json!({"spec": {
            "restartPolicy": policy,
            "initContainers": [{"name": "init"}, {"name": "side", "restartPolicy": "Always"}],
            "containers": [{"name": "a", "resources": {"limits": {"memory": "1Gi"}}}, {"name": "b"}],
        }}));
        pod.metadata
            .annotations
            .extend(settings.iter().map(|(key, value)| (format!("{PREFIX}{key}"), (*value).into())));
        pod
    }

    #[test]
    fn each_container_follows_the_settings_that_are_meant_for_it() {
        for (policy, settings, expected) in [
            ("Always", &[][..], "0@0 - - -"),
            ("OnFailure", &[], "0@0 - 0@0 0@0"),
            ("Always", &[("exit-code", "3"), ("run-for.b", "1m")], "0@0 - 3@0 3@60"),
            ("Never", &[("run-for", "5s"), ("run-for.a", "forever"), ("exit-code.init", "1")], "1@0 - - 0@5"),
            ("Always", &[("memory", "2Gi")], "0@0 - 137@0 -"),
            ("Always", &[("memory", "1Gi"), ("exit-code", "256")], "0@0 - - -"),
        ] {
            let exits = ["init", "side", "a", "b"].map(|name| {
                let exit = Script::of(&pod(policy, settings), name, &[]).exit(Time::default());
                exit.map_or("-".to_owned(), |exit| format!("{}@{}", exit.code, exit.at.unix_seconds()))
            });
            assert_eq!(exits.join(" "), expected, "{settings:?}");
        }
    }

    #[test]
    fn a_malformed_annotation_is_named_with_its_fault() {
        for (setting, fault) in [
            (("run-for", "5"), "run-for: expected a duration"),
            (("ready", "yes"), "ready: expected true or false"),
            (("memory.a", "-1"), "memory.a: expected an amount"),
            (("ready.c", "true"), "ready.c: the pod has no such container"),
            (("runtime", "5s"), "runtime: expected run-for"),
        ] {
            let said = complaints(&pod("Always", &[setting, ("ready-after.init", "1s")]));
            assert!(matches!(&said[..], [only] if only.contains(fault)), "{said:?}");
        }
    }
}
