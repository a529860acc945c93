"use strict";
// Replaces the page's content with the server's. A page that is slow to make is asked for less often.
(async () => {
  const note = document.getElementById("live");
  for (let pause = 2000, shown = ""; ; ) {
    await new Promise((wake) => setTimeout(wake, pause));
    if (document.hidden || !getSelection().isCollapsed) continue;
    const began = performance.now();
    let trouble = "";
    try {
      const answer = await fetch(location.href);
      const text = await answer.text();
      if (!answer.ok) {
        trouble = answer.status === 401 ? "signed out; reload the page" : text;
      } else if (text !== shown) {
        const next = new DOMParser().parseFromString((shown = text), "text/html");
        for (const old of document.querySelectorAll("details")) {
          next.getElementById(old.id)?.toggleAttribute("open", old.open);
        }
        document.querySelector("main").replaceWith(next.querySelector("main"));
      }
    } catch {
      trouble = "the server does not answer";
    }
    note.textContent = trouble || "live";
    note.className = "state " + (trouble ? "errored" : "running");
    pause = Math.max(2000, 10 * (performance.now() - began));
  }
})();
