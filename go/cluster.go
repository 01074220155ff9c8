package coracle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// errClosed is the error of a call on a closed cluster.
var errClosed = errors.New("the cluster is closed")

// A Cluster is an administrator's handle to a Coracle cluster. Its methods are safe for concurrent use.
//
// Faults never affect its own calls, and the journal leaves them out.
type Cluster struct {
	program program
	// process is nil for a cluster that something else runs.
	process *clusterProcess
	// dir holds the kubeconfigs and certificates that this package writes.
	dir        string
	kubeconfig string
	admin      restConfig

	webhookServer WebhookServer
	releasePort   func()

	// lifetime ends when the cluster is closed, which stops the commands that still run.
	lifetime context.Context
	end      context.CancelCauseFunc
	closing  sync.Once

	logMu sync.Mutex
	logf  func(format string, args ...any)

	followerMu sync.Mutex
	follower   *follower
}

// TB is the part of [testing.TB] that [Start] needs. Ginkgo's GinkgoT() has it too.
type TB interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Skipped() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Start starts an isolated, in-memory cluster for one test, and returns once a pod would run on it. It fails the test if
// it cannot. It sets no environment variable and shares no port, so the test may call t.Parallel.
//
// The cluster stops in the test's cleanup. A test that has passed so far then fails if [Cluster.Verify] does. A test
// that has failed gets the requests that the API server has lately refused in its log.
func Start(t TB, opts ...Option) *Cluster {
	t.Helper()
	cluster, err := start(context.Background(), t.Logf, opts)
	if err != nil {
		t.Fatalf("coracle: %v", err)
		return nil
	}
	t.Cleanup(func() {
		t.Helper()
		if t.Failed() {
			cluster.logRecentErrors()
		}
		// A test that ends early leaves faults unmatched, and its own error is the one to show.
		if err := cluster.close(!t.Failed() && !t.Skipped()); err != nil {
			t.Errorf("coracle: %v", err)
		}
	})
	return cluster
}

// New is like [Start] for code that has no test, such as TestMain. The caller must call [Cluster.Close]. ctx limits
// only the start. The cluster also stops if this process exits or is killed.
func New(ctx context.Context, opts ...Option) (*Cluster, error) {
	return start(ctx, logToStderr, opts)
}

// Connect returns the controls of a Coracle cluster that something else runs. kubeconfig is the content of an
// administrator's kubeconfig, such as the field KubeConfig of an envtest.Environment that has started.
//
// Call [Cluster.Close] before the cluster stops.
func Connect(ctx context.Context, kubeconfig []byte) (*Cluster, error) {
	if len(kubeconfig) == 0 {
		return nil, errors.New("the kubeconfig is empty: envtest fills it in Start")
	}
	return connect(ctx, "", func(c *Cluster) (string, error) { return c.writeFile("*.kubeconfig", kubeconfig) })
}

// ConnectFile is like [Connect], for the path of a kubeconfig. With an empty path it finds the cluster as the coracle
// commands do, through KUBECONFIG first. That suits tests under "coracle run".
func ConnectFile(ctx context.Context, path string) (*Cluster, error) {
	return ConnectContext(ctx, path, "")
}

// ConnectContext is like [ConnectFile], for the kubeconfig's context of this name in place of its current one.
func ConnectContext(ctx context.Context, path, name string) (*Cluster, error) {
	return connect(ctx, name, func(*Cluster) (string, error) { return path, nil })
}

func start(ctx context.Context, logf func(string, ...any), opts []Option) (*Cluster, error) {
	var chosen options
	for _, option := range opts {
		option(&chosen)
	}
	return open(ctx, logf, func(c *Cluster) (err error) {
		if c.process, c.kubeconfig, err = startClusterProcess(ctx, c.program, chosen.flags); err != nil {
			return err
		}
		// The program removes the kubeconfig's folder when it stops, even after a killed test.
		if c.dir, err = os.MkdirTemp(filepath.Dir(c.kubeconfig), "go-"); err != nil {
			return err
		}
		if _, c.admin, err = c.program.readKubeconfig(ctx, c.kubeconfig, ""); err != nil {
			return err
		}
		for _, snapshot := range chosen.snapshots {
			if err := c.Restore(ctx, snapshot); err != nil {
				return err
			}
		}
		return c.install(ctx, chosen)
	})
}

func connect(ctx context.Context, contextName string, source func(*Cluster) (string, error)) (*Cluster, error) {
	return open(ctx, logToStderr, func(c *Cluster) (err error) {
		if c.dir, err = os.MkdirTemp("", "coracle-"); err != nil {
			return err
		}
		path, err := source(c)
		if err != nil {
			return err
		}
		// The copy keeps this handle on its cluster, even if the file's current context changes.
		var content []byte
		if content, c.admin, err = c.program.readKubeconfig(ctx, path, contextName); err != nil {
			return err
		}
		if c.kubeconfig, err = c.writeFile("*.kubeconfig", content); err != nil {
			return err
		}
		if _, err := c.Faults(ctx); err != nil {
			return fmt.Errorf("cannot use the test controls of %s, which needs a running Coracle and an administrator "+
				"(under envtest, set KUBEBUILDER_ASSETS with `coracle envtest`): %w", c.admin.Host, err)
		}
		return nil
	})
}

// open makes a handle and calls prepare. If that fails, it frees whatever prepare has made.
func open(ctx context.Context, logf func(string, ...any), prepare func(*Cluster) error) (*Cluster, error) {
	program, err := findProgram(ctx)
	if err != nil {
		return nil, err
	}
	c := &Cluster{program: program, logf: logf}
	c.lifetime, c.end = context.WithCancelCause(context.Background())
	if err := prepare(c); err != nil {
		return nil, errors.Join(err, c.close(false))
	}
	return c, nil
}

// Verify fails if a fault or a pod rule has not matched anything yet, or if a sim.coracle.dev/ annotation was malformed.
// Such a test checks less than it asks for.
func (c *Cluster) Verify(ctx context.Context) error {
	return c.run(ctx, "verify")
}

// Close returns the error of [Cluster.Verify], and frees all that the handle holds. It stops a cluster of [Start] or
// [New], and leaves one of [Connect] running. Later calls do nothing.
func (c *Cluster) Close() error {
	return c.close(true)
}

func (c *Cluster) close(verify bool) (err error) {
	c.closing.Do(func() {
		if verify && (c.process == nil || c.process.isRunning()) {
			ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
			defer cancel()
			err = c.Verify(ctx)
		}
		c.end(errClosed)
		c.stopFollowingClock()
		if c.releasePort != nil {
			c.releasePort()
		}
		err = errors.Join(err, os.RemoveAll(c.dir))
		if c.process != nil {
			log, stopErr := c.process.stop()
			c.log(log)
			err = errors.Join(err, stopErr)
		}
		// The testing package panics if a test logs after it has ended.
		c.logMu.Lock()
		defer c.logMu.Unlock()
		c.logf = logToStderr
	})
	return err
}

func (c *Cluster) logRecentErrors() {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	defer cancel()
	if summary, err := c.RecentErrors(ctx, ""); err == nil {
		c.log(summary)
	}
}

func (c *Cluster) log(text string) {
	c.logMu.Lock()
	defer c.logMu.Unlock()
	if text = strings.TrimSpace(text); text != "" {
		c.logf("%s", text)
	}
}

func logToStderr(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

// writeFile writes a private file that lasts until the cluster is closed. pattern is that of [os.CreateTemp].
func (c *Cluster) writeFile(pattern string, content []byte) (string, error) {
	file, err := os.CreateTemp(c.dir, pattern)
	if err != nil {
		return "", err
	}
	_, err = file.Write(content)
	return file.Name(), errors.Join(err, file.Close())
}

// untilClosed returns a context that also ends when the cluster is closed.
func (c *Cluster) untilClosed(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if c.lifetime.Err() != nil {
		cancel(errClosed)
	}
	detach := context.AfterFunc(c.lifetime, func() { cancel(errClosed) })
	return ctx, func() {
		detach()
		cancel(nil)
	}
}

// command prepares a coracle command against this cluster.
func (c *Cluster) command(ctx context.Context, args ...string) *exec.Cmd {
	command := c.program.command(ctx, args...)
	command.Env = append(os.Environ(), "KUBECONFIG="+c.kubeconfig)
	return command
}

// output runs a coracle command with this standard input, and returns what it printed. Its warnings are logged.
func (c *Cluster) output(ctx context.Context, stdin string, args ...string) ([]byte, error) {
	ctx, cancel := c.untilClosed(ctx)
	defer cancel()
	command := c.command(ctx, args...)
	command.Stdin = strings.NewReader(stdin)
	stdout, stderr, err := runWatched(ctx, command)
	if err != nil {
		return nil, err
	}
	c.log(stderr)
	return stdout, nil
}

// run runs a coracle command that prints nothing of interest.
func (c *Cluster) run(ctx context.Context, args ...string) error {
	_, err := c.output(ctx, "", args...)
	return err
}

// runJSON runs a coracle command, and decodes what it printed.
func (c *Cluster) runJSON(ctx context.Context, result any, args ...string) error {
	stdout, err := c.output(ctx, "", args...)
	if err != nil {
		return err
	}
	return json.Unmarshal(stdout, result)
}
