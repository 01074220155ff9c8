//! Every controller, by the names that `--controllers` takes.

use std::sync::Arc;

use coracle_objects::{ReplicaSet, ReplicationController};
use futures::future::BoxFuture;

use crate::Setup;

pub(crate) struct Controller {
    pub(crate) name: &'static str,
    /// What Kubernetes called it before 1.28, and still accepts.
    pub(crate) short_name: &'static str,
    pub(crate) run: fn(Arc<Setup>) -> BoxFuture<'static, ()>,
}

/// Each row names an `async fn(&Setup)` that runs until it is dropped.
macro_rules! table {
    ($($name:literal, $short_name:literal => $run:expr;)*) => {{
        use crate::*;
        &[$(Controller {
            name: $name,
            short_name: $short_name,
            run: |setup| Box::pin(async move { $run(&setup).await }),
        }),*]
    }};
}

pub(crate) const CONTROLLERS: &[Controller] = table! {
    "clusterrole-aggregation-controller", "clusterrole-aggregation" => aggregation::run;
    "cronjob-controller", "cronjob" => cron_job::run;
    "daemonset-controller", "daemonset" => daemon_set::run;
    "deployment-controller", "deployment" => deployment::run;
    "disruption-controller", "disruption" => disruption::run;
    "endpoints-controller", "endpoint" => endpoints::legacy::run;
    "endpointslice-controller", "endpointslice" => endpoints::slices::run;
    "endpointslice-mirroring-controller", "endpointslicemirroring" => endpoints::mirroring::run;
    "ephemeral-volume-controller", "ephemeral-volume" => volume::ephemeral::run;
    "garbage-collector-controller", "garbagecollector" => garbage::run;
    "job-controller", "job" => job::run;
    "namespace-controller", "namespace" => namespace::run;
    "persistentvolume-binder-controller", "persistentvolume-binder" => volume::binder::run;
    "persistentvolume-protection-controller", "pv-protection" => volume::protection::of_volumes;
    "persistentvolumeclaim-protection-controller", "pvc-protection" => volume::protection::of_claims;
    "pod-garbage-collector-controller", "podgc" => pod_garbage::run;
    "replicaset-controller", "replicaset" => replicas::run::<ReplicaSet>;
    "replicationcontroller-controller", "replicationcontroller" => replicas::run::<ReplicationController>;
    "resourcequota-controller", "resourcequota" => quota::run;
    "root-ca-certificate-publisher-controller", "root-ca-cert-publisher" => furnishing::publish_root_ca;
    "service-lb-controller", "service" => load_balancer::run;
    "serviceaccount-controller", "serviceaccount" => furnishing::keep_default_account;
    "simulated-volume-controller", "simulated-volume" => volume::simulated::run;
    "statefulset-controller", "statefulset" => stateful_set::run;
    "ttl-after-finished-controller", "ttl-after-finished" => job::expire;
    "validatingadmissionpolicy-status-controller", "validatingadmissionpolicy-status" => admission_policy::run;
    "volumeattributesclass-protection-controller", "vac-protection" => volume::protection::of_attributes;
};
