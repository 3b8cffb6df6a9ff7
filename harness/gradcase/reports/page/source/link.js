// The address holds the whole state, after its `#`, so that every view has a link.

const DEFAULTS = {
  view: "matrix",
  device: data.mainDevice,
  q: "",
  library: "",
  mechanism: "",
  changing: "",
  from: "",
  to: "",
  case: "",
  level: "",
  torch: "",
  error: "",
};
const PANEL_CLOSED = { case: "", level: "", torch: "" };
const LONGEST_LINKED_ERROR = 20_000;
const state = { ...DEFAULTS };

function fieldsIn(hash) {
  const fields = [...new URLSearchParams(hash.slice(1))];
  return Object.fromEntries(fields.filter(([name]) => Object.hasOwn(DEFAULTS, name)));
}

function linkTo(fields) {
  const telling = Object.entries(fields).filter(([name, value]) => value !== DEFAULTS[name]);
  return `#${new URLSearchParams(telling)}`;
}

function readAddress() {
  Object.assign(state, DEFAULTS, fieldsIn(location.hash));
  if (!Object.hasOwn(data.deviceNames, state.device)) state.device = DEFAULTS.device;
  document.dispatchEvent(new Event("statechange"));
}

/** Typing replaces the current history entry, so that Back does not undo it letter by letter. */
function go(fields, { isTyping = false } = {}) {
  Object.assign(state, fields);
  document.dispatchEvent(new Event("statechange"));
  // A paste may hold private paths, so only links to the search itself carry it.
  const linksError = state.view === "search" && state.error.length <= LONGEST_LINKED_ERROR;
  const link = linkTo({ ...state, error: linksError ? state.error : "" });
  history[isTyping ? "replaceState" : "pushState"](null, "", link);
}

/** A link inside the page changes the fields that it names, and keeps the filters. */
function followLink(event) {
  const link = event.target.closest('a[href^="#"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go({ ...PANEL_CLOSED, ...fieldsIn(link.getAttribute("href")) });
}

function caseLink(bugCase, attributes = {}) {
  const href = linkTo({ case: bugCase.name, device: state.device });
  return element("a", { href, ...attributes }, prose(bugCase.title));
}
