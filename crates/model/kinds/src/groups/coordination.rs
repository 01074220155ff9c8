//! The API group `coordination.k8s.io`, whose only kind is Lease.

use crate::Write;
use crate::column::{AGE, NAME, field};
use crate::row::{Group, MetadataChecks, Row};
use crate::validation::Cursor;

pub(super) const GROUP: Group =
    Group { name: "coordination.k8s.io", version: "v1", package: "api.coordination.v1", rows: &[LEASE] };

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

fn validate(lease: Cursor, _: Write) {
    lease.if_set("spec.leaseDurationSeconds", Cursor::positive);
    lease.field("spec.leaseTransitions").non_negative();
}
