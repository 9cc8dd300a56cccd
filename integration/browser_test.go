package integration

import (
	"bufio"
	"cmp"
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var screenshots = flag.String("screenshots", "", "a directory for pictures of the login page")

// startLogin runs the example as its README line does, and returns its URL and
// a function that reads the next code from its terminal.
func startLogin(t *testing.T) (url string, nextCode func() string) {
	binary := filepath.Join(t.TempDir(), "login")
	run(t, "..", nil, "go", "build", "-o", binary, "./examples/login")
	cmd := exec.Command(binary, "-addr", "127.0.0.1:0")
	cmd.Env = []string{}
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	startProgram(t, cmd)
	terminal := bufio.NewScanner(out)
	next := func(pattern string) string {
		require.True(t, terminal.Scan())
		return regexp.MustCompile(pattern).FindString(terminal.Text())
	}
	return next(`http://\S+`), func() string { return next(`\b\d{6}\b`) }
}

func startBrowser(t *testing.T) context.Context {
	binary, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil && os.Getenv("CHROMIUM") == "" {
		t.Skip("no chromium on PATH")
	}
	require.NoError(t, err)
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(binary), chromedp.DisableGPU, chromedp.WindowSize(640, 640),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	limited, cancel := context.WithTimeout(ctx, 2*patience)
	t.Cleanup(cancel)
	process, cancel := chromedp.NewExecAllocator(limited, opts...)
	t.Cleanup(cancel)
	tab, cancel := chromedp.NewContext(process)
	t.Cleanup(cancel)
	return tab
}

func TestSigningInThroughThePage(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a browser")
	}
	url, nextCode := startLogin(t)
	tab := startBrowser(t)
	eval := func(script string) string {
		text, err := chromedp.Run(tab, chromedp.Evaluate[string](script))
		require.NoError(t, err)
		return text
	}
	// visit loads a page by the steps, and returns its text.
	visit := func(name string, steps ...chromedp.Action[chromedp.Void]) string {
		_, err := chromedp.RunResponse(tab, steps...)
		require.NoError(t, err, name)
		if *screenshots != "" {
			picture, err := chromedp.Run(tab, chromedp.CaptureScreenshot())
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o600))
		}
		return eval("document.body.innerText")
	}

	assert.Contains(t, visit("start", chromedp.Navigate(url)), "Mobile number")
	assert.Contains(t, visit("sent", chromedp.SendKeys("#phone", "135 1234 5678"), chromedp.Click("#send")), "+8613512345678")
	const countdown = "document.querySelector('#resend:disabled').textContent"
	first := eval(countdown)
	assert.Regexp(t, `Send again in \d+ s`, first)
	eventually(t, "the countdown moves", func() bool { return eval(countdown) != first })

	code := nextCode()
	assert.Contains(t, visit("wrong", chromedp.SendKeys("#code", mistype(code)), chromedp.Click("#verify")), "Attempts left: 4")
	assert.NotContains(t, visit("reloaded", chromedp.Reload()), "Wrong code", "reloading spends no attempt")
	assert.Contains(t, visit("right", chromedp.SendKeys("#code", code[:3]+" "+code[3:]), chromedp.DoubleClick("#verify")), "signed in as +8613512345678")
	assert.Empty(t, eval("document.cookie"), "scripts cannot read the session")
	assert.Contains(t, visit("again", chromedp.Navigate(url)), "signed in as")
	assert.Contains(t, visit("out", chromedp.Click("#logout")), "Mobile number")
}
