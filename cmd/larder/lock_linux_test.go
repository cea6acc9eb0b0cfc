package main

import (
	"os"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

func TestLockTakesTheCommandWithItWhenKilled(t *testing.T) {
	t.Parallel()
	_, env := lockRedis(t)
	p := startLocked(t, env, untilKilled)
	command := awaitRunning(t, p)
	p.Signal(syscall.SIGKILL)
	testserver.Eventually(t, "the command to end", func() bool { return !scriptRuns(command) })
}

func TestLockLetsTheCommandUseTheTerminal(t *testing.T) {
	t.Parallel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	check(err)
	defer keyboard.Close()
	check(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	check(err)
	terminal, err := os.OpenFile("/dev/pts/"+strconv.Itoa(int(number)), os.O_RDWR|syscall.O_NOCTTY, 0)
	check(err)
	defer terminal.Close()

	_, env := lockRedis(t)
	cmd := lockCommand(t, env, `read answer; echo "got $answer"`)
	cmd.Stdin, cmd.SysProcAttr.Setctty = terminal, true
	p := testserver.StartCommand(t, cmd)
	_, err = keyboard.WriteString("yes\n")
	check(err)
	wantLockExit(t, p, 0, "got yes")
}
