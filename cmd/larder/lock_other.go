//go:build unix && !linux

package main

import "syscall"

// dieWithLarder does nothing where there is no parent-death signal.
func dieWithLarder(*syscall.SysProcAttr) {}
