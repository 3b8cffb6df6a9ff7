// Code in the panel: a case's source, its fix as a diff, and text to copy.

function codeBlock(kind, ...content) {
  return element("pre", { class: kind, tabindex: "0" }, content);
}

function copyButton(label, text) {
  const button = element("button", { type: "button", "aria-live": "polite" }, label);
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      button.textContent = "The browser refused: select and copy";
    }
    setTimeout(() => (button.textContent = label), 2000);
  });
  return button;
}

function sourceView(bugCase) {
  const lines = [[]];
  for (const [style, text] of bugCase.source) {
    text.split("\n").forEach((part, index) => {
      if (index) lines.push([]);
      lines.at(-1).push(style && part ? element("span", { class: style }, part) : part);
    });
  }
  if (!lines.at(-1).some(Boolean)) lines.pop();
  const whole = bugCase.source.map(([, text]) => text).join("");
  return [
    element("div", { class: "bar" }, element("h3", {}, bugCase.file), copyButton("Copy source", whole)),
    codeBlock(
      "source",
      lines.map((parts) => element("span", { class: "line" }, parts, "\n")),
    ),
  ];
}

function diffView(level) {
  const kinds = { "-": "removed", "+": "added", " ": "" };
  const lines = level.fixDiff.map(([sign, text]) =>
    element("span", { class: `line ${kinds[sign]}` }, `${sign} ${text}\n`),
  );
  return [
    element("h4", {}, level.fixIsARelease ? "What the fix changes: it is another release" : "What the fix changes"),
    codeBlock("diff", lines),
  ];
}

/** Where `explain` found the tensor saved and written. */
function linesView(outcome) {
  const lines = data.pool[outcome.lines];
  const place = (found) =>
    found && [element("small", {}, `${found.file}:${found.line}`), element("code", {}, found.source)];
  if (!lines?.saved && !lines?.write && !lines?.between) return null;
  return facts([
    ["Saved at", place(lines.saved)],
    ["Written at", place(lines.write)],
    ["In module", lines.module && element("code", {}, lines.module)],
    ["Written after", place(lines.between?.[0])],
    ["and before", place(lines.between?.[1])],
  ]);
}
