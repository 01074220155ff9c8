//! The options of writes and deletions.

use coracle_api::{Cause, Result, Status};
use serde::{Deserialize, Serialize};

const MAX_MANAGER_BYTES: usize = 128;

/// The `fieldValidation` parameter, which says how unknown and duplicate fields are treated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldValidation {
    /// Such fields are dropped silently.
    Ignore,
    /// The client gave no value, which is treated as `Warn`.
    #[default]
    Unstated,
    /// Such fields are dropped with a warning.
    Warn,
    /// Such fields fail the request.
    Strict,
}

/// The options of a create, an update or a patch.
#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    /// Whether the request is processed without being stored.
    pub dry_run: bool,
    /// The `fieldManager` parameter, which is empty if the client gave none.
    pub field_manager: String,
    /// The client's user agent, from which the default field manager is derived.
    pub user_agent: String,
    /// How unknown and duplicate fields are treated.
    pub field_validation: FieldValidation,
    /// Whether a server-side apply takes over conflicting fields. Other writes must leave it unset.
    pub force: Option<bool>,
}

impl WriteOptions {
    /// Returns the options for a write that the API server makes on its own behalf.
    pub fn own() -> Self {
        Self { field_manager: "kube-apiserver".to_owned(), ..Self::default() }
    }

    /// Returns the field manager of this write, which defaults to the program name in the user agent.
    pub fn manager(&self) -> &str {
        if !self.field_manager.is_empty() {
            return &self.field_manager;
        }
        let program = self.user_agent.split('/').next().unwrap_or_default();
        &program[..program.floor_char_boundary(MAX_MANAGER_BYTES)]
    }

    /// Validates the options. `name` is their Kubernetes type, such as `CreateOptions`, and `applies` is true for a
    /// server-side apply.
    pub(crate) fn check(&self, name: &str, applies: bool) -> Result<()> {
        let mut causes = Vec::new();
        if applies && self.field_manager.is_empty() {
            causes.push(Cause::required("fieldManager", "is required for apply patch"));
        }
        if !applies && self.force.is_some() {
            causes.push(Cause::forbidden("force", "may not be specified for non-apply patch"));
        }
        if self.field_manager.len() > MAX_MANAGER_BYTES {
            causes.push(Cause::too_long("fieldManager", MAX_MANAGER_BYTES));
        }
        if self.field_manager.contains(char::is_control) {
            causes.push(Cause::invalid("fieldManager", &self.field_manager, "must have printable characters only"));
        }
        Self::refuse(name, causes)
    }

    /// Returns an `Invalid` error for the options type `name`, unless `causes` is empty.
    pub fn refuse(name: &str, causes: Vec<Cause>) -> Result<()> {
        if causes.is_empty() { Ok(()) } else { Err(Status::invalid("meta.k8s.io", name, "", causes)) }
    }

    /// Returns whether a `dryRun` list asks for a dry run, and adds a cause if it has a value other than `All`.
    pub fn dry_run_from(values: &[impl AsRef<str> + Serialize], causes: &mut Vec<Cause>) -> bool {
        if values.iter().any(|value| value.as_ref() != "All") {
            causes.push(Cause::not_supported("dryRun", values, &["All"]));
        }
        !values.is_empty()
    }
}

/// The options of a deletion, as in `meta.k8s.io/v1`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeleteOptions {
    /// How long the object has to terminate. `None` selects the default of its kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period_seconds: Option<i64>,
    /// What the stored object must match to be deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preconditions: Option<Preconditions>,
    /// The deprecated form of `propagation_policy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphan_dependents: Option<bool>,
    /// `Foreground`, `Background` or `Orphan`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub propagation_policy: Option<String>,
    /// `["All"]` for a dry run, and otherwise empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dry_run: Vec<String>,
}

/// The metadata that an object must have for a deletion to proceed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preconditions {
    /// The required `metadata.uid`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    /// The required `metadata.resourceVersion`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
}

impl DeleteOptions {
    /// Whether the deletion is processed without being stored.
    pub fn is_dry_run(&self) -> bool {
        !self.dry_run.is_empty()
    }

    /// Returns the requested propagation policy, from either `orphanDependents` or `propagationPolicy`.
    pub(crate) fn policy(&self) -> Option<&str> {
        self.orphan_dependents
            .map(|orphan| if orphan { "Orphan" } else { "Background" })
            .or(self.propagation_policy.as_deref())
    }

    pub(crate) fn check(&self) -> Result<()> {
        const POLICIES: [&str; 3] = ["Foreground", "Background", "Orphan"];
        let mut causes = Vec::new();
        if let Some(policy) = &self.propagation_policy {
            if self.orphan_dependents.is_some() {
                causes.push(Cause::invalid(
                    "propagationPolicy",
                    policy,
                    "may not be set together with orphanDependents",
                ));
            }
            if !POLICIES.contains(&policy.as_str()) {
                causes.push(Cause::not_supported("propagationPolicy", policy, &POLICIES));
            }
        }
        WriteOptions::dry_run_from(&self.dry_run, &mut causes);
        WriteOptions::refuse("DeleteOptions", causes)
    }
}

/// The format of a patch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PatchType {
    /// A JSON patch, as in RFC 6902.
    Json,
    /// A JSON merge patch, as in RFC 7386.
    Merge,
    /// A strategic merge patch.
    Strategic,
    /// A server-side apply.
    Apply,
}
