package coracle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// Apply applies YAML or JSON files, or each such file directly in a folder, by forced server-side apply. A folder with
// a kustomization is rendered by kubectl.
//
// Namespaces and CustomResourceDefinitions are applied first, and can be used when it returns. An error names a file
// and a line.
func (c *Cluster) Apply(ctx context.Context, paths ...string) error {
	if len(paths) == 0 {
		return errors.New("there is no path to apply")
	}
	return c.run(ctx, arguments{"object", "apply"}.with(paths...)...)
}

// ApplyText is like [Cluster.Apply], for YAML or JSON in a string.
func (c *Cluster) ApplyText(ctx context.Context, manifests string) error {
	_, err := c.output(ctx, manifests, "object", "apply")
	return err
}

// ApplyObjects is like [Cluster.Apply], for values that encoding/json can encode, such as an [Object] or a
// *corev1.ConfigMap. Each needs its apiVersion and kind, which a typed object has in its TypeMeta.
func (c *Cluster) ApplyObjects(ctx context.Context, objects ...any) error {
	var manifests []string
	for _, object := range objects {
		encoded, err := json.Marshal(object)
		if err != nil {
			return err
		}
		manifests = append(manifests, string(encoded))
	}
	// With one object on each line, the line in an error is the object's place in the call.
	return c.ApplyText(ctx, strings.Join(manifests, "\n"))
}

// Delete deletes what [Get] would read, without waiting for finalizers or grace periods. A name that does not exist is
// an error, and so is a selector that has never matched.
func (c *Cluster) Delete(ctx context.Context, reference string) error {
	return c.run(ctx, "object", "delete", "--", reference)
}

// Get reads an object, such as "deployment/web -n shop", or a list, such as "pods -l app=web". T is a type that
// encoding/json can decode it into, such as *appsv1.Deployment, *corev1.PodList or [Object].
func Get[T any](ctx context.Context, cluster *Cluster, reference string) (T, error) {
	state, err := cluster.output(ctx, "", "object", "get", "--", reference)
	if err != nil {
		var zero T
		return zero, err
	}
	return decodeState[T](reference, state)
}

// decodeState decodes an object or a list. It refuses a struct for the one where it has the other. Otherwise a PodList
// would come back empty for "pod/web", and a condition such as "all are ready" would pass.
func decodeState[T any](reference string, state []byte) (decoded T, err error) {
	target := reflect.TypeOf(&decoded).Elem()
	for target.Kind() == reflect.Pointer {
		target = target.Elem()
	}
	var found struct{ Kind string }
	if err := json.Unmarshal(state, &found); err != nil {
		return decoded, err
	}
	if _, decodesItself := reflect.New(target).Interface().(json.Unmarshaler); target.Kind() == reflect.Struct && !decodesItself {
		_, hasItems := target.FieldByName("Items")
		// A custom kind may have a field called items, but a list has no ObjectMeta.
		_, hasObjectMeta := target.FieldByName("ObjectMeta")
		if isList := hasItems && !hasObjectMeta; isList != (found.Kind == "List") {
			return decoded, fmt.Errorf("%s is a %s, which does not fit the type %s", reference, found.Kind, target)
		}
	}
	if err := json.Unmarshal(state, &decoded); err != nil {
		return decoded, fmt.Errorf("%s does not fit the type %s: %w", reference, target, err)
	}
	return decoded, nil
}
