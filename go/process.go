package coracle

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
)

// A clusterProcess is a running "coracle hold". That command exits when its standard input closes, so even a killed
// test leaves no cluster behind.
type clusterProcess struct {
	stdin     io.Closer
	terminate context.CancelFunc
	// stderr and exit may be read once exited is closed.
	exited chan struct{}
	stderr bytes.Buffer
	exit   error
}

// startClusterProcess returns once the cluster is ready, with the path of its kubeconfig.
func startClusterProcess(ctx context.Context, program program, flags []string) (*clusterProcess, string, error) {
	lifetime, terminate := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, terminate)()
	p := &clusterProcess{terminate: terminate, exited: make(chan struct{})}
	command := program.command(lifetime, append([]string{"hold"}, flags...)...)
	command.Stderr = &p.stderr
	var stdout io.Reader
	var err error
	if p.stdin, err = command.StdinPipe(); err == nil {
		stdout, err = command.StdoutPipe()
	}
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		terminate()
		return nil, "", err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	go func() {
		p.exit = command.Wait()
		close(p.exited)
	}()
	if err != nil {
		<-p.exited
		terminate()
		return nil, "", fmt.Errorf("cannot start a cluster: %w", failure(ctx, p.stderr.String(), p.exit))
	}
	return p, strings.TrimSuffix(line, "\n"), nil
}

func (p *clusterProcess) isRunning() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// stop ends the cluster, and returns the warnings that it logged. A cluster that had ended by itself is an error.
func (p *clusterProcess) stop() (log string, err error) {
	wasRunning := p.isRunning()
	p.terminate()
	<-p.exited
	if !wasRunning {
		return "", fmt.Errorf("the cluster stopped early: %w", failure(context.Background(), p.stderr.String(), p.exit))
	}
	return p.stderr.String(), nil
}
