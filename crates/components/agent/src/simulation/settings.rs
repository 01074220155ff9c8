//! Parses the settings of a simulated container, which annotations and pod rules share.

use std::time::Duration;

use coracle_api::Quantity;
use coracle_flags::duration;

use super::wildcard;

const NAMES: &str = "run-for, exit-code, ready, ready-after, stop-after, cpu, memory, log, pull-error, assume-secrets, \
                     assume-configmaps, exec-command, exec-stdout, exec-stderr or exec-exit-code";

/// What a scripted command prints and returns. The `exec-` settings of one rule, or of one set of annotations, make one.
#[derive(Debug, Default)]
pub(super) struct ExecReply {
    /// A pattern for the command's words, joined by spaces. Without one, the reply is for any command.
    command: Option<String>,
    pub(super) stdout: String,
    pub(super) stderr: String,
    pub(super) exit_code: i32,
}

/// The settings that apply to one container. Each field has the name of its annotation.
#[derive(Debug, Default)]
pub(super) struct Settings {
    /// `Some(None)` stands for `forever`.
    pub(super) run_for: Option<Option<Duration>>,
    pub(super) exit_code: Option<i32>,
    /// The opposite of the setting `ready`.
    pub(super) unready: bool,
    pub(super) ready_after: Duration,
    pub(super) stop_after: Duration,
    pub(super) cpu: Quantity,
    pub(super) memory: Quantity,
    pub(super) pull_error: Option<String>,
    pub(super) log: Option<String>,
    /// The kind and the name pattern of each object that the pod starts without. Unlike the other settings, these add
    /// up, so that each chart can have a rule of its own.
    assumed: Vec<(&'static str, String)>,
    /// The replies of the earlier sources, oldest first.
    earlier_replies: Vec<ExecReply>,
    /// The reply of the current source.
    reply: Option<ExecReply>,
}

fn exit_code(value: &str) -> Result<i32, &'static str> {
    value.parse::<u8>().map(Into::into).map_err(|_| "expected a number from 0 to 255")
}

fn amount(value: &str, example: &str) -> Result<Quantity, String> {
    let amount = value.parse().ok().filter(|amount: &Quantity| !amount.is_negative());
    amount.ok_or_else(|| format!("expected an amount such as {example}"))
}

impl Settings {
    /// Begins the settings of the next rule or set of annotations.
    pub(super) fn begin_source(&mut self) {
        self.earlier_replies.extend(self.reply.take());
    }

    /// Returns the newest reply that is for this command.
    pub(super) fn reply_to(&self, command: &str) -> Option<&ExecReply> {
        let is_for_command =
            |reply: &&ExecReply| reply.command.as_ref().is_none_or(|pattern| wildcard::matches(pattern, command));
        self.earlier_replies.iter().chain(&self.reply).rfind(is_for_command)
    }

    /// Returns whether the pod starts without the `secret` or the `configmap` of this name.
    pub(super) fn assumes(&self, kind: &str, name: &str) -> bool {
        self.assumed.iter().any(|(assumed, pattern)| *assumed == kind && wildcard::matches(pattern, name))
    }

    fn assume(&mut self, kind: &'static str, list: &str) -> Result<(), &'static str> {
        let patterns = || list.split([',', '\n']).map(str::trim).filter(|pattern| !pattern.is_empty());
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'*');
        if patterns().next().is_none() || !patterns().flat_map(str::bytes).all(is_allowed) {
            return Err("expected names without a namespace, such as hook-tls,redis-*");
        }
        self.assumed.extend(patterns().map(|pattern| (kind, pattern.to_owned())));
        Ok(())
    }

    /// Parses one setting. If it is invalid, nothing changes and the error says what was expected.
    pub(super) fn set(&mut self, setting: &str, value: &str) -> Result<(), String> {
        match setting {
            "run-for" if value == "forever" => self.run_for = Some(None),
            "run-for" => self.run_for = Some(Some(duration(value).map_err(|problem| problem + ", or forever")?)),
            "exit-code" => self.exit_code = Some(exit_code(value)?),
            "ready" => self.unready = !value.parse::<bool>().map_err(|_| "expected true or false")?,
            "ready-after" => self.ready_after = duration(value)?,
            "stop-after" => self.stop_after = duration(value)?,
            "cpu" => self.cpu = amount(value, "250m")?,
            "memory" => self.memory = amount(value, "256Mi")?,
            "pull-error" => self.pull_error = Some(value.chars().take(256).collect()),
            "log" => self.log = Some(value.to_owned()),
            "assume-secrets" => self.assume("secret", value)?,
            "assume-configmaps" => self.assume("configmap", value)?,
            "exec-command" if value.is_empty() => {
                return Err("expected a command, in which * stands for any text".into());
            }
            "exec-command" => self.reply.get_or_insert_default().command = Some(value.to_owned()),
            "exec-stdout" => self.reply.get_or_insert_default().stdout = value.to_owned(),
            "exec-stderr" => self.reply.get_or_insert_default().stderr = value.to_owned(),
            "exec-exit-code" => self.reply.get_or_insert_default().exit_code = exit_code(value)?,
            _ => return Err(format!("expected {NAMES}")),
        }
        Ok(())
    }
}

/// Fails if the setting is unknown or its value is invalid.
pub(super) fn validate_setting(setting: &str, value: &str) -> Result<(), String> {
    Settings::default().set(setting, value)
}
