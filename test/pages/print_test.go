package pages_test

import (
	"bytes"
	"cmp"
	"image/color"
	"image/png"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/browser"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// checkPrinted prints the page on A4, checks that the texts are on the paper, and returns the PDF's path.
func checkPrinted(t *testing.T, b *browser.Browser, name string, texts ...string) string {
	t.Helper()
	testenv.Need(t, "pdftotext")
	path := filepath.Join(cmp.Or(os.Getenv("FEDSUB_TEST_PAGES"), t.TempDir()), name+".pdf")
	rig.Must(t, os.WriteFile(path, b.PrintA4(), 0o600))
	printed, err := exec.Command("pdftotext", "-raw", path, "-").Output()
	rig.Must(t, err)
	withoutSpace := func(text string) string { return strings.Join(strings.Fields(text), "") }
	for _, text := range texts {
		contains(t, "the printed "+name, withoutSpace(string(printed)), withoutSpace(text))
	}

	// A PDF also has the text that a box cuts off, so the layout is checked at the width between A4's margins.
	b.Do("Emulation.setEmulatedMedia", browser.Object{"media": "print"})
	b.Do("Emulation.setDeviceMetricsOverride", browser.Object{"width": 718, "height": 1000, "deviceScaleFactor": 1, "mobile": false})
	b.Check(`[...document.querySelectorAll("html, .panel, pre")].filter(e => e.scrollWidth > e.clientWidth + 1).map(e => e.innerText.slice(0, 80))`, "")
	b.Do("Emulation.setEmulatedMedia", browser.Object{"media": ""})
	b.Do("Emulation.clearDeviceMetricsOverride", browser.Object{})
	return path
}

// pixelsOf counts the pixels of one colour in a PDF.
func pixelsOf(t *testing.T, pdf string, want color.Color) (count int) {
	testenv.Need(t, "pdftoppm")
	folder := t.TempDir()
	rig.Must(t, exec.Command("pdftoppm", "-png", "-r", "72", pdf, filepath.Join(folder, "page")).Run())
	pages, _ := filepath.Glob(filepath.Join(folder, "*"))
	for _, path := range pages {
		data, err := os.ReadFile(path)
		rig.Must(t, err)
		page, err := png.Decode(bytes.NewReader(data))
		rig.Must(t, err)
		for y := range page.Bounds().Dy() {
			for x := range page.Bounds().Dx() {
				if color.RGBAModel.Convert(page.At(x, y)) == want {
					count++
				}
			}
		}
	}
	return count
}

func TestPrintingAFailedRun(t *testing.T) { inEveryPlace(t, printAFailedRun) }

func printAFailedRun(t *testing.T, where place) {
	r, keys := where.user(t)
	longLine := strings.Repeat("a/long/path/", 30) + "ends-here"
	r.Write("train.sh", "sleep 0.3; echo "+longLine+"; exit 3")
	id := r.Submit("retries: 0\ncommand: sh train.sh\n" + keys)
	r.Wait(3, id)
	s, b := signIn(t, r)
	b.Open(s.URL + "/runs/" + id)
	checkPrinted(t, b, "failed-"+where.name, longLine, "exited with code 3", where.name)

	// Without the timeline's own lanes, only the legend and the workers' bars have this colour.
	b.Eval(`document.head.appendChild(document.createElement("style")).append(".lanes, .legend { display: none }")`)
	working := color.RGBA{0x2f, 0x6f, 0xde, 0xff}
	bars := pixelsOf(t, checkPrinted(t, b, "bars-"+where.name), working)
	b.Eval(`document.head.lastChild.replaceChildren(".lanes, .shares { display: none }")`)
	legend := pixelsOf(t, checkPrinted(t, b, "legend-"+where.name), working)
	if bars < 100 || legend < 25 {
		t.Errorf("on paper the bars have %d coloured pixels, and the legend %d", bars, legend)
	}
}
