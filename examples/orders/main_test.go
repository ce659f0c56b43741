package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/graftbox/graftbox"
)

const plums = `{"email":"ada@example.com","item":"plum tree","quantity":2}`

type service struct {
	t    *testing.T
	url  string
	stop func()
}

// start runs the service on an empty directory.
func start(t *testing.T, remote string, send mailer) *service {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	opts, done := graftbox.Options{Dir: t.TempDir(), Remote: remote}, make(chan error, 1)
	go func() { done <- serve(ctx, listener, opts, send) }()
	stop := sync.OnceFunc(func() {
		cancel()
		require.NoError(t, <-done)
	})
	t.Cleanup(stop)
	return &service{t, "http://" + listener.Addr().String(), stop}
}

func (s *service) call(method, path, key, body string) (status int, answer string) {
	request, err := http.NewRequest(method, s.url+path, strings.NewReader(body))
	require.NoError(s.t, err)
	request.Header.Set("Idempotency-Key", key)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	require.NoError(s.t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(s.t, err)
	return response.StatusCode, string(data)
}

func (s *service) post(key, body string) int {
	status, _ := s.call(http.MethodPost, "/orders", key, body)
	return status
}

func (s *service) await(path, want string) {
	require.EventuallyWithT(s.t, func(t *assert.CollectT) {
		_, answer := s.call(http.MethodGet, path, "", "")
		assert.Contains(t, answer, want)
	}, time.Minute, 10*time.Millisecond)
}

func inbox() (mailer, chan email) {
	sent := make(chan email, 100)
	return func(_ context.Context, e email) error { sent <- e; return nil }, sent
}

func TestARepeatedRequestPlacesOneOrderAndSendsOneEmail(t *testing.T) {
	send, sent := inbox()
	s := start(t, "", send)
	statuses := make([]int, 4)
	var requests sync.WaitGroup
	for i := range statuses {
		requests.Go(func() { statuses[i] = s.post("first", plums) })
	}
	requests.Wait()
	require.ElementsMatch(t, []int{201, 200, 200, 200}, statuses)
	require.Equal(t, http.StatusUnprocessableEntity, s.post("first", strings.Replace(plums, "2", "3", 1)))

	s.await("/orders/1", `"confirmed":true`)
	s.await("/sales", `{"plum tree":2}`)
	status, _ := s.call(http.MethodGet, "/orders/2", "", "")
	require.Equal(t, http.StatusNotFound, status)
	require.Len(t, sent, 1)
	require.Equal(t, "ada@example.com", (<-sent).To)
}

func TestAnOrderAndItsEmailOutliveTheDirectory(t *testing.T) {
	remote := "file://" + t.TempDir()
	first := start(t, remote, func(context.Context, email) error { return errors.New("the mail provider is down") })
	require.Equal(t, http.StatusCreated, first.post("first", plums))
	first.stop()

	send, sent := inbox()
	second := start(t, remote, send)
	require.Equal(t, http.StatusOK, second.post("first", plums))
	second.await("/orders/1", `"confirmed":true`)
	second.await("/sales", `{"plum tree":2}`)
	require.Len(t, sent, 1)
}

func TestBadRequestsAreRefused(t *testing.T) {
	s := start(t, "", logEmail)
	require.Equal(t, http.StatusBadRequest, s.post("", plums))
	for _, body := range []string{``, `{"email":"nobody","item":"fig","quantity":1}`, `{"email":"a@example.com","item":"fig"}`, strings.Repeat(" ", 5000) + plums} {
		require.Equal(t, http.StatusBadRequest, s.post("key", body), body)
	}
}
