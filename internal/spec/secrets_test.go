package spec

import (
	"strings"
	"testing"
)

func TestMistakesWithSecretsAndPlacesAreNamedWithoutTheValue(t *testing.T) {
	const value = "hf_abcdefghijklmnopqrstuvwxyz"
	environment := map[string]string{"TOKEN": value, "PHRASE": value + " and more"}
	for keys, want := range map[string]string{
		"secrets: [TOKEN=" + value + "]":                        "only the name",
		"secrets: [" + value + "]":                              "not its value",
		"secrets: {TOKEN: " + value + "}":                       "secrets",
		"secrets: [$TOKEN]":                                     "without $",
		"secrets: [VAST_API_KEY]":                               "never given to workers",
		"secrets: [FEDSUB_RANK]":                                "choose another name",
		"secrets: [UNSET]":                                      "UNSET is not set here",
		"secrets: [TOKEN], env: {TOKEN: x}":                     "under env too",
		"secrets: [TOKEN], env: {URL: 'u:" + value + "@h'}":     "also written in the spec",
		"burst: {budget: 1, login: {user: me}}":                 "needs both user and secret",
		"burst: {budget: 1, login: {password: " + value + "}}":  `"secret"`,
		"burst: {budget: 1, login: {user: me, secret: PHRASE}}": "use an access token",
		"burst: {budget: 1, countries: [UK]}":                   "write GB",
		"burst: {budget: 1, countries: [EU]}":                   "not a country",
		"burst: {budget: 1, countries: [Germany]}":              "two letters",
		"burst: {budget: 1, countries: []}":                     "names no country",
	} {
		specs, err := Parse("job.yaml", []byte("{command: x, "+keys+"}"), "/", Options{})
		if err == nil {
			_, err = specs[0].TakeSecrets(func(name string) string { return environment[name] })
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), value[:12]) {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}
