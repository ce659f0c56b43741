package main

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/mail"

	"github.com/graftbox/graftbox/volume"
)

const (
	maxBodyBytes = 4 << 10
	maxKeyBytes  = 255
	maxQuantity  = 1000
)

func (s *shop) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders", s.postOrder)
	mux.HandleFunc("GET /orders/{id}", s.getOrder)
	mux.HandleFunc("GET /sales", s.getSales)
	return http.MaxBytesHandler(mux, maxBodyBytes)
}

func (s *shop) postOrder(w http.ResponseWriter, r *http.Request) {
	key, b, err := readOrder(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	o, created, err := s.place(r.Context(), key, b)
	status := http.StatusOK
	if created {
		status = http.StatusCreated
	}
	respond(w, status, o, err)
}

func readOrder(r *http.Request) (key string, b basket, err error) {
	if key = r.Header.Get("Idempotency-Key"); key == "" || len(key) > maxKeyBytes {
		return key, b, fmt.Errorf("send an Idempotency-Key header of at most %d bytes", maxKeyBytes)
	}
	if err := json.NewDecoder(r.Body).Decode(&b); err != nil {
		return key, b, fmt.Errorf("send a JSON object with email, item and quantity: %w", err)
	}
	if _, err := mail.ParseAddress(b.Email); err != nil {
		return key, b, fmt.Errorf("email is not an address: %w", err)
	}
	if b.Item == "" || b.Quantity < 1 || b.Quantity > maxQuantity {
		return key, b, fmt.Errorf("name an item, and a quantity from 1 to %d", maxQuantity)
	}
	return key, b, nil
}

func (s *shop) getOrder(w http.ResponseWriter, r *http.Request) {
	o, err := s.find(r.Context(), r.PathValue("id"))
	respond(w, http.StatusOK, o, err)
}

func (s *shop) getSales(w http.ResponseWriter, r *http.Request) {
	var totals []byte
	err := s.db.QueryRowContext(r.Context(), `SELECT json_group_object(item, quantity) FROM sales`).Scan(&totals)
	respond(w, http.StatusOK, json.RawMessage(totals), err)
}

func respond(w http.ResponseWriter, status int, body any, err error) {
	switch {
	case err == nil:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body) // a client that has gone can ask again
	case errors.Is(err, sql.ErrNoRows):
		http.Error(w, "no such order", http.StatusNotFound)
	case errors.Is(err, errKeyReused):
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
	case errors.Is(err, volume.ErrOutcomeUnknown), errors.Is(err, volume.ErrUnavailable), errors.Is(err, volume.ErrBacklogFull):
		slog.Warn("an order must be sent again", "error", err)
		w.Header().Set("Retry-After", "1")
		http.Error(w, "send the request again, with the same Idempotency-Key", http.StatusServiceUnavailable)
	default:
		slog.Error("a request failed", "error", err)
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}
