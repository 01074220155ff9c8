//! Parses the settings of a simulated container, which annotations and pod rules share.

use std::time::Duration;

use coracle_api::Quantity;
use coracle_flags::duration;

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
    pub(super) memory: Quantity,
    pub(super) pull_error: Option<String>,
    pub(super) log: Option<String>,
}

impl Settings {
    /// Parses one setting. If it is invalid, nothing changes and the error says what was expected.
    pub(super) fn set(&mut self, setting: &str, value: &str) -> Result<(), String> {
        match setting {
            "run-for" if value == "forever" => self.run_for = Some(None),
            "run-for" => self.run_for = Some(Some(duration(value).map_err(|problem| problem + ", or forever")?)),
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
}

/// Fails if the setting is unknown or its value is invalid.
pub(super) fn validate_setting(setting: &str, value: &str) -> Result<(), String> {
    Settings::default().set(setting, value)
}
