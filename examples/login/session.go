package main

import (
	"slices"

	"github.com/limiter/limiter"
)

// A session is what is known of a browser.
type session struct {
	token string // from the cookie; it changes at each sign-in

	// ID binds codes to this browser, so that nobody else can use them or spend
	// their attempts. It outlasts a sign-in, since another tab may await a code.
	ID string
	// User is the number that the browser has signed in with.
	User string
	// Sent has each number that the browser has had a code sent to. It only grows,
	// so that a tab's URL can hold an index instead of a phone number.
	Sent []sentCode
	// Latest is the number that a new tab asks the code for.
	Latest string
	// Previous is the token from before the sign-in.
	Previous string
}

func newSession(token string) session { return session{token: token, ID: token} }

// A sentCode describes the messages to one number.
type sentCode struct {
	Phone    string // empty once the code is used
	Resent   bool   // the latest message was not the first
	Replaced bool   // an earlier message had another code
	Accepted bool   // the provider is known to have taken the latest message
	// Undelivered says that no message has the live code: the provider rejected it.
	Undelivered bool
}

// find returns the index of a number in Sent, or -1.
func (s session) find(number string) int {
	return slices.IndexFunc(s.Sent, func(sent sentCode) bool { return number != "" && sent.Phone == number })
}

// sentTo returns what was sent to a number, which may be nothing.
func (s session) sentTo(number string) sentCode {
	if i := s.find(number); i >= 0 {
		return s.Sent[i]
	}
	return sentCode{}
}

// record notes a code that is about to be delivered.
func (s *session) record(code limiter.Code) {
	s.Latest = code.To
	if i := s.find(code.To); i >= 0 {
		s.Sent[i] = sentCode{Phone: code.To, Resent: true, Replaced: s.Sent[i].Replaced || !code.Resent}
	} else {
		s.Sent = append(s.Sent, sentCode{Phone: code.To})
	}
}

// accept notes that the provider has taken the latest message to a number.
func (s *session) accept(number string) {
	if i := s.find(number); i >= 0 {
		s.Sent[i].Accepted = true
	}
}

// unrecord undoes record, for a message that was rejected. Before it, the session had earlier.
func (s *session) unrecord(code limiter.Code, earlier sentCode) {
	i := s.find(code.To)
	if i < 0 || earlier.Phone == "" {
		s.forget(code.To)
		return
	}
	s.Sent[i].Resent = false
	s.Sent[i].Accepted = earlier.Accepted
	s.Sent[i].Undelivered = earlier.Undelivered || !code.Resent
}

// signedIn returns the session that follows s, once the number's code has been verified.
func (s session) signedIn(token, number string) session {
	next := session{token: token, ID: s.ID, User: number, Sent: slices.Clone(s.Sent), Previous: s.token}
	next.forget(number)
	return next
}

// forget stops asking for the code of a number.
func (s *session) forget(number string) {
	if i := s.find(number); i >= 0 {
		s.Sent[i] = sentCode{}
	}
	s.Latest = ""
}
