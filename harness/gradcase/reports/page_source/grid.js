// The matrix. It is drawn once for each device; filtering only hides its cases.

const grid = byId("grid");
const gridGroups = new Map();
let gridDevice = null;

function gridHeader() {
  const heading = (text, attributes) => element("span", { role: "columnheader", ...attributes }, text);
  return element(
    "div",
    { role: "row", class: "head" },
    heading("Case", { class: "corner" }),
    heading("torch", { class: "level" }),
    data.columns.map((column) => heading(column.label, { title: `torch ${column.id}` })),
  );
}

function gridGroup(bugCase) {
  const isSilent = bugCase.levels[0].silent;
  const about = [bugCase.library, bugCase.mechanism, isSilent && "silent"].filter(Boolean).join(" · ");
  const title = element(
    "div",
    { role: "rowheader" },
    caseLink(bugCase, { tabindex: "-1" }),
    " ",
    element("small", {}, about),
  );
  const rows = bugCase.levels.map((level) =>
    element(
      "div",
      { role: "row", class: "cells" },
      element("span", { role: "rowheader", class: "level" }, level.name),
      cellsOf(bugCase, level, { role: "gridcell", tabindex: "-1" }),
    ),
  );
  return element(
    "div",
    { role: "rowgroup", class: "case", "data-case": bugCase.name },
    element("div", { role: "row", class: "title" }, title),
    rows,
  );
}

function showGrid(shown) {
  if (gridDevice !== state.device) {
    gridDevice = state.device;
    for (const bugCase of data.cases) gridGroups.set(bugCase, gridGroup(bugCase));
    fill(grid, gridHeader(), [...gridGroups.values()]);
  }
  for (const [bugCase, group] of gridGroups) group.toggleAttribute("hidden", !shown.has(bugCase));
  byId("no-cases").hidden = shown.size > 0;
  keepGridReachable();
}
