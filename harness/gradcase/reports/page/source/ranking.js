// Ranking the cases that fit an error: matching/pasted.py and ranking.py, step for step, on the clues that they use.

function readPaste(text) {
  const { noise, word } = data.ranking;
  const words = text.replace(new RegExp(noise, "g"), "").match(new RegExp(word, "g")) ?? [];
  const wordEdges = new Set([0]);
  let end = 0;
  for (const { length } of words) wordEdges.add((end += length));
  return { squashed: words.join("").toLowerCase(), wordEdges };
}

function hasWords({ squashed, wordEdges }, sought) {
  for (let start = squashed.indexOf(sought); start >= 0; start = squashed.indexOf(sought, start + 1)) {
    if (wordEdges.has(start) && wordEdges.has(start + sought.length)) return true;
  }
  return false;
}

function rankCases(text) {
  const { suspects, ceilings, mostMatches, mostLabels } = data.ranking;
  const paste = readPaste(text);
  const answers = new Map();

  function holds([, , , sought, isPattern]) {
    const key = `${isPattern} ${sought}`;
    if (!answers.has(key)) {
      answers.set(key, isPattern ? new RegExp(sought).test(paste.squashed) : hasWords(paste, sought));
    }
    return answers.get(key);
  }

  const matches = [];
  for (const [name, clues] of suspects) {
    if (!clues.some((clue) => clue[0] === "error" && holds(clue))) continue;
    const sorts = new Map();
    for (const [sort, label, weight] of clues.filter(holds)) {
      sorts.set(sort, (sorts.get(sort) ?? new Map()).set(label, weight));
    }
    const match = { bugCase: casesByName.get(name), score: 0, reasons: [] };
    for (const [sort, weights] of sorts) {
      const total = [...weights.values()].reduce((sum, weight) => sum + weight);
      match.score += Math.min(ceilings[sort], total);
      match.reasons.push(`${sort}: ${[...weights.keys()].slice(0, mostLabels).join(", ")}`);
    }
    matches.push(match);
  }
  matches.sort((first, second) => second.score - first.score);
  return matches.slice(0, mostMatches).filter((match) => 2 * match.score >= matches[0].score);
}
