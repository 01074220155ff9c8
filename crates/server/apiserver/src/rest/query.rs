//! Parses and validates the options in a query string.

use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use coracle_api::{Cause, Gate, ObjectKey, Profile, Result, Revision, Status};
use coracle_registry::attributes::{DeleteOptions, FieldValidation, Selection, WriteOptions};
use coracle_registry::request::WatchStart;
use coracle_registry::verbs::{Version, WatchOptions};

const VERSION_MATCH: &str = "resourceVersionMatch";

/// The decoded parameters of a query string, in their original order.
pub(super) struct Query(Vec<(String, String)>);

/// Encodes the `continue` token of a paginated list: its revision, and the key of the last object that was returned.
pub(super) fn continue_token(revision: Revision, last: &ObjectKey) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{revision}/{}/{}", last.namespace, last.name))
}

fn parse_continue_token(token: &str) -> Option<Version> {
    let text = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    let (revision, key) = text.split_once('/')?;
    let (namespace, name) = key.split_once('/')?;
    Some(Version::Continuing(revision.parse().ok()?, ObjectKey::new(namespace, name)))
}

impl Query {
    pub(super) fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// Returns every value of a repeated parameter.
    pub(super) fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// Returns a parameter's value, or an empty string if it is absent.
    pub(super) fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    /// Returns a boolean parameter. As in Kubernetes, any value other than `0` and `false` is true.
    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        self.get(name).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    /// Returns an integer parameter, or a 400 error if it is malformed.
    pub(super) fn number(&self, name: &str) -> Result<Option<i64>> {
        let parse = |text: &str| {
            text.parse().map_err(|_| Status::bad_request(format_args!("{name} must be an integer, not {text:?}")))
        };
        self.get(name).map(parse).transpose()
    }

    /// Returns how long the client will wait for the response, or `None` if it sets no limit.
    pub(super) fn timeout(&self) -> Result<Option<Duration>> {
        let parse = |text: &str| {
            let invalid =
                || Status::bad_request(format_args!("invalid timeout {text:?}: expected a duration such as 40s"));
            let nanos = coracle_api::parse_go_duration(text).ok_or_else(invalid)?;
            // Kubernetes takes a negative timeout as none.
            Ok((nanos > 0).then(|| Duration::from_nanos(nanos.unsigned_abs())))
        };
        self.get("timeout").filter(|text| !text.is_empty()).map_or(Ok(None), parse)
    }

    /// Returns the `resourceVersion`, or `None` if it is absent or `0`.
    pub(super) fn revision(&self) -> Result<Option<Revision>> {
        match self.text("resourceVersion") {
            "" | "0" => Ok(None),
            text => text
                .parse()
                .map(Some)
                .map_err(|_| Status::bad_request(format_args!("invalid resource version: {text:?}"))),
        }
    }

    /// Returns the label and field selectors.
    pub(super) fn selection(&self) -> Selection {
        Selection { labels: self.text("labelSelector").to_owned(), fields: self.text("fieldSelector").to_owned() }
    }

    /// Returns the page size, or `None` if the list is not paginated.
    pub(super) fn limit(&self) -> Result<Option<usize>> {
        // As in Kubernetes, a list with `resourceVersion=0` ignores the limit.
        let ignores_limit = self.text("resourceVersion") == "0" && self.text("continue").is_empty();
        Ok(self.number("limit")?.and_then(|limit| limit.try_into().ok()).filter(|limit| *limit > 0 && !ignores_limit))
    }

    /// Returns the revision that a list must be read at, from `resourceVersion`, `resourceVersionMatch` and `continue`.
    pub(super) fn list_version(&self) -> Result<Version> {
        let version = self.text("resourceVersion");
        let version_match = self.text(VERSION_MATCH);
        let token = self.text("continue");
        let mut causes = self.validate_version_match(&["Exact", "NotOlderThan"]);
        if !version_match.is_empty() && version.is_empty() {
            causes.push(Cause::forbidden(
                VERSION_MATCH,
                "resourceVersionMatch is forbidden unless resourceVersion is provided",
            ));
        }
        if version_match == "Exact" && version == "0" {
            causes.push(Cause::forbidden(VERSION_MATCH, "Exact needs a resourceVersion other than \"0\""));
        }
        if self.flag("sendInitialEvents").is_some() {
            causes.push(Cause::forbidden("sendInitialEvents", "sendInitialEvents is forbidden for list"));
        }
        WriteOptions::refuse("ListOptions", causes)?;
        Ok(match self.revision()? {
            Some(_) if !token.is_empty() => {
                return Err(Status::bad_request("resourceVersion may not be given with continue"));
            }
            None if !token.is_empty() => {
                parse_continue_token(token).ok_or_else(|| Status::bad_request("invalid continue token"))?
            }
            None if self.text("resourceVersion") == "0" => Version::Any,
            None => Version::Newest,
            Some(revision) if version_match == "Exact" || (version_match.is_empty() && self.limit()?.is_some()) => {
                Version::Exactly(revision)
            }
            Some(revision) => Version::NotOlderThan(revision),
        })
    }

    fn validate_version_match(&self, supported: &[&str]) -> Vec<Cause> {
        let version_match = self.text(VERSION_MATCH);
        let mut causes = Vec::new();
        if !version_match.is_empty() && !self.text("continue").is_empty() {
            causes.push(Cause::forbidden(VERSION_MATCH, "may not be given with continue"));
        }
        if !version_match.is_empty() && !supported.contains(&version_match) {
            causes.push(Cause::not_supported(VERSION_MATCH, version_match, supported));
        }
        causes
    }

    /// Returns the validated options of a watch.
    pub(super) fn watch_options(&self, profile: Profile) -> Result<WatchOptions> {
        let initial_events = self.flag("sendInitialEvents");
        let mut causes = self.validate_version_match(&["NotOlderThan"]);
        if initial_events.is_some() && self.text(VERSION_MATCH) != "NotOlderThan" {
            causes.push(Cause::forbidden(VERSION_MATCH, "must be NotOlderThan when sendInitialEvents is given"));
        }
        if initial_events.is_some() && !profile.has(Gate::WatchList) {
            let why = "sendInitialEvents is forbidden for watch unless the WatchList feature gate is enabled";
            causes.push(Cause::forbidden("sendInitialEvents", why));
        }
        if initial_events.is_none() && !self.text(VERSION_MATCH).is_empty() {
            causes.push(Cause::forbidden(VERSION_MATCH, "a watch takes it only with sendInitialEvents"));
        }
        WriteOptions::refuse("ListOptions", causes)?;
        let start = match (initial_events, self.revision()?) {
            (Some(true), _) | (None, None) => WatchStart::Existing,
            (_, Some(revision)) => WatchStart::After(revision),
            (Some(false), None) => WatchStart::Now,
        };
        let seconds = self.number("timeoutSeconds")?.and_then(|seconds| seconds.try_into().ok());
        let timeout = seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs);
        Ok(WatchOptions { start, bookmarks: self.flag("allowWatchBookmarks") == Some(true), timeout })
    }

    /// Returns the validated options of a write. `name` is their Kubernetes kind, such as `CreateOptions`.
    pub(super) fn write_options(&self, name: &str, user_agent: &str) -> Result<WriteOptions> {
        let mut causes = Vec::new();
        let dry_run = WriteOptions::dry_run_from(&self.all("dryRun"), &mut causes);
        let field_validation = match self.text("fieldValidation") {
            "Ignore" => FieldValidation::Ignore,
            "Strict" => FieldValidation::Strict,
            "" => FieldValidation::Unstated,
            "Warn" => FieldValidation::Warn,
            other => {
                causes.push(Cause::not_supported("fieldValidation", other, &["Ignore", "Strict", "Warn"]));
                FieldValidation::Warn
            }
        };
        WriteOptions::refuse(name, causes)?;
        let field_manager = self.text("fieldManager").to_owned();
        let user_agent = user_agent.to_owned();
        let force = self.flag("force").filter(|_| name == "PatchOptions");
        Ok(WriteOptions { dry_run, field_manager, user_agent, field_validation, force })
    }

    /// Returns the options of a delete that has no body.
    pub(super) fn delete_options(&self) -> Result<DeleteOptions> {
        Ok(DeleteOptions {
            grace_period_seconds: self.number("gracePeriodSeconds")?,
            preconditions: None,
            orphan_dependents: self.flag("orphanDependents"),
            propagation_policy: self.get("propagationPolicy").map(str::to_owned),
            dry_run: self.all("dryRun"),
        })
    }
}
