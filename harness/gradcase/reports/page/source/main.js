// Showing the view that the address names.

const VIEWS = { matrix: showGrid, changes: showChanges, compare: showCompare, search: showSearch };

/** What the reader must know before trusting the view: a link that has aged, or a device without runs. */
function pageNotice() {
  const lost = [state.from, state.to, state.torch].find((release) => release && columnIndexOf(release) < 0);
  if (state.case && !casesByName.has(state.case)) return `There is no case called ${state.case} here.`;
  if (lost) return `There is no torch ${lost} here.`;
  return state.view === "search" ? "" : data.notices[state.device];
}

function show() {
  if (!Object.hasOwn(VIEWS, state.view)) state.view = DEFAULTS.view;
  for (const tab of byId("tabs").children) {
    const { view } = fieldsIn(tab.hash);
    tab.setAttribute("aria-current", view === state.view ? "page" : "false");
    byId(view).hidden = view !== state.view;
  }
  document.documentElement.style.setProperty("--columns", shownColumns().length);
  const shown = filteredCases();
  byId("filters").hidden = state.view === "search";
  byId("notice").textContent = pageNotice();
  byId("notice").hidden = !byId("notice").textContent;
  showFilters(shown);
  VIEWS[state.view](shown);
  showPanel();
}

drawLegend();
setUpFilters();
setUpGridKeys();
setUpCompare();
setUpSearch();
setUpPanel();
document.addEventListener("statechange", show);
document.addEventListener("click", followLink);
window.addEventListener("popstate", readAddress);
readAddress();
