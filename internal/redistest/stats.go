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

var cpuStat = regexp.MustCompile(`used_cpu_(?:sys|user):([\d.]+)`)

// CPUSeconds returns the CPU time that the server has used.
func (s *Server) CPUSeconds() (sum float64) {
	info := string(s.Do("INFO", "cpu").([]byte))
	for _, stat := range cpuStat.FindAllStringSubmatch(info, -1) {
		seconds, err := strconv.ParseFloat(stat[1], 64)
		require.NoError(s.t, err)
		sum += seconds
	}
	return sum
}
