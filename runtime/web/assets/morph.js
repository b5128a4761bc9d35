// Changes a part of the page to look like its new version, so that focus, scrolling and what is being
// typed all stay.

/** @param {Node} node */
const idOf = (node) => (node instanceof Element && node.getAttribute("id")) || "";

/** @param {ChildNode} node */
function remove(node) {
  const fields = node instanceof Element ? node.querySelectorAll("textarea, input:not([type])") : [];
  // What someone has typed stays until they have sent it or cleared it.
  const isInUse = [.../** @type {Iterable<HTMLInputElement>} */ (fields)].some((field) => field.value !== field.defaultValue);
  if (!isInUse) node.remove();
}

/**
 * A button that has just come under the pointer takes no click that was meant for another.
 * @param {Node} root
 */
export function pauseButtons(root) {
  for (const button of root instanceof Element ? root.querySelectorAll("form button") : []) {
    button.animate({ pointerEvents: ["none", "none"] }, 700);
  }
}

/**
 * An element with `data-keep` never changes while it has the same id.
 * @param {Node} old
 * @param {Node} fresh
 */
export function morph(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-keep") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // These two belong to the reader, and to a form that is under way.
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

/**
 * @param {Element} old
 * @param {Element} fresh
 */
function morphChildren(old, fresh) {
  const wanted = new Set([...fresh.childNodes].map(idOf));
  const named = new Map();
  for (const child of [...old.childNodes].filter(idOf)) {
    if (wanted.has(idOf(child))) named.set(idOf(child), child);
    else remove(child);
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    while (next && idOf(next) && !wanted.has(idOf(next))) next = next.nextSibling;
    const isAlike = next && !idOf(next) && !idOf(child) && next.nodeName === child.nodeName;
    const twin = isAlike ? next : named.get(idOf(child));
    if (twin) morph(twin, child);
    if (twin && twin === next) next = twin.nextSibling;
    else pauseButtons(old.insertBefore(twin ?? child, next));
  }
  while (next) {
    const gone = next;
    next = next.nextSibling;
    remove(gone);
  }
}
