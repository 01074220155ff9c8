package coracle

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestParallelClustersShareNothingAndLeaveNothing(t *testing.T) {
	t.Parallel()
	for i := 0; i < 3; i++ {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			var cluster *Cluster
			t.Cleanup(func() {
				wantEqual(t, errors.Is(errorOf(os.Stat(filepath.Dir(cluster.Kubeconfig()))), os.ErrNotExist), true)
				wantError(t, cluster.Verify(ctx), "the cluster is closed")
				check(t, cluster.Close())
			})
			cluster = Start(t, WithAPIOnly())
			wantEqual(t, newClient(RESTConfig[clientConfig](cluster)).createConfigMap("same"), 201)
		})
	}
}

func TestAMissingOrWrongProgramIsExplained(t *testing.T) {
	t.Setenv("CORACLE_BIN", "")
	t.Setenv("PATH", t.TempDir())
	wantError(t, errorOf(New(ctx)), "install coracle "+Version+" on PATH, or set CORACLE_BIN")
	t.Setenv("CORACLE_BIN", "bin")
	wantError(t, errorOf(New(ctx)), "CORACLE_BIN names no coracle program", "absolute path")

	old := writeTempFile(t, "coracle", "#!/bin/sh\necho coracle 0.0.1\n")
	t.Setenv("CORACLE_BIN", filepath.Dir(old))
	wantError(t, errorOf(New(ctx)), old, `is "coracle 0.0.1"`, "needs coracle "+Version)
	t.Setenv("CORACLE_BIN", "")
	t.Setenv("PATH", filepath.Dir(old))
	wantError(t, errorOf(New(ctx)), old, `is "coracle 0.0.1"`)
}

func TestAStartThatFailsSaysWhy(t *testing.T) {
	t.Parallel()
	test := &fakeTest{}
	Start(test, WithFlags("--no-such-flag"))
	wantError(t, errors.New(test.errors[0]), "--no-such-flag")
	wantEqual(t, strings.Contains(test.errors[0], "Usage"), false)

	wantError(t, errorOf(New(ctx, WithAPIOnly(), WithManifests("-absent.yaml"))), "-absent.yaml")
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	wantEqual(t, errors.Is(errorOf(New(cancelled)), context.Canceled), true)
}

func TestCleanupFailsAPassedTestWhoseFaultNeverMatched(t *testing.T) {
	t.Parallel()
	test := &fakeTest{}
	check(t, Start(test, WithAPIOnly()).Inject(ctx, Fault{Effect: ServerError, Client: "operatr"}))
	test.cleanup()
	wantError(t, errors.New(strings.Join(test.errors, "")), "operatr", "never matched")
}

func TestCleanupShowsAFailedTestTheRefusedRequests(t *testing.T) {
	t.Parallel()
	test := &fakeTest{}
	cluster := Start(test, WithAPIOnly())
	check(t, cluster.Inject(ctx, Fault{Effect: ServerError, Client: "operatr"}))
	wantEqual(t, clientOf(cluster.KubeconfigAs(ctx, "operator")).createConfigMap("Not Valid"), 422)
	test.Errorf("the test's own error")
	test.cleanup()
	wantEqual(t, len(test.errors), 1)
	wantError(t, errors.New(strings.Join(test.log, "")), "operator", "422")
}

func TestAServiceAccountIsHeldToItsRole(t *testing.T) {
	t.Parallel()
	cluster := Start(t, WithAPIOnly())
	wantError(t, errorOf(cluster.KubeconfigForServiceAccount(ctx, "default/manager")), "manager")
	check(t, cluster.ApplyText(ctx, "{apiVersion: v1, kind: ServiceAccount, metadata: {name: manager}}"))
	manager := clientOf(cluster.KubeconfigForServiceAccount(ctx, "default/manager"))
	wantEqual(t, manager.createConfigMap("a"), 403)

	short, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	wantError(t, errorOf(WaitFor[Object](short, cluster, "configmap/a", nil)), "system:serviceaccount:default:manager", "403")

	check(t, cluster.ApplyText(ctx, must(cluster.RBAC(ctx, "system:serviceaccount:default:manager"))))
	role := get(cluster, "roles").Objects("items")[0].Text("metadata", "name")
	check(t, cluster.ApplyText(ctx, fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: manager}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: %q}
subjects: [{kind: ServiceAccount, name: manager, namespace: default}]`, role)))
	wantEqual(t, manager.createConfigMap("a"), 201)
	wantEqual(t, manager.send("DELETE", configMaps+"/a", ""), 403)
}

func TestConnectTakesAKubeconfigWithAClientCertificate(t *testing.T) {
	t.Parallel()
	authority, certificate, key := newClientCertificate()
	owner := Start(t, WithAPIOnly(), WithFlags("--client-ca-file="+writeTempFile(t, "ca.crt", string(authority))))
	server := RESTConfig[clientConfig](owner)
	kubeconfig := must(json.Marshal(Object{
		"current-context": "envtest",
		"contexts":        []Object{{"name": "envtest", "context": Object{"cluster": "envtest", "user": "envtest"}}},
		"clusters":        []Object{{"name": "envtest", "cluster": Object{"server": server.Host + "/", "certificate-authority-data": server.CAData}}},
		"users":           []Object{{"name": "envtest", "user": Object{"client-certificate-data": certificate, "client-key-data": key}}},
	}))

	cluster := must(Connect(ctx, kubeconfig))
	check(t, cluster.Inject(ctx, Fault{Effect: ServerError, Client: "suite"}))
	wantEqual(t, newClient(RESTConfig[clientConfig](cluster)).createConfigMap("a"), 500)
	wantEqual(t, clientOf(cluster.KubeconfigAs(ctx, "operator")).createConfigMap("a"), 201)
	clock := must(NewClock[Timer, Ticker](ctx, cluster))
	check(t, cluster.Advance(ctx, time.Hour))
	wantEqual(t, time.Until(clock.Now()) > 59*time.Minute, true)
	check(t, cluster.Close())
	wantEqual(t, errors.Is(errorOf(os.Stat(cluster.Kubeconfig())), os.ErrNotExist), true)

	again := must(ConnectFile(ctx, owner.Kubeconfig()))
	wantEqual(t, len(must(again.Journal(ctx, "suite"))), 1)
	check(t, again.Close())
	wantError(t, errorOf(ConnectContext(ctx, owner.Kubeconfig(), "staging")), "staging")
	wantError(t, errorOf(Connect(ctx, nil)), "empty")
	check(t, owner.Close())
	wantError(t, errorOf(Connect(ctx, kubeconfig)), "needs a running Coracle")
}

// newClientCertificate returns an authority, and its certificate and key for the administrator "suite", in PEM.
func newClientCertificate() (authority, certificate, key []byte) {
	private := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	issuer := x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), NotBefore: time.Now().Add(-time.Hour)}
	user := issuer
	issuer.Subject.CommonName = "ca"
	issuer.IsCA = true
	issuer.BasicConstraintsValid = true
	user.Subject = pkix.Name{CommonName: "suite", Organization: []string{"system:masters"}}
	user.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	sign := func(template *x509.Certificate) []byte {
		return encodePEM("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, &issuer, private.Public(), private)))
	}
	return sign(&issuer), sign(&user), encodePEM("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private)))
}

func TestRESTConfigRefusesAnotherType(t *testing.T) {
	t.Parallel()
	defer func() { wantError(t, fmt.Errorf("%v", recover()), "must be client-go's rest.Config") }()
	RESTConfig[struct{ Host string }](&Cluster{})
}

// runKilledTest starts a cluster, a clock and a long wait, prints the kubeconfig's path, and blocks.
func runKilledTest(ctx context.Context, _ []string) error {
	cluster := must(New(ctx, WithAPIOnly()))
	must(NewClock[Timer, Ticker](ctx, cluster))
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	return errorOf(WaitFor(ctx, cluster, "namespace/default", func(Object) bool {
		fmt.Println(cluster.Kubeconfig())
		return false
	}))
}

func TestAKilledTestLeavesNoProcessAndNoFolder(t *testing.T) {
	t.Parallel()
	// Every descendant inherits the writing end as descriptor 3, so the reading end closes when the last one exits.
	descendants, inherited, err := os.Pipe()
	check(t, err)
	defer descendants.Close()
	child := exec.Command("/bin/sh", "-c", "exec "+ControllerCommand()+" killed-test")
	child.ExtraFiles = []*os.File{inherited}
	child.Stderr = os.Stderr
	stdout := must(child.StdoutPipe())
	check(t, child.Start())
	check(t, inherited.Close())
	kubeconfig := must(bufio.NewReader(stdout).ReadString('\n'))

	check(t, child.Process.Signal(syscall.SIGKILL))
	wantError(t, child.Wait(), "killed")
	check(t, descendants.SetReadDeadline(time.Now().Add(waitTimeout)))
	check(t, errorOf(io.ReadAll(descendants)))
	wantEqual(t, errors.Is(errorOf(os.Stat(filepath.Dir(kubeconfig))), os.ErrNotExist), true)
}
