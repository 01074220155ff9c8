package coracle

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A document is one object of a file.
type document struct {
	// Location is FILE:LINE.
	Location string
	Object   Object
}

// install applies the CRDs, manifests and webhook configurations of the options.
func (c *Cluster) install(ctx context.Context, o options) error {
	crds, err := c.readDocuments(ctx, o.crds, "CustomResourceDefinition")
	if err != nil {
		return err
	}
	webhooks, err := c.readDocuments(ctx, o.webhooks, "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
	if err != nil {
		return err
	}
	if c.webhookServer, c.releasePort, err = newWebhookServer(c.dir); err != nil {
		return fmt.Errorf("cannot prepare for a webhook server: %w", err)
	}
	if err := redirectConversion(crds, o, c.webhookServer); err != nil {
		return err
	}
	redirectAdmission(webhooks, c.webhookServer)

	if err := c.applyDocuments(ctx, crds); err != nil {
		return err
	}
	if len(o.manifests) > 0 {
		if err := c.Apply(ctx, o.manifests...); err != nil {
			return err
		}
	}
	// The webhooks come last, because they would refuse the manifests while their server does not run yet.
	return c.applyDocuments(ctx, webhooks)
}

// readDocuments returns the objects of these kinds, from files and from the files directly in folders.
func (c *Cluster) readDocuments(ctx context.Context, paths []string, kinds ...string) ([]document, error) {
	var documents []document
	for _, path := range paths {
		files, err := manifestFiles(path)
		if err != nil {
			return nil, err
		}
		var output []byte
		if len(files) > 0 {
			if output, err = c.output(ctx, "", arguments{"object", "documents"}.with(files...)...); err != nil {
				return nil, err
			}
		}
		before := len(documents)
		lines := json.NewDecoder(bytes.NewReader(output))
		// A float64 would round a schema's large limits.
		lines.UseNumber()
		for lines.More() {
			var line struct {
				Location string
				Object   any
			}
			if err := lines.Decode(&line); err != nil {
				return nil, err
			}
			// A document that is no map, such as a JSON patch of a kustomization, has no kind.
			fields, _ := line.Object.(map[string]any)
			for _, object := range append(Object(fields).Objects("items"), fields) {
				if slices.Contains(kinds, object.Text("kind")) {
					documents = append(documents, document{line.Location, object})
				}
			}
		}
		if len(documents) == before {
			return nil, fmt.Errorf("%s has no %s (subfolders are not read)", path, strings.Join(kinds, " or "))
		}
	}
	return documents, nil
}

// manifestFiles returns a file itself, or the YAML and JSON files directly in a folder.
func manifestFiles(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil || !info.IsDir() {
		return []string{path}, err
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		isManifest := slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name())))
		if isManifest && !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files, err
}

// applyDocuments applies objects that have been changed since they were read. An error names the original file.
func (c *Cluster) applyDocuments(ctx context.Context, documents []document) error {
	if len(documents) == 0 {
		return nil
	}
	var files, renames []string
	for _, document := range documents {
		content, err := json.Marshal(document.Object)
		if err != nil {
			return err
		}
		file, err := c.writeFile("*.json", content)
		if err != nil {
			return err
		}
		files = append(files, file)
		renames = append(renames, file+":1", document.Location)
	}
	err := c.Apply(ctx, files...)
	if err != nil && ctx.Err() == nil {
		return errors.New(strings.NewReplacer(renames...).Replace(err.Error()))
	}
	return err
}
