// The matrix. A large corpus is drawn in batches, as the reader scrolls towards the end.

const GRID_BATCH = 50;
const grid = byId("grid");
const gridGroups = new Map();
const gridEnd = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && drawNextBatch(), {
  rootMargin: "100%",
});
let gridCases = [];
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

function drawNextBatch() {
  gridEnd.disconnect();
  const drawn = grid.childElementCount - 1;
  for (const bugCase of gridCases.slice(drawn, drawn + GRID_BATCH)) {
    if (!gridGroups.has(bugCase)) gridGroups.set(bugCase, gridGroup(bugCase));
    grid.append(gridGroups.get(bugCase));
  }
  if (drawn + GRID_BATCH < gridCases.length) gridEnd.observe(grid.lastElementChild);
}

function showGrid(shown) {
  const isAsDrawn = shown.size === gridCases.length && gridCases.every((bugCase) => shown.has(bugCase));
  if (isAsDrawn && gridDevice === state.device) return;
  if (gridDevice !== state.device) gridGroups.clear();
  [gridCases, gridDevice] = [[...shown], state.device];
  fill(grid, gridHeader());
  drawNextBatch();
  byId("no-cases").hidden = shown.size > 0;
  keepGridReachable();
}
