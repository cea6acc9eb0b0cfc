package main

import "syscall"

// dieWithLarder keeps the command from running on, unlocked, if larder is killed.
func dieWithLarder(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
