package spec

import (
	"fmt"
	"strings"

	"golang.org/x/text/language"
)

// country is a code of ISO 3166, in capitals. As text, Norway's NO is not taken for a switch.
var country = func() *shape {
	s := textual("a country's two-letter code", filled, single)
	check := s.read
	s.read = func(text string) (any, error) {
		if _, err := check(text); err != nil {
			return nil, err
		}
		return countryCode(strings.ToUpper(strings.TrimSpace(text)))
	}
	return s
}()

func countryCode(code string) (string, error) {
	region, err := language.ParseRegion(code)
	if err != nil || !region.Canonicalize().IsCountry() {
		return "", fmt.Errorf("%s is not a country's code; list each country by its two letters, such as [DE, FR, US]", quote(code))
	}
	if usual := region.Canonicalize().String(); usual != code {
		return "", fmt.Errorf("write %s for %s", usual, quote(code))
	}
	return code, nil
}
