package coracle

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
)

// The client-side rate limit of a config. client-go's default of 5 requests a second would slow every test.
const (
	clientQPS   = 1000
	clientBurst = 2000
)

// restConfig has the fields of client-go's rest.Config that this package sets, under the same names.
type restConfig struct {
	Host        string
	BearerToken string
	ServerName  string
	CAData      []byte
	CertData    []byte
	KeyData     []byte
	QPS         float32
	Burst       int
}

// Kubeconfig returns the path of an administrator's kubeconfig, for kubectl, Helm or a controller in another process.
func (c *Cluster) Kubeconfig() string {
	return c.kubeconfig
}

// KubeconfigAs writes a kubeconfig for an administrator named user, and returns its path. Give it to the controller
// under test, so that faults and the journal can select that controller by name.
func (c *Cluster) KubeconfigAs(ctx context.Context, user string) (string, error) {
	return c.writeKubeconfig(ctx, "--user="+user)
}

// KubeconfigForServiceAccount writes a kubeconfig for a ServiceAccount, and returns its path. A controller that uses it
// may do only what that account's roles allow. The account is "NAMESPACE/NAME", or "NAME" in the default namespace, and
// must exist. Faults and the journal know it as "system:serviceaccount:NAMESPACE:NAME".
func (c *Cluster) KubeconfigForServiceAccount(ctx context.Context, account string) (string, error) {
	return c.writeKubeconfig(ctx, "--service-account="+account)
}

func (c *Cluster) writeKubeconfig(ctx context.Context, flag string) (string, error) {
	content, err := c.output(ctx, "", "kubeconfig", flag)
	if err != nil {
		return "", err
	}
	return c.writeFile("*.kubeconfig", content)
}

// RESTConfig returns a new client-go config for the cluster's administrator, with the same high rate limit as envtest's.
// Config must be rest.Config, which this package does not import. It panics for any other type.
//
//	cfg := coracle.RESTConfig[rest.Config](cluster)
func RESTConfig[Config any](cluster *Cluster) *Config {
	return convertConfig[Config](cluster.admin)
}

// RESTConfigFrom is like [RESTConfig], for the path that [Cluster.KubeconfigAs] or
// [Cluster.KubeconfigForServiceAccount] returns.
func RESTConfigFrom[Config any](ctx context.Context, kubeconfig string) (*Config, error) {
	if kubeconfig == "" {
		return nil, errors.New("the kubeconfig's path is empty")
	}
	program, err := findProgram(ctx)
	if err != nil {
		return nil, err
	}
	_, config, err := program.readKubeconfig(ctx, kubeconfig, "")
	if err != nil {
		return nil, err
	}
	return convertConfig[Config](config), nil
}

// convertConfig copies each field to the field of the same name. It finds those of rest.Config's embedded
// TLSClientConfig too.
func convertConfig[Config any](config restConfig) *Config {
	converted := new(Config)
	from := reflect.ValueOf(config)
	to := reflect.ValueOf(converted).Elem()
	for _, field := range reflect.VisibleFields(from.Type()) {
		var target reflect.Value
		if to.Kind() == reflect.Struct {
			target = to.FieldByName(field.Name)
		}
		if !target.IsValid() || target.Type() != field.Type {
			panic(fmt.Sprintf("coracle: the type argument must be client-go's rest.Config, but it is %s", to.Type()))
		}
		value := from.FieldByIndex(field.Index)
		if value.Kind() == reflect.Slice {
			value = reflect.AppendSlice(reflect.Zero(field.Type), value)
		}
		target.Set(value)
	}
	return converted
}

// readKubeconfig returns one context, by default the current one, as a kubeconfig that refers to no file and as a config.
func (p program) readKubeconfig(ctx context.Context, path, contextName string) ([]byte, restConfig, error) {
	args := arguments{"kubeconfig", "--json"}
	setUnlessZero(&args, "kubeconfig", path)
	setUnlessZero(&args, "context", contextName)
	content, _, err := runWatched(ctx, p.command(ctx, args...))
	if err != nil {
		return nil, restConfig{}, err
	}
	var file struct {
		Clusters [1]struct {
			Cluster struct {
				Server     string `json:"server"`
				ServerName string `json:"tls-server-name"`
				CAData     []byte `json:"certificate-authority-data"`
			}
		}
		Users [1]struct {
			User struct {
				Token    string `json:"token"`
				CertData []byte `json:"client-certificate-data"`
				KeyData  []byte `json:"client-key-data"`
			}
		}
	}
	err = json.Unmarshal(content, &file)
	cluster := file.Clusters[0].Cluster
	user := file.Users[0].User
	return content, restConfig{
		Host:        cluster.Server,
		ServerName:  cluster.ServerName,
		CAData:      cluster.CAData,
		BearerToken: user.Token,
		CertData:    user.CertData,
		KeyData:     user.KeyData,
		QPS:         clientQPS,
		Burst:       clientBurst,
	}, err
}
