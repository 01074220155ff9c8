"""A minimal valid object of each kind, and a minimal value of each type that needs more than its required fields."""

import json

from .fields import Json

SIGNING_REQUEST = (
    "LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlISk1IQUNBUUF3RGpFTU1Bb0dBMVVFQXd3RFlXUmhNRmt3RXdZSEtvWkl6"
    "ajBDQVFZSUtvWkl6ajBEQVFjRApRZ0FFMWZhZGRIcDdQMDd2OEE5eURzWkd0MFZLNmNaYzZzQnhPTmk4N1BMNitsL2xqTDJuNFRLS1FBQTRo"
    "Q09YClhwR05WMWhBUnN5Y2RUSVoySnczdWhWMFNhQUFNQW9HQ0NxR1NNNDlCQU1DQTBrQU1FWUNJUURBLzFGK1R5cnIKb0hzd21aMWQwYnUv"
    "OFRvS1BXWmpjZEdTc0szb3h5WGxrd0loQU9YVzRkVFh6RnhyKzZmZ25IT085YmNmS0N4dwppUGFtV3FjUWlDUExSNG1XCi0tLS0tRU5EIENF"
    "UlRJRklDQVRFIFJFUVVFU1QtLS0tLQo="
)
AUTHORITY = """-----BEGIN CERTIFICATE-----
MIHuMIGhoAMCAQICFFaYvHFVuql0dBz7XXaOHElvgrGxMAUGAytlcDAMMQowCAYD
VQQDDAFhMCAXDTI3MDEwMTExMjEwNFoYDzIxMjYxMjA4MTEyMTA0WjAMMQowCAYD
VQQDDAFhMCowBQYDK2VwAyEAL+MgfwNQHD8aycAYu+ARxu9JLx0TAOO5SXGX8+zV
YZejEzARMA8GA1UdEwEB/wQFMAMBAf8wBQYDK2VwA0EAhpZIbi7KzQ3B5YQjZNFW
lC0fK2YTQ7CrD8MsWxDvWByjr+WczrlsJbhMip4zGw6Lc/joj9mIXDmSK7nhqo6h
Bw==
-----END CERTIFICATE-----
"""
LABELS = {"app": "web"}
CONTAINERS = [{"name": "main", "image": "web:1"}]
TEMPLATE = {"metadata": {"labels": LABELS}, "spec": {"containers": CONTAINERS}}
WORKLOAD = {"spec": {"selector": {"matchLabels": LABELS}, "template": TEMPLATE}}
JOB = {"template": {"spec": {"containers": CONTAINERS, "restartPolicy": "Never"}}}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CSI = {"accessModes": ["ReadWriteOnce"], "csi": {"driver": "csi.example.com", "volumeHandle": "disk"}}
RULE = {"operations": ["CREATE"], "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"]}
# It has no rules, so a server that stores it never calls it.
WEBHOOK = {
    "name": "check.example.com",
    "sideEffects": "None",
    "admissionReviewVersions": ["v1"],
    "clientConfig": {"service": {"namespace": "hooks", "name": "check"}},
}
BACKEND = {"service": {"name": "web", "port": {"number": 80}}}
DEVICE_REQUEST = {"name": "gpu", "exactly": {"deviceClassName": "gpu.example.com"}}
FLAT_REQUEST = {"name": "gpu", "deviceClassName": "gpu.example.com"}
BINDING = {"roleRef": {"kind": "ClusterRole", "name": "view"}}
OPAQUE = {"opaque": {"driver": "gpu.example.com", "parameters": {"mode": "fast"}}}
AVERAGE = {"type": "AverageValue", "averageValue": "10"}
VERSION = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}

# A key is a kind, with its version in front if versions differ. NAME stands for the name that `minimal` is given.
KINDS: dict[str, Json] = {
    "APIService": {
        "metadata": {"name": "v1.NAME.example.com"},
        "spec": {"group": "NAME.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 10},
    },
    "CSIDriver": {"spec": {}},
    "CSINode": {"spec": {"drivers": []}},
    "CSIStorageCapacity": {"storageClassName": "fast"},
    "CertificateSigningRequest": {
        "spec": {"request": SIGNING_REQUEST, "signerName": "example.com/signer", "usages": ["client auth"]}
    },
    "ClusterRole": {},
    "ClusterRoleBinding": BINDING,
    "ClusterTrustBundle": {"spec": {"trustBundle": AUTHORITY}},
    "ConfigMap": {},
    "ControllerRevision": {"revision": 1, "data": {"replicas": 1}},
    "CronJob": {"spec": {"schedule": "*/5 * * * *", "jobTemplate": {"spec": JOB}}},
    "CustomResourceDefinition": {
        "metadata": {"name": "gadgets.NAME.example.org"},
        "spec": {
            "group": "NAME.example.org",
            "scope": "Namespaced",
            "names": {"plural": "gadgets", "kind": "Gadget"},
            "versions": [VERSION],
        },
    },
    "DaemonSet": WORKLOAD,
    "Deployment": WORKLOAD,
    "DeviceClass": {"spec": {}},
    "EndpointSlice": {"addressType": "IPv4"},
    "Endpoints": {},
    "v1/Event": {"involvedObject": {"kind": "Pod", "name": "web", "namespace": "differential"}},
    "events.k8s.io/v1/Event": {
        "eventTime": "2024-05-06T07:08:09.000000Z",
        "reportingController": "example.com/sync",
        "reportingInstance": "one",
        "action": "Sync",
        "reason": "Done",
        "type": "Normal",
        "regarding": {"kind": "Pod", "namespace": "differential"},
    },
    "FlowSchema": {"spec": {"priorityLevelConfiguration": {"name": "workload-low"}}},
    "HorizontalPodAutoscaler": {
        "spec": {"maxReplicas": 10, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
    },
    "IPAddress": {"spec": {"parentRef": {"resource": "gateways", "name": "web"}}},
    "Ingress": {"spec": {"defaultBackend": BACKEND}},
    "IngressClass": {"spec": {"controller": "example.com/ingress"}},
    "Job": {"spec": JOB},
    "Lease": {},
    "LeaseCandidate": {"spec": {"leaseName": "web", "binaryVersion": "1.2.3", "strategy": "example.com/mine"}},
    "LimitRange": {},
    "MutatingWebhookConfiguration": {"webhooks": [WEBHOOK]},
    "Namespace": {},
    "NetworkPolicy": {},
    "Node": {},
    "PersistentVolume": {"spec": CSI | {"capacity": {"storage": "1Gi"}}},
    "PersistentVolumeClaim": {"spec": CLAIM},
    "Pod": {"spec": {"containers": CONTAINERS}},
    "PodDisruptionBudget": {},
    "PodTemplate": {"template": TEMPLATE},
    "PriorityClass": {"value": 10},
    "PriorityLevelConfiguration": {"spec": {"type": "Limited", "limited": {"limitResponse": {"type": "Reject"}}}},
    "ReplicaSet": WORKLOAD,
    "ReplicationController": {"spec": {"template": TEMPLATE}},
    "ResourceClaim": {"spec": {"devices": {"requests": [DEVICE_REQUEST]}}},
    "ResourceClaimTemplate": {"spec": {"spec": {"devices": {"requests": [DEVICE_REQUEST]}}}},
    "resource.k8s.io/v1beta1/ResourceClaim": {"spec": {"devices": {"requests": [FLAT_REQUEST]}}},
    "resource.k8s.io/v1beta1/ResourceClaimTemplate": {"spec": {"spec": {"devices": {"requests": [FLAT_REQUEST]}}}},
    "ResourceQuota": {},
    "ResourceSlice": {
        "spec": {"driver": "gpu.example.com", "nodeName": "node01", "pool": {"name": "pool", "resourceSliceCount": 1}}
    },
    "Role": {},
    "RoleBinding": BINDING,
    "RuntimeClass": {"handler": "runc"},
    "Secret": {},
    "Service": {"spec": {"ports": [{"name": "first", "port": 80}]}},
    "ServiceAccount": {},
    "ServiceCIDR": {"spec": {"cidrs": ["198.51.100.0/24"]}},
    "StatefulSet": WORKLOAD,
    "StorageClass": {"provisioner": "csi.example.com"},
    "ValidatingAdmissionPolicy": {
        "spec": {"matchConstraints": {"resourceRules": [RULE]}, "validations": [{"expression": "true"}]}
    },
    "ValidatingAdmissionPolicyBinding": {"spec": {"policyName": "absent", "validationActions": ["Deny"]}},
    "ValidatingWebhookConfiguration": {"webhooks": [WEBHOOK]},
    "VolumeAttachment": {
        "spec": {"attacher": "csi.example.com", "nodeName": "node01", "source": {"persistentVolumeName": "disk"}}
    },
    "VolumeAttributesClass": {"driverName": "csi.example.com", "parameters": {"speed": "fast"}},
}

# Each type has one or more starting points. The required fields that one lacks are generated.
TYPES: dict[str, list[Json]] = {
    "AppArmorProfile": [{"type": "RuntimeDefault"}, {"type": "Localhost", "localhostProfile": "strict"}],
    "ConfigMapEnvSource": [{"name": "settings"}],
    "ConfigMapKeySelector": [{"name": "settings"}],
    "ConfigMapProjection": [{"name": "settings"}],
    "ConfigMapVolumeSource": [{"name": "settings"}],
    "Container": [{"image": "helper"}],
    "CustomResourceDefinitionVersion": [VERSION | {"name": "v2", "storage": False}],
    "DeviceAttribute": [{"int": 1}, {"version": "1.2.3"}],
    "DeviceClaimConfiguration": [OPAQUE],
    "DeviceClassConfiguration": [OPAQUE],
    "DeviceConstraint": [{"matchAttribute": "example.com/numa"}],
    "DeviceRequest": [{"exactly": DEVICE_REQUEST["exactly"]}],
    "resource.v1beta1.DeviceRequest": [{"deviceClassName": "gpu.example.com"}],
    "DeviceSelector": [{"cel": {"expression": "true"}}],
    "DownwardAPIVolumeFile": [{"fieldRef": {"fieldPath": "metadata.name"}}],
    "EndpointSubset": [{"addresses": [{"ip": "192.0.2.1"}]}],
    "EnvFromSource": [{"configMapRef": {"name": "settings"}}],
    "EnvVarSource": [{"fieldRef": {"fieldPath": "metadata.name"}}],
    "EphemeralContainer": [{"name": "debug", "image": "tools"}],
    "EphemeralVolumeSource": [{"volumeClaimTemplate": {"spec": CLAIM}}],
    "ExternalMetricSource": [{"target": AVERAGE}],
    "FCVolumeSource": [{"wwids": ["wwid"]}, {"targetWWNs": ["wwn"], "lun": 1}],
    "FlockerVolumeSource": [{"datasetName": "data"}],
    "IngressBackend": [BACKEND],
    "IngressServiceBackend": [BACKEND["service"]],
    "JSONSchemaProps": [
        {"type": "string"},
        {"type": "integer"},
        {"type": "object"},
        {"type": "array", "items": {"type": "string"}},
    ],
    "LabelSelectorRequirement": [{"operator": "Exists"}, {"operator": "NotIn", "values": ["old"]}],
    "LifecycleHandler": [{"exec": {"command": ["true"]}}],
    "LocalObjectReference": [{"name": "keys"}],
    "MetricSpec": [
        {"type": "Resource", "resource": {"name": "memory", "target": AVERAGE}},
        {"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "main", "target": AVERAGE}},
        {"type": "Pods", "pods": {"metric": {"name": "hits"}, "target": AVERAGE}},
        {"type": "External", "external": {"metric": {"name": "queue"}, "target": AVERAGE}},
        {
            "type": "Object",
            "object": {
                "metric": {"name": "hits"},
                "target": {"type": "Value", "value": "5"},
                "describedObject": {"kind": "Service", "name": "web"},
            },
        },
    ],
    "MetricTarget": [AVERAGE, {"type": "Utilization", "averageUtilization": 50}],
    "MutatingWebhook": [WEBHOOK | {"name": "second.example.com"}],
    "NamedRuleWithOperations": [RULE],
    "NetworkPolicyPeer": [{"podSelector": {}}],
    "NodeSelectorRequirement": [
        {"operator": "Exists"},
        {"operator": "In", "values": ["ssd"]},
        {"key": "metadata.name", "operator": "In", "values": ["node01"]},
    ],
    "ObjectReference": [{"name": "web"}],
    "ParamKind": [{"apiVersion": "v1", "kind": "ConfigMap"}],
    "ParamRef": [{"name": "settings", "parameterNotFoundAction": "Deny"}],
    "PersistentVolumeClaim": [{"metadata": {"name": "data"}, "spec": CLAIM}],
    "PersistentVolumeClaimSpec": [CLAIM],
    "PersistentVolumeSpec": [CSI],
    "PodFailurePolicyRule": [{"onExitCodes": {"operator": "In", "values": [3]}}],
    "PodResourceClaim": [{"resourceClaimName": "gpu"}],
    "PolicyRule": [{"apiGroups": [""], "resources": ["pods"]}, {"nonResourceURLs": ["/healthz"]}],
    "PolicyRulesWithSubjects": [{"nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/healthz"]}]}],
    "Probe": [{"tcpSocket": {"port": 80}}],
    "ResourcePolicyRule": [{"clusterScope": True}],
    "RuleWithOperations": [RULE],
    "ScopedResourceSelectorRequirement": [{"operator": "Exists"}],
    "SeccompProfile": [{"type": "RuntimeDefault"}, {"type": "Localhost", "localhostProfile": "strict.json"}],
    "SecretEnvSource": [{"name": "keys"}],
    "SecretKeySelector": [{"name": "keys"}],
    "SecretProjection": [{"name": "keys"}],
    "SecretReference": [{"name": "keys", "namespace": "storage"}],
    "SecretVolumeSource": [{"secretName": "keys"}],
    "ServicePort": [{"name": "second", "port": 8443}],
    "Toleration": [{"key": "dedicated"}, {"operator": "Exists", "effect": "NoExecute"}],
    "ValidatingWebhook": [WEBHOOK | {"name": "second.example.com"}],
    "WebhookClientConfig": [WEBHOOK["clientConfig"]],
    "flowcontrol.v1.Subject": [
        {"kind": "User", "user": {"name": "ada"}},
        {"kind": "Group", "group": {"name": "staff"}},
        {"kind": "ServiceAccount", "serviceAccount": {"namespace": "tools", "name": "*"}},
    ],
}

_SOURCES = """hostPath emptyDir gcePersistentDisk awsElasticBlockStore gitRepo secret nfs iscsi glusterfs rbd flexVolume
    persistentVolumeClaim cinder cephfs flocker downwardAPI fc azureFile configMap vsphereVolume quobyte azureDisk local
    photonPersistentDisk projected portworxVolume scaleIO storageos csi ephemeral image"""

# Fields of which a type takes only one.
UNIONS: dict[str, list[str]] = {
    name: members.split()
    for name, members in {
        "DeviceAttribute": "int bool string version",
        "DeviceRequest": "exactly firstAvailable",
        "DownwardAPIVolumeFile": "fieldRef resourceFieldRef",
        "EnvFromSource": "configMapRef secretRef",
        "EnvVar": "value valueFrom",
        "EnvVarSource": "fieldRef resourceFieldRef configMapKeyRef secretKeyRef fileKeyRef",
        "IngressBackend": "service resource",
        "LifecycleHandler": "exec httpGet tcpSocket sleep",
        "NetworkPolicyPeer": "podSelector ipBlock",
        "ParamRef": "name selector",
        "PersistentVolumeSource": _SOURCES,
        "PodDisruptionBudgetSpec": "minAvailable maxUnavailable",
        "PodFailurePolicyRule": "onExitCodes onPodConditions",
        "PodResourceClaim": "resourceClaimName resourceClaimTemplateName",
        "ProbeHandler": "exec httpGet tcpSocket grpc",
        "ResourceSliceSpec": "nodeName nodeSelector allNodes",
        "ServiceBackendPort": "name number",
        "VolumeAttachmentSource": "persistentVolumeName inlineVolumeSpec",
        "VolumeSource": _SOURCES,
        "WebhookClientConfig": "url service",
    }.items()
}


def minimal(api_version: str, kind: str, name: str) -> Json:
    start = {"metadata": {"name": "NAME"}} | (KINDS.get(f"{api_version}/{kind}") or KINDS[kind])
    if kind == "IPAddress":
        name = "192.0.2.7" if name == "sample" else "192.0.2.8"
    return json.loads(json.dumps(start).replace("NAME", name))
