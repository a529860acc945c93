// Brings elements up to date in place. Those that stay keep their scroll, focus and ticks.

// ownedByScript has the elements whose content the server's page must not replace.
export const ownedByScript = new WeakSet();

// Makes the children of `shown` like those of `fresh`, which it uses up. Text that the reader has
// selected is left alone. It returns whether that kept anything back.
export function merge(shown, fresh) {
  const selection = getSelection();
  const range = selection.isCollapsed ? null : selection.getRangeAt(0);
  let keptBack = false;
  const mayChange = (node) => {
    const selected = range?.intersectsNode(node) ?? false;
    keptBack ||= selected;
    return !selected;
  };
  const focused = document.activeElement;
  mergeChildren(shown, fresh, mayChange);
  if (focused !== document.activeElement && focused?.isConnected) {
    focused.focus({ preventScroll: true }); // moving an element takes its focus
  }
  return keptBack;
}

// A node stands for the one with its id, and without an id for the next of its kind.
function keyOf(node) {
  return `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
}

function mergeChildren(shown, fresh, mayChange) {
  const unmatched = new Map();
  for (const node of [...shown.childNodes].reverse()) {
    const like = unmatched.get(keyOf(node)) ?? [];
    like.push(node);
    unmatched.set(keyOf(node), like);
  }
  const pairs = [...fresh.childNodes].map((wanted) => [unmatched.get(keyOf(wanted))?.pop(), wanted]);
  const leftOver = new Set([...unmatched.values()].flat());
  for (const node of leftOver) {
    if (mayChange(node)) node.remove();
  }
  let place = shown.firstChild;
  for (const [match, wanted] of pairs) {
    while (leftOver.has(place)) place = place.nextSibling;
    if (match === place) {
      place = place.nextSibling;
    } else {
      shown.insertBefore(match ?? wanted, place);
    }
    if (match) mergeNode(match, wanted, mayChange);
  }
}

function mergeNode(shown, fresh, mayChange) {
  if (ownedByScript.has(shown) || shown.isEqualNode(fresh)) return;
  if (shown.nodeType === Node.ELEMENT_NODE) {
    mergeAttributes(shown, fresh);
    mergeChildren(shown, fresh, mayChange);
  } else if (mayChange(shown)) {
    shown.data = fresh.data;
  }
}

// What is folded is the reader's choice, except that a log unfolds once, when its attempt fails.
function mergeAttributes(shown, fresh) {
  if (fresh.hasAttribute("data-unfold") && !shown.hasAttribute("data-unfold")) shown.open = true;
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) {
      shown.removeAttribute(name);
    } else {
      shown.setAttribute(name, value);
    }
  }
}
