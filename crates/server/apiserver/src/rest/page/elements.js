// Functions that build DOM elements. Strings become text nodes, and nothing is ever parsed as markup.

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });
const collator = new Intl.Collator("en", { numeric: true });

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

const uids = new WeakMap();

/**
 * Gives `parent` a child for each item, in order. An item keeps its child by uid, so that a selection, a tooltip or
 * an animation outlasts a redraw.
 */
function renderList(parent, items, make, update) {
  const unused = new Map([...parent.children].map((child) => [uids.get(child), child]));
  const children = items.map((item) => {
    const child = unused.get(item.uid) ?? make(item);
    unused.delete(item.uid);
    uids.set(child, item.uid);
    return child;
  });
  unused.forEach((child) => child.remove());
  let next = parent.firstElementChild;
  children.forEach((child, index) => {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
    update(child, items[index]);
  });
}

const contents = new WeakMap();

/** Redraws `target` only if `facts` have changed since the last call. */
function renderIfChanged(target, facts, children) {
  const text = JSON.stringify(facts);
  if (contents.get(target) !== text) target.replaceChildren(...children());
  contents.set(target, text);
}

/** Returns the first `limit` items in the order of `compare`, without sorting all of them. */
function smallest(items, limit, compare) {
  const kept = [];
  for (const item of items) {
    if (kept.length === limit && compare(item, kept.at(-1)) >= 0) continue;
    kept.splice(kept.findLastIndex((each) => compare(each, item) <= 0) + 1, 0, item);
    kept.length = Math.min(kept.length, limit);
  }
  return kept;
}
