// Describes elements, and makes the page match. Elements are kept from one drawing to the next, so that a live update
// leaves focus, selection and typing alone. Nothing here parses HTML: a string can only ever become text.

// Control codes, and the marks that reorder text.
const UNSAFE = /[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const SVG = new Set(["svg", "path"]);
const PROPERTIES = new Set(["value", "checked"]);
const drawn = new WeakMap();

export function plain(text) {
  return String(text).replace(UNSAFE, (mark) => {
    const code = mark.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** h("a.big", {href}, "text"). The attributes may be left out. Children that are empty, false, null or 0 are dropped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag || "div", props, children);
}

class Description {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

export function draw(parent, children) {
  const focused = document.activeElement;
  patchChildren(parent, [children]);
  // A row that moves loses the focus.
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

function patchChildren(parent, children) {
  const unused = Map.groupBy([...parent.childNodes], (node) => nameOf(drawn.get(node)));
  const nodes = children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => patch(unused.get(nameOf(child))?.shift(), child));
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function nameOf(child) {
  return child instanceof Description ? `${child.tag} ${child.props.key ?? ""}` : "#text";
}

function patch(node, child) {
  if (!(child instanceof Description)) {
    const text = plain(child);
    node ??= document.createTextNode(text);
    if (node.data !== text) node.data = text;
    return node;
  }
  node ??= SVG.has(child.tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", child.tag)
    : document.createElement(child.tag);
  const before = drawn.get(node)?.props ?? {};
  patchChildren(node, child.children);
  for (const name of Object.keys({ ...before, ...child.props })) {
    if (name !== "key" && before[name] !== child.props[name]) set(node, name, child.props[name]);
  }
  drawn.set(node, child);
  return node;
}

function set(node, name, value) {
  if (name.startsWith("on") || PROPERTIES.has(name)) node[name] = value ?? null;
  else if (name === "style")
    node.style.cssText = value ?? ""; // the content policy forbids the attribute
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : plain(value));
}
