package redistest

import (
	"regexp"
	"strconv"

	"github.com/stretchr/testify/require"
)

var commandStat = regexp.MustCompile(`cmdstat_(\w+):calls=(\d+)`)

// CommandCounts returns how often the server has run each command, in scripts too.
// The names are in lower case.
func (s *Server) CommandCounts() map[string]int {
	counts := map[string]int{}
	info := string(s.Do("INFO", "commandstats").([]byte))
	for _, stat := range commandStat.FindAllStringSubmatch(info, -1) {
		count, err := strconv.Atoi(stat[2])
		require.NoError(s.t, err)
		counts[stat[1]] = count
	}
	return counts
}

// CommandCount is CommandCounts for one command, which must have run.
func (s *Server) CommandCount(command string) int {
	counts := s.CommandCounts()
	require.Contains(s.t, counts, command)
	return counts[command]
}
