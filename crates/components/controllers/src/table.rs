//! The table of every controller, with the names that `--controllers` takes.

use std::sync::Arc;

use coracle_objects::{ReplicaSet, ReplicationController};
use futures::future::BoxFuture;

use crate::setup::Setup;
use crate::{
    admission_policy, autoscaler, certificates, cluster_role_aggregation, cron_job, daemon_set, deployment,
    device_taint_eviction, disruption, endpoints, garbage_collector, job, load_balancer, namespace, pod_gc,
    replica_set, resource_claim, resource_quota, root_ca_publisher, service_account, service_account_token,
    service_cidr, stateful_set, storage_migration, volume,
};

pub(crate) struct Controller {
    pub(crate) name: &'static str,
    /// The name that Kubernetes used before 1.28, and still accepts.
    pub(crate) short_name: &'static str,
    pub(crate) run: fn(Arc<Setup>) -> BoxFuture<'static, ()>,
}

/// Each row names an `async fn(&Setup)` that runs until it is dropped.
macro_rules! table {
    ($($name:literal, $short_name:literal => $run:expr;)*) => {

        &[$(Controller {
            name: $name,
            short_name: $short_name,
            run: |setup| Box::pin(async move { $run(&setup).await }),
        }),*]
    };
}

pub(crate) const CONTROLLERS: &[Controller] = table! {
    "certificatesigningrequest-approving-controller", "csrapproving" => certificates::approver::run;
    "certificatesigningrequest-cleaner-controller", "csrcleaner" => certificates::cleaner::run;
    "certificatesigningrequest-signing-controller", "csrsigning" => certificates::signer::run;
    "clusterrole-aggregation-controller", "clusterrole-aggregation" => cluster_role_aggregation::run;
    "cronjob-controller", "cronjob" => cron_job::run;
    "daemonset-controller", "daemonset" => daemon_set::run;
    "deployment-controller", "deployment" => deployment::run;
    "device-taint-eviction-controller", "device-taint-eviction-controller" => device_taint_eviction::run;
    "disruption-controller", "disruption" => disruption::run;
    "endpoints-controller", "endpoint" => endpoints::legacy::run;
    "endpointslice-controller", "endpointslice" => endpoints::slices::run;
    "endpointslice-mirroring-controller", "endpointslicemirroring" => endpoints::mirroring::run;
    "ephemeral-volume-controller", "ephemeral-volume" => volume::ephemeral::run;
    "garbage-collector-controller", "garbagecollector" => garbage_collector::run;
    "horizontal-pod-autoscaler-controller", "horizontalpodautoscaling" => autoscaler::run;
    "job-controller", "job" => job::run;
    "kube-apiserver-serving-clustertrustbundle-publisher-controller", "kube-apiserver-serving-clustertrustbundle-publisher-controller" => certificates::trust_bundle_publisher::run;
    "namespace-controller", "namespace" => namespace::run;
    "persistentvolume-attach-detach-controller", "attachdetach" => volume::attach_detach::run;
    "persistentvolume-binder-controller", "persistentvolume-binder" => volume::binder::run;
    "persistentvolume-protection-controller", "pv-protection" => volume::protection::run_for_volumes;
    "persistentvolumeclaim-protection-controller", "pvc-protection" => volume::protection::run_for_claims;
    "pod-garbage-collector-controller", "podgc" => pod_gc::run;
    "podcertificaterequest-cleaner-controller", "podcertificaterequest-cleaner-controller" => certificates::pod_request_cleaner::run;
    "replicaset-controller", "replicaset" => replica_set::run::<ReplicaSet>;
    "replicationcontroller-controller", "replicationcontroller" => replica_set::run::<ReplicationController>;
    "resourceclaim-controller", "resource-claim-controller" => resource_claim::run;
    "resourcequota-controller", "resourcequota" => resource_quota::run;
    "root-ca-certificate-publisher-controller", "root-ca-cert-publisher" => root_ca_publisher::run;
    "service-cidr-controller", "service-cidr-controller" => service_cidr::run;
    "service-lb-controller", "service" => load_balancer::run;
    "serviceaccount-controller", "serviceaccount" => service_account::run;
    "serviceaccount-token-controller", "serviceaccount-token" => service_account_token::run;
    "simulated-volume-controller", "simulated-volume" => volume::simulated::run;
    "statefulset-controller", "statefulset" => stateful_set::run;
    "storage-version-migrator-controller", "svm" => storage_migration::run;
    "ttl-after-finished-controller", "ttl-after-finished" => job::ttl::run;
    "validatingadmissionpolicy-status-controller", "validatingadmissionpolicy-status" => admission_policy::run;
    "volumeattributesclass-protection-controller", "vac-protection" => volume::protection::run_for_attributes_classes;
};
