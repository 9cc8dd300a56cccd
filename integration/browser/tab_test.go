package browser

import (
	"cmp"
	"context"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/limiter/limiter/integration/internal/harness"
)

var screenshots = flag.String("screenshots", "", "a directory for pictures of the login page")

// A browserTab is a page in Chromium, as wide as a small phone.
type browserTab struct {
	t   *testing.T
	ctx context.Context
}

// startBrowser starts a browser with cookies of its own, which reaches only loopback.
func startBrowser(t *testing.T) browserTab {
	binary, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil && os.Getenv("CHROMIUM") == "" {
		t.Skip("no chromium on PATH")
	}
	require.NoError(t, err)
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(binary), chromedp.DisableGPU, chromedp.IgnoreCertErrors,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	limited, cancel := context.WithTimeout(context.Background(), 5*harness.Patience)
	t.Cleanup(cancel)
	process, cancel := chromedp.NewExecAllocator(limited, opts...)
	t.Cleanup(cancel)
	return browserTab{t, process}.newTab()
}

// newTab opens another tab, with the same cookies.
func (b browserTab) newTab() browserTab {
	tab, cancel := chromedp.NewContext(b.ctx)
	b.t.Cleanup(cancel)
	require.NoError(b.t, chromedp.Do(tab, chromedp.EmulateViewport(320, 568, chromedp.EmulateMobile)))
	return browserTab{b.t, tab}
}

// eval returns the value of a JavaScript expression, as text.
func (b browserTab) eval(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	require.NoError(b.t, err, expression)
	return text
}

// visit loads a page by the steps, checks that it fits the screen, and returns its text.
func (b browserTab) visit(name string, steps ...chromedp.Action[chromedp.Void]) string {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.ctx, steps...)
	require.NoError(b.t, err, name)
	assert.Equal(b.t, "320", b.eval("document.documentElement.scrollWidth"), name)
	if *screenshots != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
		require.NoError(b.t, err)
		require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o600))
	}
	return b.eval("document.body.innerText")
}

// press is visit by the keyboard alone, starting from the element that the page focuses.
func (b browserTab) press(name, keys string) string {
	b.t.Helper()
	harness.Eventually(b.t, "the page focuses an element", func() bool { return b.eval("document.activeElement.id") != "" })
	return b.visit(name, chromedp.KeyEvent(keys))
}

// awaitText waits until the tab shows the text, which may take another page.
func (b browserTab) awaitText(text string) {
	b.t.Helper()
	harness.Eventually(b.t, "the page says "+text, func() bool {
		shown, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		return err == nil && strings.Contains(shown, text)
	})
}

// goBack presses the browser's Back button, and returns the text of the page. That may
// come from the browser's cache, with no response to wait for.
func (b browserTab) goBack(name string) string {
	b.t.Helper()
	left := b.eval("location.href")
	b.eval("setTimeout(() => history.back(), 100)") // Chromium drops the reply if the page leaves before it
	harness.Eventually(b.t, name, func() bool {
		at, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.readyState == 'complete' ? location.href : ''"))
		return err == nil && at != "" && at != left
	})
	return b.eval("document.body.innerText")
}
