//! `coordination.k8s.io`.

use crate::Write;
use crate::toolkit::column::{AGE, NAME, field};
use crate::toolkit::{At, Group, Rechecks, Row};

pub(super) const GROUP: Group =
    Group { name: "coordination.k8s.io", version: "v1", package: "api.coordination.v1", rows: &[LEASE] };

const LEASE: Row = Row {
    name: "Lease",
    plural: "leases",
    creates_on_update: true,
    update_needs_version: true,
    bare_finalizers: true,
    rechecks: Rechecks::TRANSITION,
    validate,
    columns: &[NAME, field("Holder", "Who holds the lease.", "spec.holderIdentity"), AGE],
    ..Row::NAMESPACED
};

fn validate(lease: At, _: Write) {
    lease.when("spec.leaseDurationSeconds", At::positive);
    lease.field("spec.leaseTransitions").non_negative();
}
