package larderpg_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/larder-cache/larder/internal/testing/testserver"
)

var postgres = testserver.SharedPostgres{Settings: testserver.Logical()}

func TestMain(m *testing.M) {
	testserver.MostlyWaiting()
	goleak.VerifyTestMain(postgres.Around(m), goleak.IgnoreAnyFunction(testserver.Redial))
}
