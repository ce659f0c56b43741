package testserver

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

// What every S3Server is set up with.
const (
	Bucket    = "bucket"
	Region    = "us-east-1"
	AccessKey = "testkey"
	SecretKey = "testsecret"
)

// S3Server is a running S3 server with one empty bucket.
type S3Server struct {
	Endpoint string // http://127.0.0.1:PORT, or https://
	Addr     string
	TLS      *Certificate // nil without TLS

	t     T
	start func() (kill func(), err error)
	kill  func()
}

// MinIO starts a minio process.
func MinIO(t T) *S3Server {
	t.Helper()
	return startMinIO(t, nil)
}

// MinIOTLS is MinIO over HTTPS.
func MinIOTLS(t T) *S3Server {
	t.Helper()
	return startMinIO(t, newCertificate(t))
}

// FakeS3 serves gofakes3 from memory in this process. It needs nothing installed.
func FakeS3(t T) *S3Server {
	t.Helper()
	return startFakeS3(t, nil)
}

// FakeS3TLS is FakeS3 over HTTPS.
func FakeS3TLS(t T) *S3Server {
	t.Helper()
	return startFakeS3(t, newCertificate(t))
}

// RemoteURL names a volume under prefix in the server's bucket.
func (s *S3Server) RemoteURL(prefix string) string {
	query := url.Values{"endpoint": {s.Endpoint}, "region": {Region}, "path-style": {"true"}}
	return (&url.URL{Scheme: "s3", Host: Bucket, Path: "/" + prefix, RawQuery: query.Encode()}).String()
}

// Env returns KEY=VALUE settings that give the AWS SDK static credentials and
// keep it away from the user's own configuration and from instance metadata.
func (s *S3Server) Env() []string {
	bundle := ""
	if s.TLS != nil {
		bundle = s.TLS.CertFile
	}
	return []string{
		"AWS_ACCESS_KEY_ID=" + AccessKey,
		"AWS_SECRET_ACCESS_KEY=" + SecretKey,
		"AWS_SESSION_TOKEN=",
		"AWS_PROFILE=",
		"AWS_REGION=" + Region,
		"AWS_ENDPOINT_URL_S3=" + s.Endpoint,
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_CA_BUNDLE=" + bundle,
	}
}

// Setenv applies Env to this process, through testing.T.Setenv or its like.
func (s *S3Server) Setenv(t interface{ Setenv(key, value string) }) {
	for _, setting := range s.Env() {
		key, value, _ := strings.Cut(setting, "=")
		t.Setenv(key, value)
	}
}

// Kill ends the server at once. Its objects are kept for Start.
func (s *S3Server) Kill() {
	if s.kill != nil {
		s.kill()
		s.kill = nil
	}
}

// Start runs a killed server again on the same port.
func (s *S3Server) Start() {
	s.t.Helper()
	var err error
	s.kill, err = s.start()
	must(s.t, err)
}

func (s *S3Server) firstStart() *S3Server {
	s.t.Helper()
	s.t.Cleanup(s.Kill)
	onFreePort(s.t, func(addr string) (err error) {
		s.Addr, s.Endpoint = addr, "http://"+addr
		if s.TLS != nil {
			s.Endpoint = "https://" + addr
		}
		s.kill, err = s.start()
		return err
	})
	return s
}

func startMinIO(t T, cert *Certificate) *S3Server {
	t.Helper()
	program, dir := Program(t, "minio"), t.TempDir()
	data, certs := filepath.Join(dir, "data"), filepath.Join(dir, "certs")
	must(t, os.MkdirAll(filepath.Join(data, Bucket), 0o700))
	transport := &http.Transport{DisableKeepAlives: true}
	if cert != nil {
		certs, transport.TLSClientConfig = filepath.Dir(cert.CertFile), cert.ClientConfig()
	}
	client := &http.Client{Transport: transport, Timeout: 5 * time.Second}

	s := &S3Server{t: t, TLS: cert}
	s.start = func() (func(), error) {
		cmd := exec.Command(program, "server", "--quiet", "--address", s.Addr, "--certs-dir", certs, data)
		cmd.Env = []string{"HOME=" + dir, "MINIO_ROOT_USER=" + AccessKey, "MINIO_ROOT_PASSWORD=" + SecretKey, "MINIO_BROWSER=off", "MINIO_UPDATE=off"}
		process, err := spawnServer(cmd, filepath.Join(dir, "minio.log"), func() bool {
			reply, err := client.Get(s.Endpoint + "/minio/health/cluster")
			if err != nil {
				return false
			}
			reply.Body.Close()
			return reply.StatusCode == http.StatusOK
		})
		return process.Kill, err
	}
	return s.firstStart()
}

func startFakeS3(t T, cert *Certificate) *S3Server {
	t.Helper()
	backend := s3mem.New()
	must(t, backend.CreateBucket(Bucket))
	handler := gofakes3.New(backend).Server()
	var config *tls.Config
	if cert != nil {
		pair, err := tls.LoadX509KeyPair(cert.CertFile, cert.KeyFile)
		must(t, err)
		config = &tls.Config{Certificates: []tls.Certificate{pair}}
	}

	s := &S3Server{t: t, TLS: cert}
	s.start = func() (func(), error) {
		listener, err := net.Listen("tcp", s.Addr)
		if err != nil {
			return nil, err
		}
		if config != nil {
			listener = tls.NewListener(listener, config)
		}
		server, stopped := &http.Server{Handler: handler}, make(chan struct{})
		go func() {
			defer close(stopped)
			_ = server.Serve(listener) // ends with ErrServerClosed
		}()
		return func() {
			server.Close()
			<-stopped
		}, nil
	}
	return s.firstStart()
}
