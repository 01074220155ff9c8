//! The options of writes and deletions.

use coracle_api::{Cause, Result, Status};
use serde::{Deserialize, Serialize};

const MAX_MANAGER_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FieldValidation {
    Ignore,
    /// The caller did not say, which is taken as `Warn`.
    #[default]
    Unstated,
    Warn,
    Strict,
}

#[derive(Clone, Debug, Default)]
pub struct WriteOptions {
    pub dry_run: bool,
    /// As the caller gave it, which may be not at all.
    pub field_manager: String,
    pub user_agent: String,
    pub field_validation: FieldValidation,
    /// For an apply only.
    pub force: Option<bool>,
}

impl WriteOptions {
    /// For what the server writes for itself.
    pub fn own() -> Self {
        Self { field_manager: "kube-apiserver".to_owned(), ..Self::default() }
    }

    /// Who comes to own the fields that this write sets.
    pub fn manager(&self) -> &str {
        if !self.field_manager.is_empty() {
            return &self.field_manager;
        }
        let program = self.user_agent.split('/').next().unwrap_or_default();
        &program[..program.floor_char_boundary(MAX_MANAGER_BYTES)]
    }

    /// `name` is what Kubernetes calls these options, such as `CreateOptions`.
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

    /// The error, if there are causes, for options of the named type.
    pub fn refuse(name: &str, causes: Vec<Cause>) -> Result<()> {
        if causes.is_empty() { Ok(()) } else { Err(Status::invalid("meta.k8s.io", name, "", causes)) }
    }

    /// Reads a `dryRun` list.
    pub fn dry_run_from(values: &[impl AsRef<str> + Serialize], causes: &mut Vec<Cause>) -> bool {
        if values.iter().any(|value| value.as_ref() != "All") {
            causes.push(Cause::not_supported("dryRun", values, &["All"]));
        }
        !values.is_empty()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeleteOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period_seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preconditions: Option<Preconditions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphan_dependents: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub propagation_policy: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dry_run: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Preconditions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_version: Option<String>,
}

impl DeleteOptions {
    pub fn is_dry_run(&self) -> bool {
        !self.dry_run.is_empty()
    }

    /// The policy asked for, in either of its spellings.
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
    Json,
    Merge,
    Strategic,
    Apply,
}
