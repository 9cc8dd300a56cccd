package limiter_test

import (
	"go/ast"
	"go/doc"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/embedded"
	"github.com/limiter/limiter/internal/redistest"
)

// recipes has every example that calls stoppedPool, by its name without "Example".
var recipes = map[string]func(){
	"New":                   ExampleNew,
	"_codes":                Example_codes,
	"_smsService":           Example_smsService,
	"_confirmingAPayment":   Example_confirmingAPayment,
	"_changingANumber":      Example_changingANumber,
	"_passwordGuessing":     Example_passwordGuessing,
	"_limitingTOTP":         Example_limitingTOTP,
	"_askingForACAPTCHA":    Example_askingForACAPTCHA,
	"_shareOfCodesVerified": Example_shareOfCodesVerified,
	"_globalLimit":          Example_globalLimit,
	"WithShardKey":          ExampleWithShardKey,
	"_headersForTokens":     Example_headersForTokens,
	"_pacingAnUpstream":     Example_pacingAnUpstream,
	"_banning":              Example_banning,
	"_chargingARetryOnce":   Example_chargingARetryOnce,
	"_payingByTokens":       Example_payingByTokens,
	"_topUp":                Example_topUp,
	"_quotaOfZero":          Example_quotaOfZero,
	"_changingPlans":        Example_changingPlans,
	"_warningOnce":          Example_warningOnce,
	"RuleFunc_billingDay":   ExampleRuleFunc_billingDay,
	"Limiter_Usage":         ExampleLimiter_Usage,
	"Limiter_Reset":         ExampleLimiter_Reset,
}

// Each recipe prints what it prints alone, after any other has used the same pool.
func TestTheRecipesWorkTogetherOnOnePool(t *testing.T) {
	want := outputOfRecipes(t)
	names := slices.Sorted(maps.Keys(want))
	require.Equal(t, names, slices.Sorted(maps.Keys(recipes)))
	reversed := slices.Clone(names)
	slices.Reverse(reversed)
	ownPool := stoppedPool
	defer func() { stoppedPool = ownPool }()

	for store, open := range map[string]func(*testing.T) limiter.Pool{
		"memory": func(*testing.T) limiter.Pool { return poolAt(thursday) },
		"miniredis": func(t *testing.T) limiter.Pool {
			server := must(embedded.StartAt(thursday))
			t.Cleanup(func() { _ = server.Close() })
			return server.Pool()
		},
		"redis": func(t *testing.T) limiter.Pool { return redistest.Start(t).Freeze(thursday).Pool() },
	} {
		t.Run(store, func(t *testing.T) {
			for _, order := range [][]string{names, reversed} {
				pool := open(t)
				stoppedPool = func() limiter.Pool { return pool }
				for _, name := range order {
					refillProvidersBucket(t, pool)
					assert.Equal(t, want[name], printedBy(t, recipes[name]), name)
				}
			}
		})
	}
}

// outputOfRecipes reads the Output comments of the examples that call stoppedPool.
func outputOfRecipes(t *testing.T) map[string]string {
	paths, err := filepath.Glob("example*_test.go")
	require.NoError(t, err)
	outputs := map[string]string{}
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ParseComments)
		require.NoError(t, err)
		for _, example := range doc.Examples(file) {
			for node := range ast.Preorder(example.Code) {
				if name, ok := node.(*ast.Ident); ok && name.Name == "stoppedPool" {
					outputs[example.Name] = example.Output
				}
			}
		}
	}
	return outputs
}

func printedBy(t *testing.T, example func()) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	stdout := os.Stdout
	os.Stdout = file
	example()
	os.Stdout = stdout
	require.NoError(t, file.Close())
	return string(must(os.ReadFile(file.Name())))
}

// refillProvidersBucket does what a quarter of a second would, if the clock did not stand still.
func refillProvidersBucket(t *testing.T, pool limiter.Pool) {
	sms, _ := newSMSServiceWithInbox(pool)
	require.NoError(t, sms.provider.Reset(t.Context(), "all"))
}
