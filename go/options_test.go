package coracle

import "testing"

func TestVersionOptionsReachTheServer(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly(), WithKubernetesVersion("1.35"), WithFeatureGate("MutatingAdmissionPolicy", true),
		WithRuntimeConfig("admissionregistration.k8s.io/v1beta1", true))
	client := clientOf(cluster.Kubeconfig(), nil)
	wantEqual(t, client.send("GET", "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicies", ""), 200)
	// Kubernetes 1.34 does not have this field, and would call it unknown.
	driver := `{"metadata": {"name": "disk"}, "spec": {"tokenRequests": [{}], "serviceAccountTokenInSecrets": true}}`
	wantEqual(t, client.send("POST", "/apis/storage.k8s.io/v1/csidrivers?fieldValidation=Strict", driver), 201)
}
