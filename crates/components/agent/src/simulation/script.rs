//! Works out from a container's settings when it becomes ready and how it exits.

use std::time::Duration;

use coracle_api::{Quantity, Time};
use coracle_objects::Pod;
use coracle_objects::pod::{Container, RestartPolicy};

use super::control::{ContainerCommand, ContainerCommands};
use super::rule::PodRule;
use super::settings::{Settings, validate_setting};
use crate::lifecycle::{ContainerKind, PodContainer, VOLUME_PREFIX, pod_containers};
use crate::runtime::{ContainerExit, Usage};

const ANNOTATION_PREFIX: &str = "sim.coracle.dev/";
/// The exit code of a process that SIGKILL has ended.
const SIGKILL_EXIT_CODE: i32 = 137;
/// The exit code of a process that SIGTERM has ended.
const SIGTERM_EXIT_CODE: i32 = 143;

/// The behaviour of one simulated container.
#[derive(Debug, Default)]
pub(super) struct Script {
    /// Whether the container is expected to finish, like an init container or a Job's. Otherwise it runs like a server.
    is_task: bool,
    cpu_limit: Option<Quantity>,
    memory_limit: Option<Quantity>,
    pub(super) settings: Settings,
    /// A command to exit now.
    exit_command: Option<ContainerCommand>,
}

/// Returns each `sim.coracle.dev/` annotation as its setting, the container that it names if any, and its value.
fn annotation_settings(pod: &Pod) -> impl Iterator<Item = (&str, Option<&str>, &str)> {
    pod.metadata.annotations.iter().filter_map(|(key, value)| {
        let key = key.strip_prefix(ANNOTATION_PREFIX)?;
        let (setting, container) = key.split_once('.').map_or((key, None), |(setting, name)| (setting, Some(name)));
        let is_verbatim = matches!(setting, "exec-stdout" | "exec-stderr");
        Some((setting, container, if is_verbatim { value.as_str() } else { value.trim() }))
    })
}

/// Returns a message for each annotation that is invalid.
pub(super) fn invalid_annotations(pod: &Pod) -> Vec<String> {
    let describe = |(setting, container, value): (&str, Option<&str>, &str)| {
        let problem = match container {
            Some(name) if setting == "pull-error" && name.starts_with(VOLUME_PREFIX) => {
                let mut volumes = pod.spec.volumes.iter().filter(|volume| volume.image.is_some());
                let exists = volumes.any(|volume| name.strip_prefix(VOLUME_PREFIX) == Some(volume.name.as_str()));
                (!exists).then(|| "the pod has no such image volume".to_owned())?
            }
            Some(name) if !pod.spec.all_containers().any(|container| container.name == name) => {
                "the pod has no such container".to_owned()
            }
            _ => validate_setting(setting, value).err()?,
        };
        let suffix = container.map(|name| format!(".{name}")).unwrap_or_default();
        Some(format!("Ignoring the annotation {ANNOTATION_PREFIX}{setting}{suffix}: {problem}"))
    };
    annotation_settings(pod).filter_map(describe).collect()
}

impl Script {
    /// Collects the settings for the container with this name. Those that name no container are for the regular
    /// containers. An invalid setting has no effect.
    pub(super) fn for_container(pod: &Pod, name: &str, rules: &[PodRule]) -> Self {
        let container = pod_containers(pod).find(|container| container.spec.name == name);
        container.map(|container| Self::collect(pod, container, rules)).unwrap_or_default()
    }

    /// Collects the settings for the pull of a container's image or of a volume's. As for an ephemeral container, a
    /// rule applies to a volume only if it names the volume or its image.
    pub(super) fn for_pull(pod: &Pod, source: &Container, rules: &[PodRule]) -> Self {
        if source.name.starts_with(VOLUME_PREFIX) {
            return Self::collect(pod, PodContainer { spec: source, kind: ContainerKind::Ephemeral }, rules);
        }
        Self::for_container(pod, &source.name, rules)
    }

    fn collect(pod: &Pod, container: PodContainer, rules: &[PodRule]) -> Self {
        let name = container.spec.name.as_str();
        let limit = |resource| {
            let limits =
                [&container.spec.resources, &pod.spec.resources].map(|each| each.limits.get(resource).copied());
            limits.into_iter().flatten().filter(|limit| !limit.is_zero()).min()
        };
        let is_task = match container.kind {
            ContainerKind::Init => true,
            ContainerKind::Regular => {
                container.spec.restart_policy.unwrap_or(pod.spec.restart_policy) != RestartPolicy::Always
            }
            ContainerKind::Sidecar | ContainerKind::Ephemeral => false,
        };
        let mut settings = Settings::default();
        for rule in rules.iter().filter(|rule| rule.matches(pod, container)) {
            settings.begin_source();
            rule.settings.iter().for_each(|(setting, value)| drop(settings.set(setting, value)));
        }
        // The annotations for all regular containers come before the container's own.
        for target in (container.kind == ContainerKind::Regular).then_some(None).into_iter().chain([Some(name)]) {
            settings.begin_source();
            let annotations = annotation_settings(pod).filter(|(_, named, _)| *named == target);
            annotations.for_each(|(setting, _, value)| drop(settings.set(setting, value)));
        }
        Self { is_task, cpu_limit: limit("cpu"), memory_limit: limit("memory"), settings, exit_command: None }
    }

    /// Returns what the container uses while it runs. It is throttled at its CPU limit.
    pub(super) fn usage(&self) -> Usage {
        let cpu = self.cpu_limit.map_or(self.settings.cpu, |limit| limit.min(self.settings.cpu));
        Usage {
            cpu_nanocores: cpu.millis().unsigned_abs().saturating_mul(1_000_000),
            memory_bytes: self.settings.memory.units().unsigned_abs(),
        }
    }

    /// Applies a test's commands, which override the settings.
    pub(super) fn with_commands(mut self, ContainerCommands { exit, ready }: ContainerCommands) -> Self {
        if let Some(ready) = ready {
            self.settings.unready = !ready;
            self.settings.ready_after = Duration::ZERO;
        }
        Self { exit_command: exit, ..self }
    }

    /// Returns how the container exits by itself, or `None` if it runs for ever.
    pub(super) fn exit(&self, started_at: Time) -> Option<ContainerExit> {
        if let Some(ContainerCommand::Exit(code)) = self.exit_command {
            return Some(ContainerExit { at: started_at, code: code.into(), out_of_memory: false });
        }
        if self.exit_command == Some(ContainerCommand::OutOfMemory)
            || self.memory_limit.is_some_and(|limit| self.settings.memory > limit)
        {
            return Some(ContainerExit { at: started_at, code: SIGKILL_EXIT_CODE, out_of_memory: true });
        }
        let length = self
            .settings
            .run_for
            .unwrap_or((self.is_task || self.settings.exit_code.is_some()).then_some(Duration::ZERO))?;
        Some(ContainerExit {
            at: started_at + length,
            code: self.settings.exit_code.unwrap_or(0),
            out_of_memory: false,
        })
    }

    /// Returns how the container exits when it is asked to stop. A server shuts down cleanly, but a task that is
    /// interrupted has failed.
    pub(super) fn exit_when_stopped(&self, requested_at: Time, kill_at: Time) -> ContainerExit {
        let stopped_at = requested_at + self.settings.stop_after;
        let kill_at = kill_at.max(requested_at);
        let (at, code) = match (stopped_at > kill_at, self.is_task) {
            (true, _) => (kill_at, SIGKILL_EXIT_CODE),
            (false, true) => (stopped_at, SIGTERM_EXIT_CODE),
            (false, false) => (stopped_at, 0),
        };
        ContainerExit { at, code, out_of_memory: false }
    }

    /// Returns when the container becomes ready, or `None` if it never does.
    pub(super) fn ready_at(&self, started_at: Time) -> Option<Time> {
        (!self.settings.unready).then_some(started_at + self.settings.ready_after)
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
            .extend(settings.iter().map(|(key, value)| (format!("{ANNOTATION_PREFIX}{key}"), (*value).into())));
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
                let exit = Script::for_container(&pod(policy, settings), name, &[]).exit(Time::default());
                exit.map_or("-".to_owned(), |exit| format!("{}@{}", exit.code, exit.at.unix_seconds()))
            });
            assert_eq!(exits.join(" "), expected, "{settings:?}");
        }
    }

    fn rule(settings: &[(&str, &str)]) -> PodRule {
        let settings = settings.iter().map(|(setting, value)| ((*setting).to_owned(), (*value).to_owned())).collect();
        PodRule::new(String::new(), Default::default(), String::new(), settings).unwrap()
    }

    #[test]
    fn each_source_has_its_own_reply_and_the_newest_that_matches_wins() {
        let rules = [
            rule(&[("exec-exit-code", "127")]),
            rule(&[("exec-command", "ls *"), ("exec-stdout", "rule")]),
            rule(&[("exec-command", "id"), ("exec-stdout", "rule")]),
        ];
        let pod = pod("Always", &[("exec-command.a", "ls /"), ("exec-stdout.a", " own\n")]);
        let settings = Script::for_container(&pod, "a", &rules).settings;
        for (command, expected) in
            [("ls /", (" own\n", 0)), ("ls -l", ("rule", 0)), ("id", ("rule", 0)), ("w", ("", 127))]
        {
            let reply = settings.reply_to(command).unwrap();
            assert_eq!((reply.stdout.as_str(), reply.exit_code), expected, "{command}");
        }
        assert!(Script::for_container(&pod, "side", &rules).settings.reply_to("id").is_none());
    }

    #[test]
    fn the_assumed_objects_of_all_sources_add_up() {
        let rules = [rule(&[("assume-secrets", "a, *-tls")]), rule(&[("assume-configmaps", "b")])];
        let settings = Script::for_container(&pod("Always", &[("assume-secrets", "c")]), "a", &rules).settings;
        assert_eq!(["a", "b", "c", "x-tls"].map(|name| settings.assumes("secret", name)), [true, false, true, true]);
        assert_eq!(["a", "b"].map(|name| settings.assumes("configmap", name)), [false, true]);
    }

    #[test]
    fn a_container_uses_what_is_scripted_up_to_its_cpu_limit() {
        let mut pod = pod("Always", &[("cpu", "1500m"), ("memory", "1Mi")]);
        pod.spec.containers[1].resources = parse(json!({"limits": {"cpu": "1"}}));
        let usage = ["side", "a", "b"].map(|name| Script::for_container(&pod, name, &[]).usage());
        let figures = usage.map(|usage| (usage.cpu_nanocores, usage.memory_bytes));
        assert_eq!(figures, [(0, 0), (1_500_000_000, 1 << 20), (1_000_000_000, 1 << 20)]);
    }

    #[test]
    fn an_invalid_annotation_is_named_with_its_problem() {
        for (setting, expected) in [
            (("run-for", "5"), "run-for: expected a duration"),
            (("ready", "yes"), "ready: expected true or false"),
            (("memory.a", "-1"), "memory.a: expected an amount"),
            (("assume-secrets", "system/tls"), "assume-secrets: expected names without a namespace"),
            (("ready.c", "true"), "ready.c: the pod has no such container"),
            (("runtime", "5s"), "runtime: expected run-for"),
        ] {
            let messages = invalid_annotations(&pod("Always", &[setting, ("ready-after.init", "1s")]));
            assert!(matches!(&messages[..], [only] if only.contains(expected)), "{messages:?}");
        }
    }
}
