// Children are nodes or strings, and a string is always text. Nothing here parses markup.
/** @type {(node: any, attributes: Record<string, any>, children: any[]) => any} */
const build = (node, attributes, children) => {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) if (child) node.append(child);
  return node;
};
/** @type {(tag: string, attributes?: Record<string, any>, ...children: any[]) => any} */
const html = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);
/** @type {typeof html} */
const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(title: string, ...children: any[]) => HTMLElement} */
const section = (title, ...children) => html("section", {}, html("h2", {}, title), ...children);
/** @param {string} text */
const caption = (text) => html("p", { class: "caption" }, text);
/** @param {string} text */
const prose = (text) => text.split("`").map((piece, index) => (index % 2 ? html("code", {}, piece) : piece));
/** @param {string[]} sentences */
const list = (sentences) => html("ul", {}, sentences.map((text) => html("li", {}, prose(text))));

// Nested objects become dotted labels.
/** @type {(value: unknown, label?: string) => Labelled[]} */
const flatten = (value, label = "") => {
  if (value === null) return [];
  if (typeof value !== "object") return [[label, String(value)]];
  if (Array.isArray(value) && value.every((item) => typeof item !== "object")) return [[label, value.join(", ")]];
  return Object.entries(value).flatMap(([key, inner]) => flatten(inner, label ? `${label}.${key}` : key));
};
/** @param {Labelled[]} entries */
const facts = (entries) => html("dl", {}, entries.map(([label, value]) => [html("dt", {}, label), html("dd", {}, value)]));

/** @type {Page} */
const report = JSON.parse(document.getElementById("data").textContent);
