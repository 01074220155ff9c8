package coracle

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var ctx = context.Background()

// roles has what this test binary can be started as, by its first argument after [ControllerCommand].
var roles = map[string]func(ctx context.Context, args []string) error{
	"operator":    runOperator,
	"killed-test": runKilledTest,
	"container":   runContainer,
}

func TestMain(m *testing.M) {
	ControllerMain(func(ctx context.Context) error { return roles[os.Args[1]](ctx, os.Args[2:]) })
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must returns a call's value. It panics on an error, because it cannot take t beside a call with two results.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errorOf[T any](_ T, err error) error {
	return err
}

func wantEqual[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func wantError(t *testing.T, err error, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Fatalf("got the error %v, want one with %q", err, phrase)
		}
	}
}

func writeTempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	check(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

func get(cluster *Cluster, reference string) Object {
	return must(Get[Object](ctx, cluster, reference))
}

func configMap(name string) Object {
	return Object{"apiVersion": "v1", "kind": "ConfigMap", "metadata": Object{"name": name}}
}

// clientConfig has the shape of client-go's rest.Config.
type clientConfig struct {
	Host        string
	BearerToken string
	TLSClientConfig
	QPS   float32
	Burst int
}

type TLSClientConfig struct {
	ServerName                string
	CAData, CertData, KeyData []byte
}

// A client sends plain REST requests, as the controller under test would.
type client struct {
	config *clientConfig
	http   http.Client
}

func newClient(config *clientConfig) *client {
	tlsConfig := &tls.Config{RootCAs: x509.NewCertPool()}
	tlsConfig.RootCAs.AppendCertsFromPEM(config.CAData)
	if config.CertData != nil {
		tlsConfig.Certificates = []tls.Certificate{must(tls.X509KeyPair(config.CertData, config.KeyData))}
	}
	return &client{config, http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig}}}
}

func clientOf(kubeconfig string, err error) *client {
	return newClient(must(RESTConfigFrom[clientConfig](ctx, must(kubeconfig, err))))
}

func (c *client) open(ctx context.Context, method, path, body string) (*http.Response, error) {
	request := must(http.NewRequestWithContext(ctx, method, strings.TrimSuffix(c.config.Host, "/")+path, bytes.NewBufferString(body)))
	request.Header.Set("Content-Type", "application/json")
	if c.config.BearerToken != "" {
		request.Header.Set("Authorization", "Bearer "+c.config.BearerToken)
	}
	return c.http.Do(request)
}

// send returns the response's status code.
func (c *client) send(method, path, body string) int {
	response := must(c.open(ctx, method, path, body))
	defer response.Body.Close()
	must(io.Copy(io.Discard, response.Body))
	return response.StatusCode
}

const configMaps = "/api/v1/namespaces/default/configmaps"

func (c *client) createConfigMap(name string) int {
	return c.send("POST", configMaps, fmt.Sprintf(`{"metadata": {"name": %q}}`, name))
}

// A fakeTest records what Start reports.
type fakeTest struct {
	cleanup func()
	errors  []string
	log     []string
}

func (*fakeTest) Helper()                             {}
func (*fakeTest) Skipped() bool                       { return false }
func (f *fakeTest) Cleanup(cleanup func())            { f.cleanup = cleanup }
func (f *fakeTest) Failed() bool                      { return len(f.errors) > 0 }
func (f *fakeTest) Fatalf(format string, args ...any) { f.Errorf(format, args...) }

func (f *fakeTest) Logf(format string, args ...any) {
	f.log = append(f.log, fmt.Sprintf(format, args...))
}

func (f *fakeTest) Errorf(format string, args ...any) {
	f.errors = append(f.errors, fmt.Sprintf(format, args...))
}
