package testserver

// Damaged counts the open connections that have lost bytes.
func (p *Proxy) Damaged() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := 0
	for l := range p.links {
		if l.damaged {
			n++
		}
	}
	return n
}
