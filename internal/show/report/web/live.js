// Keeps a served page up to date, and says so only while it is.
import { merge } from "./merge.js";

// These are in milliseconds.
const leastPause = 2000;
const staleAfter = 6000;
const giveUpAfter = 300_000;
// A page that is slow to make is asked for less often, so that it takes this share of a core at most.
const serverShare = 0.1;

export class LivePage {
  // afterUpdate is called each time that the page has changed.
  constructor(note, afterUpdate) {
    this.note = note;
    this.afterUpdate = afterUpdate;
    this.updated = Date.now();
    this.due = this.updated + leastPause;
    // took has how long each of the last three answers took.
    this.took = [0, 0, 0];
    // asked is when the request began that is under way, or null.
    this.asked = null;
    this.trouble = "";
    this.keptBack = false;
    this.shownText = "";
    setInterval(() => this.tick(), 250);
    document.addEventListener("visibilitychange", () => this.tick());
  }

  tick() {
    if (this.asked === null && Date.now() >= this.due && !document.hidden) this.update();
    const [text, className] = this.standing();
    if (this.note.textContent !== text) this.note.textContent = text;
    this.note.className = `state ${className}`;
  }

  standing() {
    const now = Date.now();
    const age = `last updated ${Math.round((now - this.updated) / 1000)} s ago`;
    const isStale = now - this.updated > staleAfter;
    if (this.trouble) return [`${this.trouble}; ${age}`, "stale errored"];
    if (isStale && this.asked !== null) return [`waiting for the server; ${age}`, "stale"];
    if (isStale) return [age, ""];
    if (this.keptBack) return ["the selected text is not updated", "stale"];
    return ["live", "running"];
  }

  async update() {
    this.asked = Date.now();
    this.trouble = await this.fetchPage().then(
      (text) => this.show(text),
      (error) => error.trouble ?? "the server does not answer",
    );
    // A stall makes one answer slow, and catching up may slow the next. Only three in a row mean that the page is slow to make.
    this.took = [...this.took.slice(1), this.trouble ? 0 : Date.now() - this.asked];
    this.due = Date.now() + Math.max(leastPause, Math.min(...this.took) / serverShare);
    this.asked = null;
  }

  async fetchPage() {
    const answer = await fetch(location.href, { signal: AbortSignal.timeout(giveUpAfter) });
    const text = await answer.text();
    if (answer.ok) return text;
    const trouble = answer.status === 401 ? "signed out, so reload the page" : text.trim();
    throw Object.assign(new Error(trouble), { trouble });
  }

  // Returns what kept it from showing the page, or nothing.
  async show(text) {
    try {
      if (text !== this.shownText || this.keptBack) {
        const fresh = new DOMParser().parseFromString(text, "text/html");
        this.keptBack = merge(document.querySelector("main"), fresh.querySelector("main"));
        await this.afterUpdate();
      }
    } catch (error) {
      return `the update failed (${error.message}), so reload the page`;
    }
    this.shownText = text;
    this.updated = Date.now();
    return "";
  }
}
