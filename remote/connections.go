package remote

import (
	"context"
	"fmt"
	"net/http"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"
)

// Enough for a restore's parallel reads to keep their connections.
const idleConnections = 64

// Clients shares S3 connections and credentials among many stores. The zero
// value is ready to use.
type Clients struct {
	mu         sync.Mutex
	byEndpoint map[s3Settings]*s3.Client
	transports []*http.Transport
}

// s3Settings are what a URL may say in place of the AWS environment.
type s3Settings struct {
	endpoint, region string
	pathStyle        bool
}

// Close drops the idle connections. Call it after the stores are done.
func (c *Clients) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, transport := range c.transports {
		transport.CloseIdleConnections()
	}
	return nil
}

func (c *Clients) s3(ctx context.Context, settings s3Settings) (*s3.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if client := c.byEndpoint[settings]; client != nil {
		return client, nil
	}
	// The loader adds AWS_CA_BUNDLE only to the SDK's own client type.
	loaded, err := config.LoadDefaultConfig(ctx, config.WithRegion(settings.region),
		config.WithHTTPClient(awshttp.NewBuildableClient()), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("load the AWS configuration: %w", err)
	}
	transport := loaded.HTTPClient.(*awshttp.BuildableClient).GetTransport()
	transport.MaxIdleConnsPerHost = idleConnections
	client := s3.NewFromConfig(loaded, func(o *s3.Options) {
		o.HTTPClient = &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		o.Retryer = aws.NopRetryer{} // Client retries, and knows what a repeated PUT means
		o.RetryMaxAttempts = 0
		// The default, aws-chunked with a trailing CRC, is not understood by every store.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.UsePathStyle = settings.pathStyle
		if settings.endpoint != "" {
			o.BaseEndpoint = &settings.endpoint
		}
		if o.Region == "" {
			o.Region = "us-east-1"
		}
	})
	if c.byEndpoint == nil {
		c.byEndpoint = map[s3Settings]*s3.Client{}
	}
	c.byEndpoint[settings] = client
	c.transports = append(c.transports, transport)
	return client, nil
}
