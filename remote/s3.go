package remote

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

type s3Store struct {
	api     *s3.Client
	bucket  string
	prefix  string   // empty, or ends with a slash
	private *Clients // nil if the connections are shared
}

func (s *s3Store) String() string {
	return (&url.URL{Scheme: "s3", Host: s.bucket, Path: strings.TrimSuffix("/"+s.prefix, "/")}).String()
}

func (s *s3Store) Close() error {
	if s.private == nil {
		return nil
	}
	return s.private.Close()
}

func (s *s3Store) Get(ctx context.Context, key string, part Range) (Object, error) {
	input := &s3.GetObjectInput{Bucket: &s.bucket, Key: aws.String(s.prefix + key)}
	start := strconv.FormatInt(part.Offset, 10) + "-"
	if part.Length > 0 {
		input.Range = aws.String("bytes=" + start + strconv.FormatInt(part.Offset+part.Length-1, 10))
	} else if part.Offset > 0 {
		input.Range = aws.String("bytes=" + start)
	}
	reply, err := s.api.GetObject(ctx, input)
	if httpStatus(err) == http.StatusRequestedRangeNotSatisfiable {
		return Object{Body: http.NoBody}, nil
	}
	if err != nil {
		return Object{}, classifyS3Error(err)
	}
	length := aws.ToInt64(reply.ContentLength)
	// The SDK does not notice a server or a proxy that ignores Range.
	misplaced := part.Offset > 0 && !strings.HasPrefix(aws.ToString(reply.ContentRange), "bytes "+start)
	if reply.ContentLength == nil || length < 0 || misplaced || part.Length > 0 && length > part.Length {
		reply.Body.Close()
		return Object{}, fmt.Errorf("%w: the answer lacks a length or ignores the Range header; check any proxy in front of the store", ErrRefused)
	}
	return Object{Body: reply.Body, Length: length, Version: Version(aws.ToString(reply.ETag))}, nil
}

func (s *s3Store) Put(ctx context.Context, key string, data []byte, condition Condition) error {
	if err := checkKey(key); err != nil {
		return err
	}
	// Content-MD5 is the one body check that every S3 implementation knows.
	sum := md5.Sum(data)
	input := &s3.PutObjectInput{
		Bucket: &s.bucket, Key: aws.String(s.prefix + key),
		Body: bytes.NewReader(data), ContentMD5: aws.String(base64.StdEncoding.EncodeToString(sum[:])),
	}
	if condition.Absent {
		input.IfNoneMatch = aws.String("*")
	}
	if condition.Matches != "" {
		input.IfMatch = aws.String(string(condition.Matches))
	}
	_, err := s.api.PutObject(ctx, input)
	return classifyS3Error(err)
}

func (s *s3Store) List(ctx context.Context, prefix, after string, limit int) ([]Entry, error) {
	input := &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: aws.String(s.prefix + prefix)}
	if after != "" {
		input.StartAfter = aws.String(s.prefix + after)
	}
	var entries []Entry
	// A page may be short, or even empty, and still not be the last.
	for len(entries) < limit {
		input.MaxKeys = aws.Int32(int32(limit - len(entries)))
		page, err := s.api.ListObjectsV2(ctx, input)
		if err != nil {
			return nil, classifyS3Error(err)
		}
		for _, object := range page.Contents {
			entries = append(entries, Entry{strings.TrimPrefix(aws.ToString(object.Key), s.prefix), aws.ToInt64(object.Size)})
		}
		if !aws.ToBool(page.IsTruncated) {
			break
		}
		input.ContinuationToken = page.NextContinuationToken
	}
	return entries, nil
}

func (s *s3Store) Delete(ctx context.Context, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	objects := make([]types.ObjectIdentifier, len(keys))
	for i, key := range keys {
		objects[i].Key = aws.String(s.prefix + key)
	}
	reply, err := s.api.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: &s.bucket, Delete: &types.Delete{Objects: objects, Quiet: aws.Bool(true)}})
	if err != nil {
		return classifyS3Error(err)
	}
	// The request succeeds even when every one of its keys fails.
	for _, failure := range reply.Errors {
		switch code := aws.ToString(failure.Code); code {
		case "NoSuchKey":
		case "AccessDenied":
			return fmt.Errorf("%w: %s; the credentials need s3:DeleteObject", ErrRefused, code)
		default:
			return fmt.Errorf("%q: %s: %s", aws.ToString(failure.Key), code, aws.ToString(failure.Message))
		}
	}
	return nil
}

func httpStatus(err error) int {
	if response, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && response.Response != nil && response.Response.Response != nil {
		return response.HTTPStatusCode()
	}
	return 0
}

func classifyS3Error(err error) error {
	var code string
	if answer, ok := errors.AsType[smithy.APIError](err); ok {
		code = answer.ErrorCode()
	}
	switch status := httpStatus(err); {
	case status == http.StatusPreconditionFailed:
		return ErrPrecondition
	case code == "NoSuchKey": // a bare 404 could be a missing bucket or a wrong endpoint
		return ErrNotFound
	case code == "NoSuchBucket":
		return fmt.Errorf("%w: the bucket does not exist; create it, or check the endpoint: %w", ErrRefused, err)
	case status == http.StatusForbidden, status == http.StatusUnauthorized:
		return fmt.Errorf("%w: check the credentials, and that they may get, put, list and delete objects: %w", ErrRefused, err)
	case status == http.StatusRequestTimeout, status == http.StatusConflict, status == http.StatusTooManyRequests,
		code == "RequestTimeout", code == "BadDigest", code == "IncompleteBody":
		return err
	case status >= 300 && status < 500, status == http.StatusNotImplemented:
		return fmt.Errorf("%w: %w", ErrRefused, err)
	}
	return err
}
