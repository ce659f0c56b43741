package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/graftbox/graftbox/internal/testserver"
)

// putDelay is about what a PUT to a nearby bucket takes.
const putDelay = 15 * time.Millisecond

// A bucket is a MinIO on loopback. Starting one points this process's AWS settings at it, and at nothing else.
type bucket struct {
	testserver.S3Server
	// requests counts what has come through the proxy, if there is one.
	requests atomic.Int64
}

func startBucket(t *trial) *bucket {
	b := &bucket{S3Server: *testserver.MinIO(t)}
	b.Setenv(t)
	return b
}

// startDistantBucket puts a proxy in front, which holds each PUT for putDelay.
func startDistantBucket(t *trial) *bucket {
	b := startBucket(t)
	minio, err := url.Parse(b.Endpoint)
	t.must(err)
	forward := httputil.NewSingleHostReverseProxy(minio) // it keeps the Host header, which is signed
	forward.Transport = &http.Transport{MaxIdleConnsPerHost: 64, DisableCompression: true}
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b.requests.Add(1)
		if r.Method == http.MethodPut {
			time.Sleep(putDelay)
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(proxy.Close)
	b.Endpoint = proxy.URL
	b.Setenv(t)
	return b
}

func (b *bucket) volumeURL() string { return b.RemoteURL("volume") }

func (b *bucket) client() *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: aws.String(b.Endpoint), UsePathStyle: true, Region: testserver.Region,
		Credentials: credentials.NewStaticCredentialsProvider(testserver.AccessKey, testserver.SecretKey, ""),
	})
}

func (b *bucket) usage(ctx context.Context) (objects int, bytes int64, err error) {
	pages := s3.NewListObjectsV2Paginator(b.client(), &s3.ListObjectsV2Input{Bucket: aws.String(testserver.Bucket)})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return 0, 0, err
		}
		for _, object := range page.Contents {
			objects, bytes = objects+1, bytes+aws.ToInt64(object.Size)
		}
	}
	return objects, bytes, nil
}
