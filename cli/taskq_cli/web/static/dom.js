// Building and updating the document. A string only ever becomes a text node or an attribute.

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);

const isThere = (value) => value != null && value !== false;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (isThere(value)) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (isThere(child)) element.append(child);
  }
  return element;
}

// Changes only what differs, so that focus, selection and scrolling survive an update.
export function show(id, ...children) {
  mendChildren(byId(id), html("div", {}, children));
}

function mendChildren(parent, model) {
  const present = [...parent.childNodes];
  const wanted = [...model.childNodes];
  wanted.forEach((child, i) => (present[i] ? mend(present[i], child) : parent.append(child)));
  present.slice(wanted.length).forEach((child) => child.remove());
}

function mend(node, model) {
  if (node.isEqualNode(model)) return;
  if (node.nodeName !== model.nodeName || node.namespaceURI !== model.namespaceURI) {
    node.replaceWith(model);
  } else if (node.nodeType === Node.TEXT_NODE) {
    const grew = model.data.startsWith(node.data);
    if (grew) node.appendData(model.data.slice(node.length));
    else node.data = model.data;
  } else {
    for (const name of node.getAttributeNames()) {
      if (!model.hasAttribute(name)) node.removeAttribute(name);
    }
    for (const { name, value } of model.attributes) {
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    }
    mendChildren(node, model);
  }
}
