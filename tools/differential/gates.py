"""Finds the fields that feature gates affect. Random additions alone would rarely reach them."""

import functools

from .fields import element, fields_of, short_type_name

Path = tuple[str, ...]

# For each gate, the fields whose rules it changes, as `Type.field`. The tool does not take these from Coracle's tables,
# so that it also finds a field which they leave out.
AFFECTED = {
    "ClearingNominatedNodeNameAfterBinding": "PodSpec.nodeName PodStatus.nominatedNodeName",
    "ClusterTrustBundleProjection": "VolumeProjection.clusterTrustBundle",
    "ContainerRestartRules": """Container.restartPolicy Container.restartPolicyRules PodSpec.restartPolicy
        EphemeralContainerCommon.restartPolicy EphemeralContainerCommon.restartPolicyRules ContainerState.terminated
        ContainerStatus.state""",
    "ContainerStopSignals": "Lifecycle.stopSignal PodSpec.os ContainerStatus.stopSignal",
    "CoordinatedLeaderElection": "LeaseSpec.strategy LeaseSpec.preferredHolder",
    "CrossNamespaceVolumeDataSource": "TypedObjectReference.namespace",
    "DRAExtendedResource": "PodStatus.extendedResourceClaimStatus",
    "DeploymentReplicaSetTerminatingReplicas": """DeploymentStatus.terminatingReplicas
        ReplicaSetStatus.terminatingReplicas""",
    "DynamicResourceAllocation": "PodSpec.resourceClaims ResourceRequirements.claims PodStatus.resourceClaimStatuses",
    "EnvFiles": "EnvVarSource.fileKeyRef VolumeSource.emptyDir",
    "HPAConfigurableTolerance": "HPAScalingRules.tolerance",
    "HPAScaleToZero": "HorizontalPodAutoscalerSpec.minReplicas HorizontalPodAutoscalerSpec.metrics",
    "HostnameOverride": "PodSpec.hostnameOverride PodSpec.setHostnameAsFQDN PodSpec.hostNetwork",
    "ImageVolume": "VolumeSource.image Container.volumeMounts",
    "InPlacePodVerticalScaling": """Container.resizePolicy EphemeralContainerCommon.resizePolicy PodStatus.resize
        ContainerStatus.resources ContainerStatus.allocatedResources""",
    "JobManagedBy": "JobSpec.managedBy JobStatus.conditions",
    "MatchLabelKeysInPodTopologySpread": "TopologySpreadConstraint.matchLabelKeys",
    "MatchLabelKeysInPodTopologySpreadSelectorMerge": """TopologySpreadConstraint.matchLabelKeys
        TopologySpreadConstraint.labelSelector""",
    "MaxUnavailableStatefulSet": "RollingUpdateStatefulSetStrategy.maxUnavailable StatefulSetUpdateStrategy.type",
    "MutableCSINodeAllocatableCount": """CSIDriverSpec.nodeAllocatableUpdatePeriodSeconds CSINodeDriver.allocatable
        VolumeError.errorCode""",
    "PodCertificateRequest": "VolumeProjection.podCertificate",
    "PodLevelResources": "PodSpec.resources",
    "PodObservedGenerationTracking": "PodStatus.observedGeneration PodCondition.observedGeneration",
    "PreferSameTrafficDistribution": "ServiceSpec.trafficDistribution EndpointHints.forNodes",
    "ProcMountType": "SecurityContext.procMount",
    "RelaxedServiceNameValidation": "IngressServiceBackend.name",
    "ResourceHealthStatus": "ContainerStatus.allocatedResourcesStatus",
    "SELinuxChangePolicy": "PodSecurityContext.seLinuxChangePolicy",
    "SELinuxMount": "PodSecurityContext.seLinuxChangePolicy",
    "SELinuxMountReadWriteOncePod": "CSIDriverSpec.seLinuxMount",
    "StrictIPCIDRValidation": """Endpoint.addresses EndpointAddress.ip HostAlias.ip HostIP.ip IPBlock.cidr
        IPBlock.except IngressLoadBalancerIngress.ip LoadBalancerIngress.ip NodeSpec.podCIDRs PodIP.ip
        PodDNSConfig.nameservers ServiceSpec.externalIPs ServiceSpec.loadBalancerSourceRanges ServiceSpec.type""",
    "SupplementalGroupsPolicy": "PodSecurityContext.supplementalGroupsPolicy ContainerStatus.user NodeStatus.features",
    "UserNamespacesSupport": "PodSpec.hostUsers NodeStatus.runtimeHandlers",
    "VolumeAttributesClass": """PersistentVolumeClaimSpec.volumeAttributesClassName
        PersistentVolumeSpec.volumeAttributesClassName PersistentVolumeClaimStatus.modifyVolumeStatus
        PersistentVolumeClaimStatus.currentVolumeAttributesClassName""",
}


@functools.cache
def affected_paths(type_name: str, feature_gates: str) -> tuple[Path, ...]:
    """The paths from a type to the fields that the gates in a value of `--feature-gates` affect."""
    names = [setting.partition("=")[0].strip() for setting in feature_gates.split(",")]
    wanted = {field for name in names for field in AFFECTED.get(name, "").split()}
    return tuple(_paths(type_name, wanted, frozenset())) if wanted else ()


def _paths(type_name: str, wanted: set[str], parents: frozenset[str]) -> list[Path]:
    found: list[Path] = []
    # A CustomResourceDefinition's schema contains itself, and has no such field.
    for field in () if type_name in parents or "JSONSchemaProps" in type_name else fields_of(type_name):
        if f"{short_type_name(field.owner)}.{field.name}" in wanted:
            found.append((field.name,))
        found += [(field.name, *rest) for rest in _paths(element(field.holds), wanted, parents | {type_name})]
    return found
