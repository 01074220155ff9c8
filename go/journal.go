package coracle

import (
	"context"
	"strings"
	"time"
)

// A JournalEntry is one request for a resource. A field that does not apply to the request is empty.
type JournalEntry struct {
	// Time is when the request was answered, on the cluster's clock.
	Time time.Time
	User string
	// Program is the user agent up to its first slash or space, such as "kubectl".
	Program string
	// Verb is named as in an RBAC role.
	Verb  string
	Group string
	// Resource is a plural name, such as "pods".
	Resource    string
	Subresource string
	Namespace   string
	Name        string
	// Code is the HTTP status. It is 0 if the client disconnected before the response.
	Code int
	// Message is the error's text, if the request failed.
	Message string
	// Fault is the effect that was injected into the request.
	Fault Effect
}

// Journal returns a client's requests, including refused ones, oldest first. The cluster keeps its last 20,000.
//
// client is a user name, the program in a user agent, or empty for everyone. A client that has made no request is an
// error.
func (c *Cluster) Journal(ctx context.Context, client string) ([]JournalEntry, error) {
	var entries []JournalEntry
	err := c.runJSON(ctx, &entries, "journal", "--json", "--", client)
	return entries, err
}

// RecentErrors returns a summary, for people, of a client's requests that have lately failed. It is empty if there are
// none. A failed wait shows it too. client is as for [Cluster.Journal].
func (c *Cluster) RecentErrors(ctx context.Context, client string) (string, error) {
	summary, err := c.output(ctx, "", "journal", "--errors", "--", client)
	return strings.TrimSpace(string(summary)), err
}

// RBAC returns, as YAML, a Role or ClusterRole that allows all that the client has asked for, and all that it will ask
// for after a restart.
func (c *Cluster) RBAC(ctx context.Context, client string) (string, error) {
	role, err := c.output(ctx, "", "rbac", "--", client)
	return string(role), err
}
