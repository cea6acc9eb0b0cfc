package testserver

import (
	"io"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

// A direction is all the requests through a proxy, or all the replies.
type direction struct {
	forwarded atomic.Int64
	limiter   atomic.Pointer[rate.Limiter] // nil unless throttled
}

// limit sets the bandwidth, or lifts the limit for zero. Connections take turns
// of 5 ms, so a short reply gets past a long one as it does on a real link.
func (d *direction) limit(bytesPerSecond int) {
	if bytesPerSecond == 0 {
		d.limiter.Store(nil)
		return
	}
	d.limiter.Store(rate.NewLimiter(rate.Limit(bytesPerSecond), max(bytesPerSecond/200, 1)))
}

// write gives up, silently, if to fails or closed is closed.
func (d *direction) write(to io.Writer, data []byte, closed <-chan struct{}) {
	for len(data) > 0 {
		n := len(data)
		if limiter := d.limiter.Load(); limiter != nil {
			n = min(n, limiter.Burst())
			select {
			case <-time.After(limiter.ReserveN(time.Now(), n).Delay()):
			case <-closed:
				return
			}
		}
		d.forwarded.Add(int64(n))
		if _, err := to.Write(data[:n]); err != nil {
			return
		}
		data = data[n:]
	}
}
