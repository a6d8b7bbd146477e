// Describing elements, and bringing the document into line with a description.
//
// A string only ever becomes a text node or an attribute's value, so users' text stays text.
// Elements are kept from one update to the next, and with them focus, selection and scrolling.

const SVG = "http://www.w3.org/2000/svg";
const shown = new WeakMap();
let isPatching = false;
let queued = null;

// h("td.number", {title}, ...children). `key` names an element among its siblings, `on...` is a
// listener, and `updated` is called with the element after each update.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const hasProps = first?.constructor === Object && !("tag" in first);
  const props = hasProps ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag, props, children };
}

export function render(root, children) {
  // Removing an element calls its `blur` listener at once, which may ask for another update.
  if (isPatching) return void (queued = children);
  const focused = document.activeElement;
  isPatching = true;
  try {
    for (queued = children; queued; ) {
      [children, queued] = [queued, null];
      patchChildren(root, [children]);
    }
  } finally {
    isPatching = false;
  }
  // An element loses the focus when it is moved, as a row is in a sorted table.
  if (focused?.isConnected && document.activeElement === document.body) {
    focused.focus({ preventScroll: true });
  }
}

function patchChildren(parent, children) {
  const old = new Map([...parent.childNodes].map((node) => [shown.get(node)?.id, node]));
  const wanted = new Map(identified(children, ""));
  for (const [id, node] of old) if (!wanted.has(id)) node.remove();
  let next = parent.firstChild;
  for (const [id, child] of wanted) {
    const node = old.get(id) ?? create(parent, child);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    if (child.tag) patchElement(node, child);
    else if (node.data !== String(child)) node.data = child;
    shown.set(node, { id, props: child.props });
  }
}

// Identifies children by key or position, so that one which comes or goes does not shift the
// others.
function* identified(children, path) {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* identified(child, `${path}${index}.`);
    else if (child || child === 0) {
      yield [JSON.stringify([path, child.props?.key ?? index, child.tag]), child];
    }
  }
}

function create(parent, { tag }) {
  if (!tag) return document.createTextNode("");
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function patchElement(node, { props, children }) {
  const before = shown.get(node)?.props ?? {};
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (value === before[name] || name === "key" || name === "updated") continue;
    if (name.startsWith("on")) node[name] = value;
    else if (name === "style") {
      for (const each in { ...before.style, ...value }) {
        node.style.setProperty(each, value?.[each] ?? null);
      }
    } else if (name === "value") {
      if (node.value !== value) node.value = value;
    } else if (value === false || value == null) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : value);
  }
  patchChildren(node, children);
  props.updated?.(node);
}
