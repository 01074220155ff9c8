package coracle

import (
	"context"
	"path/filepath"
)

// Snapshot writes the cluster's objects, with their uids and status, to a file. Only its owner can read the file,
// because it has the Secrets too.
func (c *Cluster) Snapshot(ctx context.Context, path string) error {
	return c.runOnFile(ctx, "snapshot", path)
}

// Restore stores the objects of a snapshot, or of what "kubectl get -o yaml" printed. It replaces objects of the same
// name and deletes nothing. If one object is refused, none is stored.
func (c *Cluster) Restore(ctx context.Context, path string) error {
	return c.runOnFile(ctx, "restore", path)
}

// runOnFile passes an absolute path, because the commands take "-" for a standard stream.
func (c *Cluster) runOnFile(ctx context.Context, command, path string) error {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	return c.run(ctx, command, absolute)
}
