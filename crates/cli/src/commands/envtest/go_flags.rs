//! Parses a command line of a Go program, without knowing which flags the program has.

use std::fmt;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct Flag {
    pub(super) name: String,
    pub(super) value: Option<String>,
}

impl fmt::Display for Flag {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "--{}", self.name)?;
        self.value.iter().try_for_each(|value| write!(out, "={value}"))
    }
}

/// Parses `--name=value`, `--name value` and `--name`.
pub(super) fn parse(arguments: impl Iterator<Item = String>) -> Vec<Flag> {
    let mut arguments = arguments.peekable();
    let mut flags = Vec::new();
    while let Some(argument) = arguments.next() {
        let argument = argument.trim_start_matches('-');
        flags.push(match argument.split_once('=') {
            Some((name, value)) => Flag { name: name.to_owned(), value: Some(value.to_owned()) },
            None => Flag { name: argument.to_owned(), value: arguments.next_if(|next| !next.starts_with('-')) },
        });
    }
    flags
}

/// Returns a flag's value. If the flag is repeated, the last value counts, as in Go's programs.
pub(super) fn last_value<'a>(flags: &'a [Flag], name: &str) -> Option<&'a str> {
    flags.iter().rfind(|flag| flag.name == name)?.value.as_deref()
}
