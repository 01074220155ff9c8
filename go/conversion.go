package coracle

import (
	"fmt"
	"reflect"
	"slices"
)

type groupKind struct{ group, kind string }

// WithScheme decides, as envtest does, which CRDs of [WithCRDs] convert through the cluster's [WebhookServer]. Those are
// the kinds that have a version with the method Hub, and another with ConvertTo. Every other CRD loses any conversion
// webhook that it declares, unless [WithConversionWebhook] names it.
//
// scheme is a *runtime.Scheme that has your types. The type argument is inferred.
func WithScheme[GVK ~struct{ Group, Version, Kind string }](scheme interface{ AllKnownTypes() map[GVK]reflect.Type }) Option {
	return func(o *options) {
		hubs := map[groupKind]bool{}
		spokes := map[groupKind]bool{}
		for gvk, goType := range scheme.AllKnownTypes() {
			fields := struct{ Group, Version, Kind string }(gvk)
			kind := groupKind{fields.Group, fields.Kind}
			if _, ok := reflect.PointerTo(goType).MethodByName("Hub"); ok {
				hubs[kind] = true
			} else if _, ok := reflect.PointerTo(goType).MethodByName("ConvertTo"); ok {
				spokes[kind] = true
			}
		}
		if o.convertible == nil {
			o.convertible = map[groupKind]bool{}
		}
		for kind := range hubs {
			o.convertible[kind] = o.convertible[kind] || spokes[kind]
		}
	}
}

// redirectConversion points the CRDs that need a conversion webhook at the server.
func redirectConversion(crds []document, o options, server WebhookServer) error {
	unmatched := slices.Clone(o.converted)
	for _, document := range crds {
		crd := document.Object
		spec, ok := crd["spec"].(map[string]any)
		if !ok {
			// The API server explains what is wrong.
			continue
		}
		kind := groupKind{crd.Text("spec", "group"), crd.Text("spec", "names", "kind")}
		namesCRD := func(name string) bool { return name == kind.kind || name == crd.Text("metadata", "name") }
		unmatched = slices.DeleteFunc(unmatched, namesCRD)
		isDeclared := crd.Text("spec", "conversion", "strategy") == "Webhook"
		if !slices.ContainsFunc(o.converted, namesCRD) && !o.convertible[kind] && (o.convertible != nil || !isDeclared) {
			delete(spec, "conversion")
			continue
		}
		path := crd.Text("spec", "conversion", "webhook", "clientConfig", "service", "path")
		if crd.Field("spec", "conversion", "webhook", "clientConfig", "service") == nil {
			path = "/convert"
		}
		versions := crd.Field("spec", "conversion", "webhook", "conversionReviewVersions")
		if versions == nil {
			versions = []string{"v1"}
		}
		webhook := Object{"clientConfig": server.clientConfig(path), "conversionReviewVersions": versions}
		spec["conversion"] = Object{"strategy": "Webhook", "webhook": webhook}
	}
	if len(unmatched) > 0 {
		return fmt.Errorf("WithConversionWebhook names %q, but WithCRDs has no CRD of that kind or name", unmatched[0])
	}
	return nil
}
