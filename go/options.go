package coracle

import "fmt"

// An Option changes the cluster that [Start] or [New] makes.
//
// Whatever the order of the options, the cluster gets its snapshots first, and then its CRDs, its manifests and its
// webhook configurations. Relative paths start at the working directory, which go test sets to the package's folder.
type Option func(*options)

type options struct {
	flags     []string
	snapshots []string
	manifests []string
	crds      []string
	webhooks  []string
	// converted has the kinds or CRD names from WithConversionWebhook.
	converted []string
	// convertible is nil without WithScheme.
	convertible map[groupKind]bool
}

// WithNodes sets how many simulated nodes run: node01, node02 and so on. The default is three.
func WithNodes(count int) Option {
	return WithFlags(fmt.Sprintf("--nodes=%d", count))
}

// WithAPIOnly runs the API server alone, as envtest does: no controllers, no nodes and no service-account admission.
func WithAPIOnly() Option {
	return WithFlags("--api-only")
}

// WithKubernetesVersion sets the version of Kubernetes to follow, such as "1.36". The default is 1.34.
func WithKubernetesVersion(version string) Option {
	return WithFlags("--kubernetes-version=" + version)
}

// WithFeatureGate turns a feature gate on or off, such as "ImageVolume".
func WithFeatureGate(name string, enabled bool) Option {
	return WithFlags(fmt.Sprintf("--feature-gates=%s=%t", name, enabled))
}

// WithRuntimeConfig turns a built-in API on or off, such as "resource.k8s.io/v1beta2" or "api/beta".
func WithRuntimeConfig(api string, enabled bool) Option {
	return WithFlags(fmt.Sprintf("--runtime-config=%s=%t", api, enabled))
}

// WithExec runs a command of the host for each container of this image, whatever its tag. Other containers stay
// simulated. The command is split into words as a shell would split it. It may be a [ControllerCommand].
func WithExec(image, command string) Option {
	return WithFlags("--exec=" + image + "=" + command)
}

// WithFlags adds flags of "coracle up", such as "--event-ttl=5m". Write each flag and its value as one word. A later
// flag overrides an earlier one, unless the flag may be repeated.
func WithFlags(flags ...string) Option {
	return func(o *options) { o.flags = append(o.flags, flags...) }
}

// WithManifests applies files or folders as they are, like [Cluster.Apply].
func WithManifests(paths ...string) Option {
	return func(o *options) { o.manifests = append(o.manifests, paths...) }
}

// WithSnapshot restores a snapshot, like [Cluster.Restore].
func WithSnapshot(path string) Option {
	return func(o *options) { o.snapshots = append(o.snapshots, path) }
}

// WithCRDs installs the CustomResourceDefinitions in these files or folders, such as config/crd/bases. It stands for
// envtest's CRDDirectoryPaths: other objects and any kustomization are ignored. A path without a CRD is an error.
//
// A CRD that declares a conversion webhook is pointed at the cluster's [WebhookServer]. controller-gen declares none,
// so use [WithScheme] or [WithConversionWebhook] for its files.
func WithCRDs(paths ...string) Option {
	return func(o *options) { o.crds = append(o.crds, paths...) }
}

// WithWebhooks installs the mutating and validating webhook configurations in these files or folders, such as
// config/webhook. It stands for envtest's WebhookInstallOptions.Paths: other objects and any kustomization are ignored.
// A path without a configuration is an error.
//
// Each webhook that names a Service is pointed at the cluster's [WebhookServer], and keeps its path.
func WithWebhooks(paths ...string) Option {
	return func(o *options) { o.webhooks = append(o.webhooks, paths...) }
}

// WithConversionWebhook makes these CRDs of [WithCRDs] convert through the cluster's [WebhookServer], at /convert.
// Name each by its kind or by its own name: "CronJob" or "cronjobs.batch.example.com".
func WithConversionWebhook(kinds ...string) Option {
	return func(o *options) { o.converted = append(o.converted, kinds...) }
}
