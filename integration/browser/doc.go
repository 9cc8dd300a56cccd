// Package browser tests the login example in Chromium.
//
// $CHROMIUM names the browser's binary.
package browser
