package browser

import (
	"encoding/json"
	"fmt"

	"github.com/fedsub/fedsub/internal/testing/rig"
)

// Point is a place in the window, in CSS pixels.
type Point struct{ X, Y float64 }

// Locate scrolls an element into sight, and returns its middle. The expression gives the element.
func (b *Browser) Locate(expression string) (middle Point) {
	b.t.Helper()
	text := b.Eval(`(e => { e.scrollIntoView({block: "center"}); const box = e.getBoundingClientRect();
		return JSON.stringify({X: box.x + box.width / 2, Y: box.y + box.height / 2}) })(` + expression + `)`)
	if err := json.Unmarshal([]byte(text), &middle); err != nil {
		b.t.Fatalf("the page has no %s", expression)
	}
	return middle
}

// First is an expression for the first element that a selector matches.
func First(selector string) string { return fmt.Sprintf("document.querySelector(%q)", selector) }

func (b *Browser) mouse(kind string, at Point) {
	b.t.Helper()
	b.Do("Input.dispatchMouseEvent", Object{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": 1})
}

// Hover moves the mouse.
func (b *Browser) Hover(at Point) {
	b.t.Helper()
	b.Do("Input.dispatchMouseEvent", Object{"type": "mouseMoved", "x": at.X, "y": at.Y})
}

// Click clicks with the mouse on the first element that a selector matches.
func (b *Browser) Click(selector string) {
	b.t.Helper()
	at := b.Locate(First(selector))
	b.Drag(at, at)
}

// Drag moves the mouse with its button down.
func (b *Browser) Drag(from, to Point) {
	b.t.Helper()
	b.mouse("mousePressed", from)
	b.mouse("mouseMoved", to)
	b.mouse("mouseReleased", to)
}

// Tap touches the screen with a finger.
func (b *Browser) Tap(at Point) {
	b.t.Helper()
	b.Do("Input.dispatchTouchEvent", Object{"type": "touchStart", "touchPoints": []Object{{"x": at.X, "y": at.Y}}})
	b.Do("Input.dispatchTouchEvent", Object{"type": "touchEnd", "touchPoints": []Object{}})
}

// Press presses keys in turn, by names such as ArrowLeft.
func (b *Browser) Press(keys ...string) {
	b.t.Helper()
	for _, key := range keys {
		down := Object{"type": "keyDown", "key": key}
		if key == "Enter" {
			down["text"] = "\r" // a form is sent on the character, not on the key
		}
		b.Do("Input.dispatchKeyEvent", down)
		b.Do("Input.dispatchKeyEvent", Object{"type": "keyUp", "key": key})
	}
}

// Type replaces the text of the field that a selector matches.
func (b *Browser) Type(selector, text string) {
	b.t.Helper()
	b.Eval(`(e => { e.focus(); e.select() })(` + First(selector) + `)`)
	b.Do("Input.insertText", Object{"text": text})
}

// Choose picks an option of a select element.
func (b *Browser) Choose(selector, value string) {
	b.t.Helper()
	b.Check(fmt.Sprintf(`(e => { e.value = %q; const chosen = e.value;
		for (const type of ["input", "change"]) e.dispatchEvent(new Event(type, {bubbles: true}));
		return chosen })(%s)`, value, First(selector)), value)
}

// BecomePhone gives the tab the width and the touch screen of a small phone.
func (b *Browser) BecomePhone() {
	b.t.Helper()
	b.Do("Emulation.setDeviceMetricsOverride", Object{"width": 375, "height": 740, "deviceScaleFactor": 1, "mobile": true})
	b.Do("Emulation.setTouchEmulationEnabled", Object{"enabled": true})
}

// PrintA4 returns the page as a PDF, with the print dialog's defaults, which leave out backgrounds.
func (b *Browser) PrintA4() []byte {
	b.t.Helper()
	var printed struct{ Data []byte }
	rig.Must(b.t, b.call("Page.printToPDF", Object{"paperWidth": 8.27, "paperHeight": 11.69}, &printed))
	return printed.Data
}
