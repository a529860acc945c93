// Starts what a page has use for. Every page can be read without this.
import { Charts } from "./charts.js";
import { LivePage } from "./live.js";

document.documentElement.classList.add("has-script");

// The list's choices take effect at once. Its text box waits for Enter.
document.addEventListener("change", ({ target }) => {
  if (target.form?.id === "choice" && target.type !== "search") target.form.submit();
});

const charts = new Charts();
const liveNote = document.getElementById("live");
if (liveNote) new LivePage(liveNote, () => charts.load());
await charts.load();
