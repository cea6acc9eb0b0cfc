package events

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/larder-cache/larder"
	"github.com/larder-cache/larder/internal/testing/events/service"
	"github.com/larder-cache/larder/internal/testing/testserver"
)

// blobs adds a cache of values that have size bytes and do not compress.
func (m *member) blobs(size int) *larder.Cache[int, []byte] {
	cache, err := larder.New(m.client, "blob", func(_ context.Context, id int) ([]byte, error) {
		value := make([]byte, size)
		_, err := rand.NewChaCha8([32]byte{byte(id)}).Read(value)
		return value, err
	}, larder.Options[int, []byte]{TTL: time.Hour, Tier: larder.RedisOnly, Codec: larder.Codec{
		Name:      "bytes",
		Marshal:   func(v any) ([]byte, error) { return bytes.Clone(*v.(*[]byte)), nil },
		Unmarshal: func(data []byte, v any) error { *v.(*[]byte) = bytes.Clone(data); return nil },
	}})
	must(m.tb, err)
	return cache
}

func TestASlowLoginCausesNoLoad(t *testing.T) {
	testserver.SkipIfShort(t)
	server := testserver.StartRedis(t, "--requirepass", "secret")
	bestOfThree(t, func() outcome {
		f := newFleet(t, server.URL(), 400)
		readAll(items, f.join())
		f.cfg = larder.Config{Credentials: func(context.Context) (string, string, error) {
			time.Sleep(150 * time.Millisecond)
			return "", "secret", nil
		}}
		m := f.join()
		_, err := m.caches[service.Item].GetMany(t.Context(), f.ids)
		must(t, err)
		return outcome{event: "Each login takes 150 ms", entries: len(f.ids), loads: m.loads()}
	})
}

func TestValuesThatTakeLongToArriveAreNotLoadedAgain(t *testing.T) {
	testserver.SkipIfShort(t)
	for _, transfer := range []struct {
		event                      string
		values, size, bytesASecond int
	}{
		{"50 MB in one `GetMany`", size(50, 500), 100_000, size(int(10e6), 0)},
		{"One value of 7 MB, at 50 MB/s", 1, size(int(2e6), 7e6), size(int(5e6), 50e6)},
	} {
		server := testserver.StartRedis(t)
		bestOfThree(t, func() outcome {
			f := newFleet(t, server.URL(), 1000)
			filler, ids := f.join(), f.ids[:transfer.values]
			readAll(items, filler)
			_, err := filler.blobs(transfer.size).GetMany(t.Context(), ids)
			must(t, err)
			if transfer.bytesASecond > 0 {
				link := testserver.StartProxy(t, server.Addr())
				link.Throttle(transfer.bytesASecond)
				f.url = link.URL()
			}
			f.cfg = larder.Config{}
			m := f.join()
			blobs := m.blobs(transfer.size)

			// Another cache goes to Redis for each read, during the transfer and after it.
			var other sync.WaitGroup
			other.Go(func() {
				for _, id := range f.ids {
					if _, err := m.caches[service.Item].Get(t.Context(), id); err != nil {
						t.Error(err)
					}
				}
			})
			_, err = blobs.GetMany(t.Context(), ids)
			other.Wait()
			must(t, err)
			return outcome{event: transfer.event, entries: len(ids) + len(f.ids), loads: int(blobs.Stats().Loads) + m.loads()}
		})
	}
}

// The reply would take an hour, so only giving up on it ends the read.
func TestARedisThatFallsSilentInALongReplyIsGivenUp(t *testing.T) {
	testserver.SkipIfShort(t)
	parallel(t)
	server := testserver.StartRedis(t)
	link := testserver.StartProxy(t, server.Addr())
	f := newFleet(t, server.URL(), 0)
	_, err := f.join().blobs(4e6).Get(t.Context(), 0)
	must(t, err)
	f.url, f.cfg = link.URL(), larder.Config{MaxLag: time.Hour, Timeout: time.Second}
	blobs := f.join().blobs(4e6)

	link.Throttle(1000)
	_, before := link.Bytes()
	read := make(chan larder.Source, 1)
	go func() {
		_, info, _ := blobs.GetInfo(t.Context(), 0)
		read <- info.Source
	}()
	testserver.Eventually(t, "the reply to begin", func() bool { _, now := link.Bytes(); return now > before+300 })
	link.Silence()
	link.Throttle(0)
	testserver.Eventually(t, "the read to end", func() bool { return len(read) > 0 })
	if source := <-read; source != larder.FromLoader {
		t.Errorf("the value came from %q", source)
	}
}
