//! The API group `coordination.k8s.io`.

use coracle_api::Gate;
use semver::Version;

use crate::Write;
use crate::column::{AGE, NAME, field};
use crate::row::{Group, MetadataChecks, Row};
use crate::validation::Cursor;
use crate::validation::syntax::{data_key, qualified_name};

pub(super) const GROUP: Group =
    Group { name: "coordination.k8s.io", version: "v1", package: "api.coordination.v1", rows: &[LEASE] };

pub(super) const V1BETA1: Group =
    Group { version: "v1beta1", package: "api.coordination.v1beta1", rows: &[CANDIDATE], ..GROUP };

const OLDEST_EMULATION_VERSION: &str = "OldestEmulationVersion";

const LEASE: Row = Row {
    name: "Lease",
    plural: "leases",
    creates_on_update: true,
    update_needs_version: true,
    allows_unqualified_finalizers: true,
    metadata_checks: MetadataChecks::UPDATE,
    validate,
    columns: &[NAME, field("Holder", "Who holds the lease.", "spec.holderIdentity"), AGE],
    ..Row::NAMESPACED
};

const CANDIDATE: Row = Row {
    name: "LeaseCandidate",
    plural: "leasecandidates",
    gates: &[Gate::CoordinatedLeaderElection],
    deprecated_in: Some(36),
    name_check: data_key,
    validate: validate_candidate,
    columns: &[
        NAME,
        field("LeaseName", "The lease that it contends for.", "spec.leaseName"),
        field("BinaryVersion", "The version of its program.", "spec.binaryVersion"),
        field("EmulationVersion", "The version that the program behaves as.", "spec.emulationVersion"),
        AGE,
    ],
    ..LEASE
};

fn validate(lease: Cursor, _: Write) {
    lease.if_set("spec.leaseDurationSeconds", Cursor::positive);
    lease.field("spec.leaseTransitions").non_negative();
    lease.if_set("spec.strategy", validate_strategy);
    let preferred = lease.field("spec.preferredHolder");
    let lacks_strategy = !preferred.is_empty() && lease.field("spec.strategy").is_empty();
    preferred.forbidden_if(lacks_strategy, "may only be specified if `strategy` is defined");
}

fn validate_strategy(strategy: Cursor) {
    let place = strategy.field_as("", "strategy");
    if strategy.text().contains('/') {
        place.check_syntax(qualified_name)
    } else {
        place.one_of(&[OLDEST_EMULATION_VERSION])
    }
}

fn validate_candidate(candidate: Cursor, write: Write) {
    const ZERO: Version = Version::new(0, 0, 0);
    let spec = candidate.field("spec");
    spec.require_fields(&["leaseName", "binaryVersion", "strategy"]);
    let binary = spec.field("binaryVersion");
    let emulation = spec.field("emulationVersion");
    let [binary_version, emulation_version] = [binary, emulation].map(|field| {
        let parsed = field.text().parse::<Version>();
        field.invalid_if(!field.is_empty() && parsed.is_err(), "must be a valid semantic version");
        parsed.unwrap_or(ZERO)
    });
    let is_older = binary_version.cmp_precedence(&emulation_version).is_lt();
    let has_both = !binary.is_empty() && !emulation.is_empty();
    binary.invalid_if(has_both && is_older, "must be greater than or equal to `emulationVersion`");
    if let Some(strategy) = spec.field("strategy").nonempty() {
        let is_needed = strategy.text() == OLDEST_EMULATION_VERSION;
        let is_zero = emulation_version.cmp_precedence(&ZERO).is_eq();
        emulation.missing_if(is_needed && is_zero, "must be specified when `strategy` is 'OldestEmulationVersion'");
        validate_strategy(strategy);
    }
    if let Some(old) = write.old {
        candidate.check_immutable(old, &["spec.leaseName"]);
    }
}
