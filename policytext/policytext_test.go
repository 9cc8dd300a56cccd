package policytext_test

import (
	"encoding/json"
	"flag"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	. "github.com/limiter/limiter"
	"github.com/limiter/limiter/policytext"
)

const day = 24 * time.Hour

func zone(name string) *time.Location {
	loc, err := time.LoadLocation(name)
	if err != nil {
		panic(err)
	}
	return loc
}

var perMinute, perHour = Window(3, time.Minute), Window(100, time.Hour)

var eastBy8 = time.FixedZone("UTC+08:00", 8*3600)

// accepted maps text to its policy.
var accepted = map[string]Policy{
	"3/minute":                           {perMinute},
	"3 per minute":                       {perMinute},
	" 3 / MINS\t":                        {perMinute},
	"3/ 1 m":                             {perMinute},
	"003 /60s":                           {perMinute},
	"100/hr":                             {perHour},
	"100/15m":                            {Window(100, 15*time.Minute)},
	"5/30 Seconds":                       {Window(5, 30*time.Second)},
	"1_000/1h30m":                        {Window(1000, 90*time.Minute)},
	"1/.5 hours":                         {Window(1, 30*time.Minute)},
	"1/1500µs":                           {Window(1, 2*time.Millisecond)},
	"1/399.9d":                           {Window(1, 400*day-144*time.Minute)},
	"10/24h":                             {Window(10, day)},
	"10/1d":                              {Window(10, day)},
	"10/1d12h":                           {Window(10, 36*time.Hour)},
	"10/7 days":                          {Window(10, 7*day)},
	"10/day in Asia/Shanghai":            {Daily(10, zone("Asia/Shanghai"))},
	"10 PER 1 DAY IN Europe/Andorra":     {Daily(10, zone("Europe/Andorra"))},
	"10/d in Etc/GMT+8":                  {Daily(10, zone("Etc/GMT+8"))},
	"1000/month in UTC":                  {Monthly(1000, time.UTC)},
	"1000/1 Month in UTC":                {Monthly(1000, time.UTC)},
	"5/hour sliding":                     {Sliding(5, time.Hour)},
	"10/day sliding":                     {Sliding(10, day)},
	"100/second burst 200":               {Bucket(100, time.Second, 200)},
	"10/day burst 2":                     {Bucket(10, day, 2)},
	"cooldown 1m":                        {Cooldown(time.Minute)},
	"Cooldown 1 day":                     {Cooldown(day)},
	"concurrent 5 lease 30s":             {Concurrent(5, 30*time.Second)},
	"backoff 30s 1m 5m forget 1h":        {Backoff(time.Hour, 30*time.Second, time.Minute, 5*time.Minute)},
	"backoff 0 0 s 2 min 0 forget 1 day": {Backoff(day, 0, 0, 2*time.Minute, 0)},
	"blocklist":                          {Blocklist()},
	"unlimited":                          {Unlimited()},
	"3/minute as Rock-and-Roll":          {perMinute.Named("Rock-and-Roll")},
	"3/minute as shadow shadow":          {perMinute.Named("shadow").Shadow()},
	"3/1H30M":                            {Window(3, 90*time.Minute)},
	"3/1M30S":                            {Window(3, 90*time.Second)},
	"3/5MS":                              {Window(3, 5*time.Millisecond)},
	"10/day in UTC+8":                    {Daily(10, eastBy8)},
	"10/day in utc +08:00":               {Daily(10, eastBy8)},
	"10/day in GMT＋0800":                 {Daily(10, eastBy8)},
	"10/day in +08 as free":              {Daily(10, eastBy8).Named("free")},
	"10/month in UTC-05:30":              {Monthly(10, time.FixedZone("UTC-05:30", -19_800))},
	"10/month in UTC\u2212530":           {Monthly(10, time.FixedZone("UTC-05:30", -19_800))},
	"10/day in UTC+14":                   {Daily(10, time.FixedZone("UTC+14:00", 14*3600))},
	"10/day in UTC-0":                    {Daily(10, time.UTC)},
	"3/minute # sign-in, and 1/second; it's strict": {perMinute},
	"# sign-in\r\n3/minute#a\r100/hour ＃ b":         {perMinute, perHour},
	`"3/minute # sign-in"`:                          {perMinute},
	`"3/minute" # sign-in`:                          {perMinute},
	"3/minute AS v1.try SHADOW":                     {perMinute.Named("v1.try").Shadow()},
	"3/minute shadow as try":                        {perMinute.Named("try").Shadow()},
	"3/minute, 3/minute shadow":                     {perMinute, perMinute.Shadow()},
	"3/minute and 100/hour":                         {perMinute, perHour},
	"3/minute,100/hour":                             {perMinute, perHour},
	"3/minute, AND 100/hour;":                       {perMinute, perHour},
	"\ufeff3/minute\r\n\r\n100/hour\r\n":            {perMinute, perHour},
	"3\u00a0per\u3000minute\u200b":                  {perMinute},
	"３／minute，100/hour；":                            {perMinute, perHour},
	`"3/minute; 100/hour"`:                          {perMinute, perHour},
	"'3/minute'\r":                                  {perMinute},
}

func TestEachWayToWriteARule(t *testing.T) {
	for text, want := range accepted {
		got, err := policytext.Parse(text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
}

// rejected maps a rule to the cause that its error must name.
var rejected = map[string]string{
	"10/day":                           `"10/day in ZONE"`,
	"10 per Day as free":               `"10/24h"`,
	"10/d":                             "ambiguous",
	"10/month":                         `"10/month in ZONE"`,
	"10/month sliding":                 "not a duration",
	"10/2 months":                      "not a duration",
	"10/week":                          `"7d"`,
	"10/60":                            "units",
	"10/":                              "expected a span",
	"10":                               "no span",
	"10 a minute":                      `expected "per"`,
	"10k/hour":                         "not a whole number",
	"1.000/hour":                       "not a whole number",
	"0/minute":                         "from 1 to",
	"-1/minute":                        "from 1 to",
	"99999999999999999999/minute":      "out of range",
	"10001/minute sliding":             "from 1 to 10000",
	"1/0s":                             "from 1ms",
	"1/-5s":                            "positive",
	"1/401d":                           "400 days",
	"1/213504d":                        "400 days", // 25 minutes, modulo 2^64 nanoseconds
	"10/24h in UTC":                    `only "day" and "month"`,
	"10/11d in UTC":                    `only "day" and "month"`,
	"10/day in":                        "expected a time zone",
	"10/day in China":                  "IANA",
	"10/day in UTC+14:01":              "more than 14 hours",
	"10/day in UTC+5.5":                "not an offset",
	"10/day in UTC+8:60":               "not an offset",
	"10/day in UTC+":                   "not an offset",
	"10/day in Etc/GMT +8":             `unexpected "+8"`,
	"1000/1M":                          `"minute" or "month"`,
	"20/M":                             `"minute" or "month"`,
	"20 per 1 M in UTC":                `"minute" or "month"`,
	"cooldown 3M":                      `"minute" or "month"`,
	"3/minute as shadow":               `"3/minute shadow"`,
	"3/minute AS Shadow":               `"3/minute shadow"`,
	"10/day in Asia":                   "unknown time zone",
	"10/day in ../UTC":                 "unknown time zone",
	"10/day in Local":                  "differ between hosts",
	"10/day in UTC sliding":            `unexpected "sliding"`,
	"10/second sliding burst 20":       `unexpected "burst"`,
	"10/second burst":                  "expected a number",
	"1000000/second burst 1":           "one millisecond's refill",
	"3/minute 100/hour":                `joined by "and"`,
	"cooldown":                         "expected a duration",
	"cooldown 60":                      "units",
	"cooldown 1h 30m":                  `unexpected "30m"`,
	"concurrent 5":                     `expected "lease"`,
	"concurrent 5 lease 0":             "lease",
	"backoff 30s":                      `expected "forget"`,
	"backoff forget 1h":                "not a duration",
	"3/minute as":                      "expected a name",
	"3/minute as a/b":                  "name must be",
	"3/minute as a as b":               `unexpected "as"`,
	"3/minute shadow shadow":           `unexpected "shadow"`,
	"cooldwon 1m":                      "a rule begins with",
	"2/120 minutes":                    "one kind and span",
	"backoff" + waits17 + " forget 1h": "16",
}

var waits17 = strings.Repeat(" 1s", 17)

func TestAnErrorQuotesTheRuleAndNamesTheCause(t *testing.T) {
	for rule, cause := range rejected {
		policy, err := policytext.Parse("1/2h and " + rule + "; 9/9s")
		assert.Nil(t, policy, rule)
		assert.ErrorContains(t, err, strconv.Quote(rule)+": ")
		assert.ErrorContains(t, err, cause, rule)
	}
}

// examplesIn returns what the error for a rule quotes, after that rule.
func examplesIn(t *testing.T, rule string) (examples []string) {
	_, err := policytext.Parse(rule)
	require.Error(t, err, rule)
	for _, quoted := range regexp.MustCompile(`"([^"]*)"`).FindAllStringSubmatch(err.Error(), -1)[1:] {
		examples = append(examples, quoted[1])
	}
	return examples
}

func parses(text string) bool {
	_, err := policytext.Parse(text)
	return err == nil
}

func TestARateInAnotherToolsSpellingGetsAWholeRuleAsItsExample(t *testing.T) {
	for _, rule := range []string{"250-H", "30r/m", "8次/分钟", "0.25/second", "100 req/s", "每分钟8次", "1e3/hour"} {
		assert.True(t, slices.ContainsFunc(examplesIn(t, rule), parses), rule)
	}
}

func TestEachSyntaxErrorHasAnExampleOfThePartAtFault(t *testing.T) {
	isExample := func(part string) bool { return parses(part) || parses("cooldown "+part) || parses("1/day in "+part) }
	for rule := range rejected {
		if _, err := policytext.Parse(rule); err != nil && !strings.Contains(err.Error(), "limiter: ") { // New reports the bounds
			assert.True(t, slices.ContainsFunc(examplesIn(t, rule), isExample), "%v", err)
		}
	}
}

func TestAPolicyAsAWholeCanBeWrong(t *testing.T) {
	var seventeen string
	for i := range 17 {
		seventeen += "1/" + strconv.Itoa(i+1) + "s,"
	}
	for text, cause := range map[string]string{
		"":                                "empty",
		" ,;\n and ":                      "empty",
		`""`:                              "empty",
		"1,000/hour":                      "a comma separates rules",
		"10/second burst 1,000":           "a comma separates rules",
		seventeen:                         `"1/17s": limiter: a policy must have 1 to 16 rules`,
		"1/day in UTC, 2/day in UTC":      `"2/day in UTC"`,
		"blocklist, blocklist as again":   `"blocklist as again"`,
		"3/m" + strings.Repeat(" ", 4094): "at most 4096 bytes",
		"concurrent 1 lease 1s, concurrent 2 lease 2s": `"concurrent 2 lease 2s"`,
		"backoff 1s forget 1h, backoff 2s forget 60m":  `"backoff 2s forget 60m"`,
	} {
		_, err := policytext.Parse(text)
		assert.ErrorContains(t, err, cause, text)
	}
	_, err := policytext.Parse("3/m" + strings.Repeat(" ", 4093))
	assert.NoError(t, err)
}

func TestAPolicyKeepsItsText(t *testing.T) {
	const file = `{"API":"3 per minute\n100/hour"}`
	var config struct{ API policytext.Policy }
	require.NoError(t, json.Unmarshal([]byte(file), &config))
	assert.ErrorContains(t, json.Unmarshal([]byte(`{"API":"1/s, 10/day"}`), &config), "ambiguous")
	assert.Equal(t, Policy{perMinute, perHour}, config.API.Policy)
	written, err := json.Marshal(config)
	require.NoError(t, err)
	assert.JSONEq(t, file, string(written))

	config.API.Policy[0] = Unlimited()
	for _, policy := range []policytext.Policy{config.API, {Policy: Policy{perMinute}}} {
		_, err = policy.MarshalText()
		assert.ErrorContains(t, err, "not read from text")
	}
}

func TestAFlagNeedsNoDefault(t *testing.T) {
	var policy policytext.Policy
	text, err := policy.MarshalText()
	require.NoError(t, err)
	assert.Empty(t, text)

	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.TextVar(&policy, "limit", policytext.Policy{}, "")
	require.NoError(t, flags.Parse([]string{"-limit=1/s", "-limit", "3/minute"}))
	assert.Equal(t, Policy{perMinute}, policy.Policy)
}

func TestSpellingsOfOneOffsetAreOneZone(t *testing.T) {
	for _, text := range []string{"5/day in UTC+8, 9/day in UTC+08:00", "5/day in UTC, 9/day in UTC+0"} {
		_, err := policytext.Parse(text)
		assert.ErrorContains(t, err, "one kind and span", text)
	}
}

func TestACommentHidesNoLaterLine(t *testing.T) {
	assert.False(t, parses("3/minute # a\u2028 100/hour"), "the second rule is not dropped in silence")
	assert.False(t, parses("# 3/minute"))
}
