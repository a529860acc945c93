package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// Login is how a rental's host pulls a private image.
type Login struct {
	User string `json:"user"`
	// Secret names the variable that holds the password or token.
	Secret string `json:"secret"`
}

var loginShape = section(
	key{"user", matching(`^\S+$`, "a user's name, without spaces", oneLine), "", "The user's name at the registry."},
	key{"secret", secretName, "", "The variable that holds the password or token at submit."},
)

var plainVariable = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,255}$`)

// secretName never repeats what it refuses, since that may be the secret itself.
var secretName = trimmed(textual("a variable's name", func(text string) error {
	switch {
	case !plainVariable.MatchString(text):
		return errors.New("want only the name of one variable, such as HF_TOKEN, without $ or a value; submit reads the value from its environment")
	case strings.HasPrefix(text, "FEDSUB_"):
		return errors.New("fedsub sets the variables that start with FEDSUB_; choose another name")
	case text == "VAST_API_KEY":
		return errors.New("the account's key is never given to workers, since a rental's owner could read it")
	}
	return nil
}))

func (r *resolver) secrets(c cursor) {
	r.Secrets = distinct(c.texts())
	for _, g := range r.Groups {
		for _, name := range r.Secrets {
			if _, isSet := g.Env[name]; isSet {
				c.fail("%s is under env too; remove it there", name)
				return
			}
		}
	}
}

func login(c cursor) Login {
	l := Login{User: c.at("user").text(), Secret: c.at("secret").text()}
	if c.at("user").given() != c.at("secret").given() {
		c.fail("needs both user and secret, as in {user: me, secret: REGISTRY_TOKEN}")
	}
	return l
}

// SecretNames lists the variables whose values a run keeps: the workers' and the registry's.
func (s *Spec) SecretNames() []string {
	names := slices.Clone(s.Secrets)
	if s.Burst != nil && s.Burst.Login.Secret != "" {
		names = append(names, s.Burst.Login.Secret)
	}
	return distinct(names)
}

// Secrets are values by the names of their variables.
type Secrets map[string]string

// shortestTelling is the length from which a text that contains a secret's value is unlikely to do so by chance.
const shortestTelling = 8

// TakeSecrets reads a spec's secrets from an environment. No error holds a value.
func (s *Spec) TakeSecrets(getenv func(string) string) (Secrets, error) {
	secrets := Secrets{}
	for _, name := range s.SecretNames() {
		value := getenv(name)
		switch {
		case value == "":
			return nil, fmt.Errorf("the secret %s is not set here; export that variable, and try again", nameOrHint(name))
		case s.Burst != nil && name == s.Burst.Login.Secret && strings.ContainsFunc(value, unicode.IsSpace):
			return nil, fmt.Errorf("the secret %s has a space or a line break, which vast.ai cannot pass to a registry; use an access token", name)
		case s.holds(value):
			return nil, fmt.Errorf("the value of the secret %s is also written in the spec, which is stored and shown; use only the variable", name)
		}
		secrets[name] = value
	}
	return secrets, nil
}

// nameOrHint shortens what looks less like a variable's name than like a token that was pasted in its place.
func nameOrHint(name string) string {
	const longestLikely, shown = 20, 4
	if len(name) > longestLikely && name != strings.ToUpper(name) {
		return name[:shown] + "... (write a variable's name in the spec, not its value)"
	}
	return name
}

func (s *Spec) holds(value string) bool {
	whole, _ := json.Marshal(s)
	quoted, _ := json.Marshal(value)
	return len(value) >= shortestTelling && strings.Contains(string(whole), string(quoted[1:len(quoted)-1]))
}

// Reveals reports whether a NAME=value entry is one of the secrets, or has one in its value.
func (s Secrets) Reveals(entry string) bool {
	name, text, _ := strings.Cut(entry, "=")
	for secret, value := range s {
		if name == secret || len(value) >= shortestTelling && strings.Contains(text, value) {
			return true
		}
	}
	return false
}

var variableReference = regexp.MustCompile(`^\$(\w+|\{\w+\})$`)

// UnexpandedVariables lists the variables under env whose whole value is like ${NAME}, which stays text.
func (s *Spec) UnexpandedVariables() []string {
	found := map[string]bool{}
	for _, g := range s.Groups {
		for name, value := range g.Env {
			if variableReference.MatchString(value) {
				found[name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(found))
}
