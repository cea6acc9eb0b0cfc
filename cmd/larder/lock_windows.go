package main

import (
	"os"
	"os/exec"
	"time"
)

var passedSignals = []os.Signal{os.Interrupt}

// A job is a running command. Windows can only kill it.
type job struct{ process *os.Process }

func startJob(cmd *exec.Cmd) (job, error) {
	err := cmd.Start()
	return job{cmd.Process}, err
}

func (job) pass(os.Signal) {} // the console sends Ctrl-C to the command as well

func (j job) stop(time.Duration) { _ = j.process.Kill() }
