package testserver

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestServersStopAndStartAgainOnTheirPort(t *testing.T) {
	type server interface {
		Kill()
		Start()
	}
	valkey := func(start func(T, ...string) *ValkeyServer) func(T) (server, string) {
		return func(t T) (server, string) { s := start(t); return s, s.Addr }
	}
	s3 := func(start func(T) *S3Server) func(T) (server, string) {
		return func(t T) (server, string) { s := start(t); return s, s.Addr }
	}
	for name, start := range map[string]func(T) (server, string){
		"valkey": valkey(Valkey), "valkey over TLS": valkey(ValkeyTLS),
		"minio": s3(MinIO), "gofakes3": s3(FakeS3),
	} {
		t.Run(name, func(t *testing.T) {
			s, addr := start(t)
			s.Kill()
			_, err := net.Dial("tcp", addr)
			require.Error(t, err)
			s.Start()
			conn, err := net.Dial("tcp", addr)
			require.NoError(t, err)
			conn.Close()
		})
	}
}
