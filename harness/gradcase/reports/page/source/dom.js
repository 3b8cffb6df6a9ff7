// Making elements. Text always goes in as text: nothing in this page parses markup.

const byId = (id) => document.getElementById(id);

/** Attributes and children that are null, undefined, false or empty are left out. */
function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value) made.setAttribute(name, value);
  }
  if (children.length) made.append(...children.flat(Infinity).filter(Boolean));
  return made;
}

function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

/** Text in which backticks mark code. */
function prose(text) {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? element("code", {}, part) : part));
}

function tag(text, kind = "") {
  return element("span", { class: `tag ${kind}` }, text);
}

function counted(count, noun) {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** A list of terms and their values, without those that have none. */
function facts(pairs) {
  const rows = pairs.filter(([, value]) => value);
  return element(
    "dl",
    { class: "facts" },
    rows.map(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]),
  );
}
