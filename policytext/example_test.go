package policytext_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"

	"github.com/limiter/limiter"
	"github.com/limiter/limiter/memory"
	"github.com/limiter/limiter/policytext"
)

func ExampleParse() {
	policy, err := policytext.Parse("10/day in Asia/Shanghai and 1/minute")
	fmt.Println(len(policy), err)

	_, err = policytext.Parse("10/day and 1/minute")
	fmt.Println(err)
	// Output:
	// 2 <nil>
	// policytext: "10/day": a day is ambiguous: write "10/day in ZONE", such as "in UTC", for a calendar day, or "10/24h" for 24 hours from the first call
}

func ExamplePolicy() {
	pool, file := memory.NewPool(), []byte(`{"sms": "10/day in Asia/Shanghai and 1/minute as resend"}`)

	var config struct{ SMS policytext.Policy }
	if err := json.Unmarshal(file, &config); err != nil {
		log.Fatal(err)
	}
	sms, err := limiter.New(pool, "sms", config.SMS.Policy)
	if err != nil {
		log.Fatal(err)
	}

	res, err := sms.Allow(context.Background(), "+8613512345678")
	fmt.Println(res.Allowed, res.Rule, err)
	// Output: true resend <nil>
}

// NewCodes takes a nil policy for its default, so a mistyped key needs a check.
func ExamplePolicy_codes() {
	pool, secret := memory.NewPool(), []byte(rand.Text()+rand.Text())
	load := func(file string) (*limiter.Codes, error) {
		var config struct{ Sends policytext.Policy }
		if err := json.Unmarshal([]byte(file), &config); err != nil {
			return nil, err
		}

		if config.Sends.Policy == nil {
			return nil, errors.New(`the setting "sends" is missing`)
		}
		return limiter.NewCodes(pool, "login", limiter.CodesConfig{Secrets: [][]byte{secret}, Sends: config.Sends.Policy})
	}

	for _, file := range []string{`{"sends": "3/24h"}`, `{"send": "3/24h"}`} {
		_, err := load(file)
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// the setting "sends" is missing
}

func ExamplePolicy_flag() {
	flags := flag.NewFlagSet("server", flag.ExitOnError)

	var limit policytext.Policy
	if err := limit.UnmarshalText([]byte("100/minute")); err != nil { // the default
		log.Fatal(err)
	}
	flags.TextVar(&limit, "limit", limit, "the policy for each client")

	_ = flags.Parse([]string{"-limit", "10/second burst 50, 5000/hour"})
	fmt.Println(len(limit.Policy), "rules, in place of", flags.Lookup("limit").DefValue)
	// Output: 2 rules, in place of 100/minute
}
