package report

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"regexp"
	"strings"
	"sync"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/show/view"
)

//go:embed web/*.tmpl web/*.css web/*.js
var web embed.FS

func webFile(name string) string {
	data, err := web.ReadFile("web/" + name)
	if err != nil {
		panic(err) // the code names a file that is not embedded
	}
	return string(data)
}

// pages is parsed on first use, as the same program starts for every worker.
var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(webFile("page.css")) },
		"script": func() template.JS { return template.JS(script()) },
		"policy": Policy, "text": brief, "duration": duration, "number": view.Number, "moment": moment,
		"dollars": money.Dollars, "count": view.Count, "lineClass": lineClass,
	}).ParseFS(web, "web/*.tmpl"))
})

// scriptParts are the modules in web/. Each follows those that it imports.
var scriptParts = []string{"merge", "scale", "lines", "drawing", "readout", "chart", "charts", "live", "main"}

// script joins the modules into one, since a page may load nothing.
var script = sync.OnceValue(func() string {
	importsAndExports := regexp.MustCompile(`(?m)^(import [^;]*;\n|export )`)
	var joined strings.Builder
	for _, name := range scriptParts {
		joined.WriteString(importsAndExports.ReplaceAllString(webFile(name+".js"), ""))
	}
	return joined.String()
})

// Policy is the pages' content security policy: they load nothing, and run no script but their own.
func Policy() string {
	sum := sha256.Sum256([]byte(script()))
	return "default-src 'none'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; script-src 'sha256-" +
		base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// frame is what every page has. A live one is served, and keeps itself up to date.
type frame struct {
	Title string
	Live  bool
}

// lineClass gives the classes for a line's colour and dashes, as styleClass in web/drawing.js does.
func lineClass(style int) string {
	return fmt.Sprintf("colour%d dashes%d", style%lineColours, style/lineColours)
}
