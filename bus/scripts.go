package bus

import (
	"embed"

	"github.com/redis/go-redis/v9"
)

//go:embed scripts/*.lua
var scriptFiles embed.FS

// A server that is out of memory refuses the scripts that add entries before they
// start, and runs those that help to drain it. A read-only server refuses all.
const (
	adds   = "#!lua\n"
	drains = "#!lua flags=allow-oom\n"
)

var (
	admitScript   = loadScript("admit", adds)
	rebuildScript = loadScript("rebuild", drains)
	restampScript = loadScript("restamp", drains)
	inspectScript = loadScript("inspect", drains)
	scanScript    = loadScript("scan", drains)
	removeScript  = loadScript("remove", drains)

	surveyScript  = loadScript("survey", drains)
	backlogScript = loadScript("backlog", drains)
	takeScript    = loadScript("take", drains)
	claimScript   = loadScript("claim", drains)
	renewScript   = loadScript("renew", drains)
	finishScript  = loadScript("finish", drains)
	releaseScript = loadScript("release", drains)
)

func loadScript(name, shebang string) *redis.Script {
	source := shebang
	for _, file := range []string{"lib", name} {
		part, err := scriptFiles.ReadFile("scripts/" + file + ".lua")
		if err != nil {
			panic(err)
		}
		source += string(part)
	}
	return redis.NewScript(source)
}

// appendKeys appends the keys that lib.lua expects for a lane.
func (l Lane) appendKeys(keys []string) []string {
	return append(keys, l.streamKey(), l.StampKey(), l.key("reports"), l.key("attempts"),
		l.key("delayed"), l.key("order"), lanesKey(l.Queue))
}

func (l Lane) streamKey() string { return l.key("lane") }

func lanesKey(queue string) string { return "gb:{" + queue + "}:lanes" }
