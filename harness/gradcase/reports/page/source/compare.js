// What breaks and what heals between two releases.

const endFields = byId("ends").elements;
// A case is listed under the first of these that one of its levels fits.
const MOVES = {
  breaks: { heading: "Breaks", isOpen: true },
  heals: { heading: "Heals", isOpen: true },
  fails: { heading: "Fails on both" },
  passes: { heading: "Passes on both" },
  unknown: { heading: "No answer on one of them" },
};

let endsDevice = null;

function setUpCompare() {
  byId("ends").addEventListener("input", () => go({ from: endFields.from.value, to: endFields.to.value }));
}

function offerEnds() {
  endsDevice = state.device;
  for (const end of ["from", "to"]) {
    endFields[end].replaceChildren(...shownColumns().map((column) => new Option(column.label, column.id)));
  }
}

/** Those of the link, or else the oldest and the newest release that were run. */
function comparedColumns() {
  const wasRun = (_, index) =>
    data.cases.some((bugCase) => outcomeAt(bugCase.levels[0], state.device, index) !== NOT_RUN);
  const chosen = (release, otherwise) => [columnIndexOf(release), otherwise, 0].find((index) => index >= 0);
  const columns = shownColumns();
  return [chosen(state.from, columns.findIndex(wasRun)), chosen(state.to, columns.findLastIndex(wasRun))];
}

function moveOf([before, after]) {
  const moves = { "ok bug": "breaks", "bug ok": "heals", "bug bug": "fails", "ok ok": "passes" };
  return moves[`${before.repro} ${after.repro}`] ?? "unknown";
}

function comparedCase(bugCase, ends) {
  const levels = bugCase.levels.map((level) => {
    const outcomes = ends.map((index) => outcomeAt(level, state.device, index));
    const verdicts = outcomes.map(({ repro, stale }) => repro + (stale ? " (stale)" : ""));
    return { move: moveOf(outcomes), words: `${level.name}: ${verdicts.join(" → ")}` };
  });
  return {
    bugCase,
    move: Object.keys(MOVES).find((move) => levels.some((level) => level.move === move)),
    remark: [bugCase.library, ...levels.map((level) => level.words)].join(" · "),
  };
}

function showCompare(shown) {
  if (endsDevice !== state.device) offerEnds();
  const ends = comparedColumns();
  [endFields.from.value, endFields.to.value] = ends.map((index) => shownColumns()[index].id);
  const compared = [...shown].map((bugCase) => comparedCase(bugCase, ends));
  const groups = Object.entries(MOVES).map(([move, { heading, isOpen }]) => {
    const items = compared
      .filter((entry) => entry.move === move)
      .map(({ bugCase, remark }) =>
        element("li", { "data-case": bugCase.name }, caseLink(bugCase), element("small", {}, remark)),
      );
    if (!items.length && !isOpen) return null;
    const tone = items.length ? { breaks: "bug", heals: "ok" }[move] : "";
    return element(
      "details",
      { id: move, open: (byId(move)?.open ?? isOpen) && "open" },
      element("summary", {}, element("h2", {}, heading, " ", tag(String(items.length), tone))),
      element("ul", { class: "cases" }, items),
    );
  });
  fill(byId("comparison"), groups);
}
