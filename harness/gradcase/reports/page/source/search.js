// Search by a pasted error.

let searchedError = null;

function setUpSearch() {
  byId("error").addEventListener("input", ({ target }) => go({ error: target.value }, { isTyping: true }));
}

function matchItem({ bugCase, reasons }) {
  const affected = bugCase.levels.map(
    (level) => `${level.name}: ${resultsOf(level, data.mainDevice).affected}`,
  );
  return element(
    "li",
    { "data-case": bugCase.name },
    caseLink(bugCase),
    element("small", {}, `${bugCase.library} · releases affected ${affected.join(" · ")}`),
    facts([
      ["Fix", prose(bugCase.fixInWords)],
      ["Why", reasons.map((reason) => tag(reason, "reason"))],
    ]),
  );
}

function searchStatus(matches) {
  if (!state.error.trim()) return "From a terminal: python train.py 2>&1 | gradcase match";
  if (!matches.length) return "No match: the text holds none of the errors that the cases raise.";
  const linking = state.error.length > LONGEST_LINKED_ERROR ? " The paste is too long to go into a link." : "";
  return `${counted(matches.length, "likely case")}, best first.${linking}`;
}

function showSearch() {
  if (searchedError === state.error) return;
  searchedError = state.error;
  if (byId("error").value !== state.error) byId("error").value = state.error;
  const isTooLong = state.error.length > data.ranking.maxLength;
  const matches = isTooLong ? [] : rankCases(state.error);
  byId("match-status").textContent = isTooLong
    ? "The paste is over the limit of 1 MB. Paste its end alone, where the traceback is."
    : searchStatus(matches);
  fill(byId("matches"), matches.map(matchItem));
}
