//! Reads `--runtime-config`, which enables and disables built-in APIs.

use std::fmt;

use super::parse_bool;
use crate::ResourceId;

/// One entry of the flag.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ApiSwitch {
    apis: Apis,
    is_on: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Apis {
    All,
    /// The versions whose stage is `ga`, `beta` or `alpha`.
    Stage(String),
    /// A resource, or a whole version of a group if the plural is empty.
    Named(ResourceId),
}

impl ApiSwitch {
    pub(super) fn named(&self) -> Option<(&ResourceId, bool)> {
        if let Apis::Named(named) = &self.apis { Some((named, self.is_on)) } else { None }
    }

    /// Returns how specifically this entry names the resource, if it does at all.
    fn specificity(&self, resource: &ResourceId) -> Option<u8> {
        match &self.apis {
            Apis::All => Some(0),
            Apis::Stage(stage) => (stage == stage_of(resource)).then_some(1),
            Apis::Named(named) if named.group != resource.group || named.version != resource.version => None,
            Apis::Named(named) if named.plural.is_empty() => Some(2),
            Apis::Named(named) => (named.plural == resource.plural).then_some(3),
        }
    }
}

impl fmt::Display for ApiSwitch {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let key = match &self.apis {
            Apis::All => "api/all".to_owned(),
            Apis::Stage(stage) => format!("api/{stage}"),
            Apis::Named(ResourceId { group, version, plural }) => format!("{group}/{version}/{plural}"),
        };
        write!(out, "{}={}", key.trim_end_matches('/'), self.is_on)
    }
}

fn stage_of(resource: &ResourceId) -> &'static str {
    ["alpha", "beta"].into_iter().find(|stage| resource.version.contains(stage)).unwrap_or("ga")
}

pub(super) fn parse(text: &str) -> Result<Vec<ApiSwitch>, String> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty()).map(parse_entry).collect()
}

fn parse_entry(entry: &str) -> Result<ApiSwitch, String> {
    let (key, value) = entry.split_once('=').unwrap_or((entry, ""));
    let is_on = if value.is_empty() { Some(true) } else { parse_bool(value) };
    let is_on = is_on.ok_or_else(|| format!("invalid value of {entry}: expected true or false"))?;
    let apis = match key.trim().split('/').collect::<Vec<_>>()[..] {
        ["api", "all"] => Apis::All,
        ["api", stage @ ("ga" | "beta" | "alpha")] => Apis::Stage(stage.to_owned()),
        ["v1"] | ["api", "v1"] => Apis::Named(ResourceId::new("", "v1", "")),
        [group, version] => Apis::Named(ResourceId::new(group, version, "")),
        [group, version, plural] if !plural.contains(char::is_uppercase) => {
            Apis::Named(ResourceId::new(group, version, plural))
        }
        _ => return Err(format!("invalid key {key}: expected GROUP/VERSION, or GROUP/VERSION/RESOURCE in lower case")),
    };
    Ok(ApiSwitch { apis, is_on })
}

/// The most specific entry decides, and the last among equals.
pub(super) fn enables(switches: &[ApiSwitch], resource: &ResourceId) -> bool {
    let matching = switches.iter().filter_map(|switch| Some((switch.specificity(resource)?, switch.is_on)));
    matching.max_by_key(|(specificity, _)| *specificity).map_or_else(|| stage_of(resource) == "ga", |(_, is_on)| is_on)
}
