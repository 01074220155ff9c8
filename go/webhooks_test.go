package coracle

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"testing"
	"time"
)

const widgetCRD = "testdata/config/crd/bases/example.com_widgets.yaml"

// answerReview defaults a Widget's note, refuses the name "bad", and converts by adding the version to the note.
func answerReview(w http.ResponseWriter, r *http.Request) {
	var review Object
	_ = json.NewDecoder(r.Body).Decode(&review)
	response := Object{"uid": review.Text("request", "uid"), "allowed": true}
	switch r.URL.Path {
	case "/mutate":
		response["patchType"] = "JSONPatch"
		response["patch"] = []byte(`[{"op": "add", "path": "/note", "value": "defaulted"}]`)
	case "/validate":
		response["allowed"] = review.Text("request", "name") != "bad"
	case "/convert":
		objects := review.Objects("request", "objects")
		for _, object := range objects {
			object["apiVersion"] = review.Text("request", "desiredAPIVersion")
			object["note"] = object.Text("note") + " as " + object.Text("apiVersion")
		}
		response["convertedObjects"] = objects
		response["result"] = Object{"status": "Success"}
	}
	_ = json.NewEncoder(w).Encode(Object{"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response})
}

// serveWebhooks listens at the address, with the certificate in certDir.
func serveWebhooks(t *testing.T, address, certDir string) {
	server := &http.Server{Handler: http.HandlerFunc(answerReview), ErrorLog: log.New(io.Discard, "", 0)}
	listener := must(net.Listen("tcp", address))
	go server.ServeTLS(listener, filepath.Join(certDir, "tls.crt"), filepath.Join(certDir, "tls.key"))
	t.Cleanup(func() { _ = server.Close() })
}

func widget(name string) string {
	return fmt.Sprintf("{apiVersion: example.com/v1, kind: Widget, metadata: {name: %s}}", name)
}

func TestAKubebuilderProjectsWebhooksReachTheTest(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly(),
		WithWebhooks("testdata/config/webhook"),
		WithManifests(writeTempFile(t, "early.yaml", widget("early"))),
		WithCRDs("testdata/config/crd/bases"),
		WithConversionWebhook("Widget"))
	server := cluster.WebhookServer()
	short, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
	defer cancel()
	wantError(t, cluster.WaitForWebhookServer(short), "nothing serves webhooks at "+server.Address())

	serveWebhooks(t, server.Address(), server.CertDir)
	check(t, cluster.WaitForWebhookServer(ctx))
	check(t, cluster.ApplyText(ctx, widget("good")))
	wantError(t, cluster.ApplyText(ctx, widget("bad")), "vwidget.example.com", "denied")
	wantEqual(t, get(cluster, "widget.v1.example.com/good").Text("note"), "defaulted")
	wantEqual(t, get(cluster, "widget.v2.example.com/good").Text("note"), "defaulted as example.com/v2")
	wantEqual(t, must(Get[struct{ Size int64 }](ctx, cluster, "widget.v1.example.com/early")).Size, 9007199254740993)
}

func TestAServerWithAnotherCertificateIsNamedAtOnce(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	other := filepath.Join(t.TempDir(), "certs")
	must(writeServingCertificate(other))
	serveWebhooks(t, cluster.WebhookServer().Address(), other)
	wantError(t, cluster.WaitForWebhookServer(ctx), "does not use the certificate in")
}

func TestAWrongPathOrCRDIsNamed(t *testing.T) {
	t.Parallel()
	source := string(must(os.ReadFile(widgetCRD)))
	saved := "\ufeff# Saved on Windows.\r\n" + strings.ReplaceAll(strings.Replace(source, "Namespaced", "Nowhere", 1), "\n", "\r\n")
	invalid := writeTempFile(t, "invalid.yaml", saved)
	for phrase, option := range map[string]Option{
		"testdata/config/crd has no CustomResourceDefinition": WithCRDs("testdata/config/crd"),
		"has no MutatingWebhookConfiguration":                 WithWebhooks("testdata/web.yaml"),
		"testdata/absent":                                     WithCRDs("testdata/absent"),
		`names "Gadget"`:                                      WithConversionWebhook("Gadget"),
		invalid + ":3: ":                                      WithCRDs(invalid),
	} {
		wantError(t, errorOf(New(ctx, WithAPIOnly(), option)), phrase)
	}
}

type (
	groupVersionKind struct{ Group, Version, Kind string }
	scheme           map[groupVersionKind]reflect.Type
	hub              struct{}
	spoke            struct{}
)

func (s scheme) AllKnownTypes() map[groupVersionKind]reflect.Type { return s }
func (*hub) Hub()                                                 {}
func (*spoke) ConvertTo(*hub) error                               { return nil }

func TestWhichCRDsConvertThroughTheTest(t *testing.T) {
	t.Parallel()
	convertible := scheme{{"example.com", "v1", "Widget"}: reflect.TypeOf(hub{}), {"example.com", "v2", "Widget"}: reflect.TypeOf(spoke{})}
	hubOnly := scheme{{"example.com", "v1", "Widget"}: reflect.TypeOf(hub{})}
	const declared = `{"strategy": "Webhook", "webhook": {"clientConfig": {"service": {"path": "/own"}}}}`
	for name, each := range map[string]struct {
		conversion string
		options    []Option
		url        string
	}{
		"plain":                 {"null", nil, ""},
		"declared":              {declared, nil, "https://host:1/own"},
		"in the scheme":         {"null", []Option{WithScheme(convertible)}, "https://host:1/convert"},
		"declared but not so":   {declared, []Option{WithScheme(hubOnly)}, ""},
		"named beside a scheme": {"null", []Option{WithScheme(hubOnly), WithConversionWebhook("widgets.example.com")}, "https://host:1/convert"},
	} {
		var crd Object
		check(t, json.Unmarshal([]byte(`{"metadata": {"name": "widgets.example.com"},
			"spec": {"group": "example.com", "names": {"kind": "Widget"}, "conversion": `+each.conversion+`}}`), &crd))
		var chosen options
		for _, option := range each.options {
			option(&chosen)
		}
		check(t, redirectConversion([]document{{Object: crd}}, chosen, WebhookServer{Host: "host", Port: 1}))
		wantEqual(t, name+": "+crd.Text("spec", "conversion", "webhook", "clientConfig", "url"), name+": "+each.url)
	}
}

func TestAPortIsFreeAlthoughItsListenerHasACopy(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("only Linux shuts a listening socket down")
	}
	listener := must(net.Listen("tcp", "127.0.0.1:0")).(*net.TCPListener)
	defer must(listener.File()).Close()
	stopListening(listener)
	must(net.Listen("tcp", listener.Addr().String())).Close()
}
