package pginstall_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/larder-cache/larder/internal/postgres/pginstall"
)

// storeSample makes a sample the record. Its OIDs are those of another database, as after a dump and restore.
func (d database) storeSample(name string) {
	d.Helper()
	sample, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		d.Fatal(err)
	}
	d.exec("COMMENT ON PUBLICATION larder_tracking IS $$" + string(sample) + "$$")
}

// firstFormat is what the release that wrote format 1 made of threeKinds.
const firstFormat = threeKinds + `
	ALTER TABLE plain REPLICA IDENTITY FULL; ALTER TABLE indexed REPLICA IDENTITY FULL; ALTER TABLE "No Key" REPLICA IDENTITY FULL;
	CREATE TABLE whole (n int); ALTER TABLE whole REPLICA IDENTITY FULL; CREATE TABLE on_key (id int PRIMARY KEY);
	CREATE PUBLICATION larder_tracking FOR TABLE plain, indexed, "No Key", whole, on_key`

func TestAnInstallationOfFormat1GoesOnWorking(t *testing.T) {
	s := newSite(t, false, firstFormat)
	s.owner.storeSample("record-1.json")
	if problem, err := pginstall.Check(t.Context(), s.leader.Pool); problem != nil || err != nil || s.read().Upkeep != pginstall.ByNobody {
		t.Errorf("got %v, %v, %+v", problem, err, s.read())
	}
	s.look()
	s.has("No Key=f+ indexed=f+ on_key=d+ plain=f+ whole=f+")
	s.owner.uninstall("indexed")
	s.has("No Key=f+ indexed=i on_key=d+ plain=f+ whole=f+")
	s.owner.uninstall()
	s.has("No Key=n indexed=i on_key=d plain=d whole=f")
	s.hasNothingOfLarders()
}

func TestInstallUpgradesFormat1(t *testing.T) {
	inBothModes(t, firstFormat, func(s site) {
		s.owner.storeSample("record-1.json")
		s.begin("TABLE plain") // the upgrade waits for no reader
		s.installer.install(pginstall.Options{Tables: []string{"whole"}})
		if record := s.text("SELECT obj_description(oid) FROM pg_publication WHERE pubname = 'larder_tracking'"); !strings.Contains(record, `"larder": 2`) ||
			strings.Contains(record, "plain") {
			s.Errorf("the record is %s", record)
		}
		s.migrate("CREATE PUBLICATION p FOR TABLE indexed (code)")
		s.has("No Key=f+ indexed=i+ on_key=d+ plain=f+ whole=f+")
		s.installer.uninstall(`"No Key"`, "whole")
		s.has("No Key=n indexed=i+ on_key=d+ plain=f+ whole=f")
	})
}

func TestTheRecordOfFormat2Opens(t *testing.T) {
	d := newDatabase(t, threeKinds+parted+"CREATE TABLE left_out (n int)")
	d.install(pginstall.Options{Tables: []string{"plain", "indexed", `"No Key"`}})
	d.storeSample("record-2.json")
	d.exec("CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); CREATE TABLE later (n int); ALTER TABLE left_out ADD m int")
	d.has("No Key=f+ indexed=f+ later=f+ left_out=d plain=f+ t1=d t2=d+")
	d.uninstall()
	d.has("No Key=n indexed=i later=d left_out=d plain=d t1=d t2=d")
}

func TestALaterFormatIsRefused(t *testing.T) {
	d := newDatabase(t, `CREATE PUBLICATION larder_tracking; COMMENT ON PUBLICATION larder_tracking IS '{"larder": 3}'`)
	if _, err := pginstall.Install(t.Context(), d.Pool, pginstall.Options{}); err == nil || !strings.Contains(err.Error(), "upgrade Larder") {
		t.Errorf("got %v", err)
	}
}

func TestAnInstallationSurvivesADumpAndRestore(t *testing.T) {
	d := newDatabase(t, threeKinds+keyed)
	d.install(pginstall.Options{OnKey: []string{"t"}})
	server := postgres.Get(t)
	bin := d.text("SELECT setting FROM pg_config WHERE name = 'BINDIR'")
	dump, err := exec.CommandContext(t.Context(), filepath.Join(bin, "pg_dump"), "--clean", "--if-exists", "--dbname", d.url).Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, restored := range []database{connect(t, server.NewDatabase(t)), d} {
		server.Psql(t, restored.url, string(dump))
		restored.exec("CREATE TABLE t2 (PRIMARY KEY (id)) INHERITS (t); CREATE TABLE later (n int)")
		restored.has("No Key=f+ indexed=f+ later=f+ plain=f+ t=d+ t2=d+")
		if again := restored.install(pginstall.Options{}).Script(); again != "" {
			t.Errorf("install ran:\n%s", again)
		}
		restored.uninstall()
		restored.has("No Key=n indexed=i later=d plain=d t=d t2=d")
	}
}
