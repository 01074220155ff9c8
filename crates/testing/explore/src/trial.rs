//! The ways to disturb a controller, and the replay string that names each trial.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::state::ObjectId;
use crate::steps::Steps;

/// A kind of disturbance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Pattern {
    /// Change nothing
    #[value(skip)]
    Undisturbed,
    /// Kill the controller after a write
    Crash,
    /// Answer a write with an error
    FailedWrite,
    /// Store a write and lose its reply
    LostReply,
    /// Keep the controller's own write from its cache
    StaleCache,
    /// Restart the controller onto an old list
    StaleRestart,
    /// Run steps while the controller is down
    MissedSteps,
    /// Reach the same spec by another path
    OtherPath,
    /// Apply a bad spec and take it back
    BadSpec,
    /// Delete an object that the controller made
    DeletedChild,
    /// Restart the controller when it has nothing to do
    RestartAtRest,
}

/// One of the controller's writes. It is named by what it does and never by time, so that any run can find it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Trigger {
    pub(crate) step: usize,
    /// With any subresource, as in `patch/status`.
    pub(crate) verb: String,
    /// Counts, from 1, the writes of this step with this verb and object that changed something.
    pub(crate) occurrence: usize,
    pub(crate) object: ObjectId,
}

/// What happens at a [`Trigger`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum WriteFault {
    Crash,
    Fail,
    LoseReply,
    /// The watch events of the write's kind are held back, from this write on, until the controller is idle.
    HoldEvents,
}

/// A new value for one field of an object that a step applies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SpecChange {
    /// The change is made after this step.
    pub(crate) step: usize,
    /// The object's index among those that the steps have applied by then.
    pub(crate) index: usize,
    /// A JSON pointer, such as `/spec/replicas`.
    pub(crate) pointer: String,
    pub(crate) value: Value,
    /// Whether the value is meant to be invalid.
    pub(crate) is_bad: bool,
}

/// One run, with at most one disturbance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Trial {
    /// Records the state after each step, for the baseline.
    Learn,
    /// Runs the steps undisturbed, to see whether the controller differs from the baseline by itself.
    Undisturbed,
    /// Goes on watching after a step, to see whether the baseline was taken too early.
    Idle {
        step: usize,
    },
    AtWrite(WriteFault, Trigger),
    /// Takes `step` back, and restarts the controller onto the state just before its `delete`-th delete of that step.
    /// If `delete` is 0, takes nothing back, and restarts it onto the state before the step.
    StaleRestart {
        step: usize,
        delete: usize,
    },
    MissedSteps {
        first: usize,
        last: usize,
    },
    /// Applies what the steps up to this one add up to, all at once.
    SkipTo {
        step: usize,
    },
    /// Applies the objects of the earlier steps again after this one.
    Revert {
        step: usize,
    },
    /// Changes one field, and changes it back.
    ChangeSpec(SpecChange),
    DeleteChild {
        step: usize,
        object: ObjectId,
    },
    RestartAtRest {
        step: usize,
    },
}

/// What a replay string says. Users keep these strings in tests, so their form must not change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Replay {
    pub(crate) trial: Trial,
    /// The quiet period, if the exploration had to raise it. With a shorter one, a replay would learn another baseline.
    pub(crate) quiet: Option<Duration>,
}

const WRITE_FAULT_NAMES: [(WriteFault, &str); 4] = [
    (WriteFault::Crash, "crash"),
    (WriteFault::Fail, "fail"),
    (WriteFault::LoseReply, "lose-reply"),
    (WriteFault::HoldEvents, "stale-cache"),
];

impl Trial {
    pub(crate) fn pattern(&self) -> Pattern {
        match self {
            Self::Learn | Self::Undisturbed | Self::Idle { .. } => Pattern::Undisturbed,
            Self::AtWrite(WriteFault::Crash, _) => Pattern::Crash,
            Self::AtWrite(WriteFault::Fail, _) => Pattern::FailedWrite,
            Self::AtWrite(WriteFault::LoseReply, _) => Pattern::LostReply,
            Self::AtWrite(WriteFault::HoldEvents, _) => Pattern::StaleCache,
            Self::StaleRestart { .. } => Pattern::StaleRestart,
            Self::MissedSteps { .. } => Pattern::MissedSteps,
            Self::ChangeSpec(change) if change.is_bad => Pattern::BadSpec,
            Self::SkipTo { .. } | Self::Revert { .. } | Self::ChangeSpec(_) => Pattern::OtherPath,
            Self::DeleteChild { .. } => Pattern::DeletedChild,
            Self::RestartAtRest { .. } => Pattern::RestartAtRest,
        }
    }

    /// Whether this trial can be run with these steps. A replay string may come from other steps.
    pub(crate) fn fits(&self, steps: &Steps) -> bool {
        let exists = |step: usize| (1..=steps.last()).contains(&step);
        match *self {
            Self::Learn | Self::Undisturbed => true,
            Self::AtWrite(_, Trigger { step, .. })
            | Self::Idle { step }
            | Self::StaleRestart { step, .. }
            | Self::DeleteChild { step, .. }
            | Self::RestartAtRest { step } => exists(step),
            Self::MissedSteps { first, last } => exists(first) && exists(last) && first <= last,
            Self::SkipTo { step } => exists(step) && steps.only_apply_until(step),
            Self::Revert { step } => exists(step) && steps.can_revert(step),
            Self::ChangeSpec(SpecChange { step, index, .. }) => exists(step) && index < steps.applied_by(step).len(),
        }
    }

    /// Says in a sentence what this trial does.
    pub(crate) fn describe(&self, steps: &Steps) -> String {
        let named = |step: &usize| steps.describe(*step);
        match self {
            Self::Learn | Self::Undisturbed => "Ran the steps with no disturbance.".to_owned(),
            Self::Idle { step } => format!("Left the controller alone after {}.", named(step)),
            Self::AtWrite(fault, trigger) => {
                let during = named(&trigger.step);
                match fault {
                    WriteFault::Crash => format!(
                        "During {during}, killed the controller right after its {trigger}, and started it again."
                    ),
                    WriteFault::Fail => {
                        format!("During {during}, answered the controller's {trigger} with a 500, and stored nothing.")
                    }
                    WriteFault::LoseReply => {
                        format!("During {during}, stored the controller's {trigger}, but answered with a 504.")
                    }
                    WriteFault::HoldEvents => format!(
                        "During {during}, held back the watch events for the controller's own {trigger} until it was idle."
                    ),
                }
            }
            Self::StaleRestart { step, delete: 0 } => format!(
                "After {}, restarted the controller, and answered its lists at resourceVersion=0 with the state before that step.",
                named(step)
            ),
            Self::StaleRestart { step, .. } => format!(
                "After {}, applied the earlier steps' objects again. Then restarted the controller, and answered its lists at \
                 resourceVersion=0 with the state during that step.",
                named(step)
            ),
            Self::MissedSteps { first, last } if first == last => {
                format!("Ran {} while the controller was down.", named(first))
            }
            Self::MissedSteps { first, last } => {
                format!("Ran {} and {} while the controller was down.", named(first), named(last))
            }
            Self::SkipTo { step } => format!(
                "Applied the objects of {} without their earlier versions. The same spec should give the same result.",
                named(step)
            ),
            Self::Revert { step } => format!(
                "After {}, went back to {}. The same spec should give the same result.",
                named(step),
                named(&(step - 1))
            ),
            Self::ChangeSpec(SpecChange { step, index, pointer, value, .. }) => {
                let manifest = &steps.applied_by(*step)[*index];
                let kind = manifest.object["kind"].as_str().unwrap_or_default();
                let field = pointer.trim_start_matches('/').replace('/', ".");
                format!(
                    "After {}, set {field} of {kind} {} to {value}, and then took that back.",
                    named(step),
                    manifest.name()
                )
            }
            Self::DeleteChild { step, object } => {
                format!("After {}, deleted {object}, which the controller had made.", named(step))
            }
            Self::RestartAtRest { step } => {
                format!("After {}, restarted the controller while it had nothing to do.", named(step))
            }
        }
    }
}

/// The name that `--only` takes.
impl fmt::Display for Pattern {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(clap::ValueEnum::to_possible_value(self).as_ref().map_or("undisturbed", |value| value.get_name()))
    }
}

/// Such as `create of ConfigMap/default/web`.
impl fmt::Display for Trigger {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.verb.split_once('/') {
            Some((verb, subresource)) => write!(out, "{verb} of the {subresource} of {}", self.object)?,
            None => write!(out, "{} of {}", self.verb, self.object)?,
        }
        if self.occurrence > 1 { write!(out, " (number {} of those)", self.occurrence) } else { Ok(()) }
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.quiet {
            Some(quiet) => write!(out, "quiet:{}s:{}", quiet.as_secs_f64().ceil(), self.trial),
            None => self.trial.fmt(out),
        }
    }
}

impl FromStr for Replay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(match text.strip_prefix("quiet:").and_then(|rest| rest.split_once(':')) {
            Some((quiet, trial)) => Self { trial: trial.parse()?, quiet: Some(coracle_flags::period(quiet)?) },
            None => Self { trial: text.parse()?, quiet: None },
        })
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Learn => write!(out, "clean"),
            Self::Undisturbed => write!(out, "undisturbed"),
            Self::Idle { step } => write!(out, "idle:{step}"),
            Self::AtWrite(fault, Trigger { step, verb, occurrence, object }) => {
                let name = WRITE_FAULT_NAMES.iter().find(|(each, _)| each == fault).map_or("", |(_, name)| name);
                write!(out, "{name}:{step}:{verb}:{occurrence}:{object}")
            }
            Self::StaleRestart { step, delete } => write!(out, "stale-restart:{step}:{delete}"),
            Self::MissedSteps { first, last } => write!(out, "miss:{first}:{last}"),
            Self::SkipTo { step } => write!(out, "skip-to:{step}"),
            Self::Revert { step } => write!(out, "revert:{step}"),
            Self::ChangeSpec(SpecChange { step, index, pointer, value, is_bad }) => {
                write!(out, "{}:{step}:{index}:{pointer}={value}", if *is_bad { "bad-spec" } else { "change-spec" })
            }
            Self::DeleteChild { step, object } => write!(out, "delete-child:{step}:{object}"),
            Self::RestartAtRest { step } => write!(out, "restart:{step}"),
        }
    }
}

impl FromStr for Trial {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse(text).ok_or("expected the replay string of a finding, such as crash:1:create:1:Secret/default/db")
    }
}

/// An object's name may contain colons, so it always comes last.
fn parse(text: &str) -> Option<Trial> {
    let (name, rest) = text.split_once(':').unwrap_or((text, ""));
    let (step, rest) = rest.split_once(':').unwrap_or((rest, ""));
    let step = step.parse().ok();
    Some(match (name, rest) {
        ("clean", "") => Trial::Learn,
        ("undisturbed", "") => Trial::Undisturbed,
        ("idle", "") => Trial::Idle { step: step? },
        ("stale-restart", delete) => Trial::StaleRestart { step: step?, delete: delete.parse().ok()? },
        ("miss", last) => Trial::MissedSteps { first: step?, last: last.parse().ok()? },
        ("skip-to", "") => Trial::SkipTo { step: step? },
        ("revert", "") => Trial::Revert { step: step? },
        ("restart", "") => Trial::RestartAtRest { step: step? },
        ("delete-child", object) if object.contains('/') => {
            Trial::DeleteChild { step: step?, object: object.to_owned() }
        }
        ("change-spec" | "bad-spec", change) => {
            let (index, assignment) = change.split_once(':')?;
            let (pointer, value) = assignment.split_once('=')?;
            Trial::ChangeSpec(SpecChange {
                step: step?,
                index: index.parse().ok()?,
                pointer: pointer.to_owned(),
                value: serde_json::from_str(value).ok()?,
                is_bad: name == "bad-spec",
            })
        }
        _ => {
            let (fault, _) = WRITE_FAULT_NAMES.iter().find(|(_, each)| *each == name)?;
            let [verb, occurrence, object] = Vec::from_iter(rest.splitn(3, ':'))[..] else { return None };
            let occurrence = occurrence.parse().ok()?;
            Trial::AtWrite(
                *fault,
                Trigger { step: step?, verb: verb.to_owned(), occurrence, object: object.to_owned() },
            )
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_replay_string_reads_back() {
        for text in [
            "clean",
            "idle:2",
            "crash:1:patch/status:2:Widget.example.com/default/a",
            "lose-reply:3:create:1:ClusterRole/system:web:*",
            "stale-restart:3:1",
            "miss:1:2",
            "skip-to:2",
            "revert:2",
            "change-spec:1:0:/spec/tls=true",
            r#"bad-spec:1:0:/spec/name="a=b:c""#,
            "delete-child:1:Secret/default/db",
            "quiet:7s:restart:1",
        ] {
            assert_eq!(text.parse::<Replay>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_malformed_replay_string_is_refused() {
        for text in ["", "crash", "crash:one:create:1:Pod/a", "crash:1:create", "restart:1:2", "explode:1"] {
            assert!(text.parse::<Trial>().is_err(), "{text}");
        }
    }
}
