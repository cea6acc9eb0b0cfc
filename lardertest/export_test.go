package lardertest

import "time"

// SetPatience shortens the waits that a test means to run out.
func (e *Env) SetPatience(d time.Duration) { e.patience = d }
