package coracle

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

const webhookHost = "127.0.0.1"

// A WebhookServer says where the test must serve the webhooks of [WithWebhooks] and [WithCRDs]. Its fields go into
// controller-runtime's webhook.Options.
type WebhookServer struct {
	// Host is a loopback address.
	Host string
	// Port is reserved for this cluster, so parallel tests do not collide.
	Port int
	// CertDir has the serving certificate in tls.crt, and its key in tls.key.
	CertDir string
	// CAData is the certificate authority that has signed the certificate, in PEM.
	CAData []byte
}

// Address returns HOST:PORT.
func (s WebhookServer) Address() string {
	return net.JoinHostPort(s.Host, strconv.Itoa(s.Port))
}

// WebhookServer returns where the cluster calls its webhooks. A cluster of [Connect] has none, and returns the zero value.
func (c *Cluster) WebhookServer() WebhookServer {
	return c.webhookServer
}

// WaitForWebhookServer waits until the test serves TLS at the [WebhookServer], with that server's certificate. Call it
// after you start the manager, because a write that needs a webhook fails until then.
func (c *Cluster) WaitForWebhookServer(ctx context.Context) error {
	server := c.webhookServer
	if server.Port == 0 {
		return errors.New("a cluster of Connect has no webhook server")
	}
	ctx, cancel := c.untilClosed(ctx)
	defer cancel()
	if _, ok := ctx.Deadline(); !ok {
		ctx, cancel = context.WithTimeout(ctx, waitTimeout)
		defer cancel()
	}
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: x509.NewCertPool()}}
	dialer.Config.RootCAs.AppendCertsFromPEM(server.CAData)
	// A port cannot be watched, so this is the one wait that polls.
	var lastErr error
	for {
		connection, err := dialer.DialContext(ctx, "tcp", server.Address())
		if err == nil {
			_ = connection.Close()
			return nil
		}
		var wrongCertificate *tls.CertificateVerificationError
		if errors.As(err, &wrongCertificate) {
			return fmt.Errorf("the server at %s does not use the certificate in %s: %w", server.Address(), server.CertDir, err)
		}
		if lastErr == nil || ctx.Err() == nil {
			lastErr = err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("nothing serves webhooks at %s (%v): %w", server.Address(), lastErr, context.Cause(ctx))
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// clientConfig returns the clientConfig of a webhook that the server has at this path.
func (s WebhookServer) clientConfig(path string) Object {
	return Object{"url": "https://" + s.Address() + "/" + strings.TrimPrefix(path, "/"), "caBundle": s.CAData}
}

// redirectAdmission points each webhook that names a Service at the server.
func redirectAdmission(configurations []document, server WebhookServer) {
	for _, configuration := range configurations {
		for _, webhook := range configuration.Object.Objects("webhooks") {
			if webhook.Field("clientConfig", "service") != nil {
				webhook["clientConfig"] = server.clientConfig(webhook.Text("clientConfig", "service", "path"))
			}
		}
	}
}

// newWebhookServer writes a certificate below dir, and reserves a port until release is called.
func newWebhookServer(dir string) (server WebhookServer, release func(), err error) {
	server = WebhookServer{Host: webhookHost, CertDir: filepath.Join(dir, "serving-certs")}
	if server.CAData, err = writeServingCertificate(server.CertDir); err != nil {
		return server, nil, err
	}
	server.Port, release, err = reservePort()
	return server, release, err
}

// reservePort finds a free port that stays free for the test's own listener.
//
// It keeps one accepted connection open after it has closed its listener. The kernel then gives the port to nobody who
// asks for any free one, such as another test's cluster. A listener that names the port still gets it.
func reservePort() (port int, release func(), err error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(webhookHost, "0"))
	if err != nil {
		return 0, nil, err
	}
	defer stopListening(listener.(*net.TCPListener))
	dialed, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		return 0, nil, err
	}
	accepted, err := listener.Accept()
	if err != nil {
		return 0, nil, errors.Join(err, dialed.Close())
	}
	return listener.Addr().(*net.TCPAddr).Port, func() {
		_ = dialed.Close()
		_ = accepted.Close()
	}, nil
}

// stopListening shuts the socket down and closes it. Closing alone would leave it listening while a child process that
// another test is starting still shares the descriptor.
func stopListening(listener *net.TCPListener) {
	if raw, err := listener.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) })
	}
	_ = listener.Close()
}

// writeServingCertificate makes dir with tls.crt and tls.key, and returns their new authority in PEM.
func writeServingCertificate(dir string) ([]byte, error) {
	authorityKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	servingKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// Certificates are checked in real time, so an advance of the cluster's clock does not expire them.
	now := time.Now()
	authority := &x509.Certificate{
		SerialNumber:          big.NewInt(1),
		Subject:               pkix.Name{CommonName: "coracle-webhook-ca"},
		NotBefore:             now.Add(-time.Hour),
		NotAfter:              now.AddDate(1, 0, 0),
		KeyUsage:              x509.KeyUsageCertSign,
		BasicConstraintsValid: true,
		IsCA:                  true,
	}
	serving := &x509.Certificate{
		SerialNumber: big.NewInt(2),
		Subject:      pkix.Name{CommonName: "localhost"},
		NotBefore:    authority.NotBefore,
		NotAfter:     authority.NotAfter,
		KeyUsage:     x509.KeyUsageDigitalSignature,
		ExtKeyUsage:  []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames:     []string{"localhost"},
		IPAddresses:  []net.IP{net.ParseIP(webhookHost)},
	}
	authorityDER, authorityErr := x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey)
	servingDER, servingErr := x509.CreateCertificate(rand.Reader, serving, authority, servingKey.Public(), authorityKey)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(servingKey)
	if err := errors.Join(authorityErr, servingErr, keyErr, os.Mkdir(dir, 0o700)); err != nil {
		return nil, err
	}
	return encodePEM("CERTIFICATE", authorityDER), errors.Join(
		os.WriteFile(filepath.Join(dir, "tls.crt"), encodePEM("CERTIFICATE", servingDER), 0o600),
		os.WriteFile(filepath.Join(dir, "tls.key"), encodePEM("PRIVATE KEY", keyDER), 0o600),
	)
}

func encodePEM(label string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})
}
