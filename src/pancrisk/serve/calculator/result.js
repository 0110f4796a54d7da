// Renders a result. Strings are inserted as text nodes, never as markup.

const model = JSON.parse(document.getElementById("model").textContent);
const checkTexts = new Map(model.checkTexts);
const getCheckText = ({ text }) => checkTexts.get(text) ?? text;

// Returns a caution's text, with any training range in the unit that is selected for its field.
function getCautionText(text) {
  const index = model.fields.findIndex((field) => field.extrapolationText === text);
  return (index >= 0 && getUnit(index)?.extrapolationText) || getCheckText({ text });
}

function createElement(tag, attributes, ...children) {
  const isSvg = ["svg", "path"].includes(tag);
  const node = isSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter(Boolean));
  return node;
}

function setChildren(id, ...children) {
  const node = document.getElementById(id);
  node.replaceChildren(...children.filter(Boolean));
  node.hidden = !node.childNodes.length;
}

function renderIconArray({ count, denominator, text }) {
  const columnCount = { 100: 20, 1000: 50, 10000: 160 }[denominator];
  const buildDotPath = (from, to) =>
    Array.from({ length: to - from }, (_, step) => {
      const index = from + step;
      return `M${(index % columnCount) + 0.5} ${Math.floor(index / columnCount) + 0.5}h0`;
    }).join("");
  const box = `0 0 ${columnCount} ${Math.ceil(denominator / columnCount)}`;
  const label = `${formatGrouped(denominator)} dots, of which ${count} are marked`;
  return createElement("figure", {},
    createElement("svg", { viewBox: box, role: "img", "aria-label": label, class: `dots of-${denominator}` },
      createElement("path", { d: buildDotPath(count, denominator) }),
      createElement("path", { d: buildDotPath(0, count), class: "marked" })),
    createElement("figcaption", {}, `Of people like this, ${text} are expected to have ${model.outcome}.`));
}

// Bands from the lowest risk to the highest, as bars of increasing height.
function renderBandScale(current) {
  const bands = model.bands.toSorted((a, b) => a.rank - b.rank);
  const items = bands.map((band) => {
    const bar = createElement("span", { class: "band-bar" });
    bar.style.height = `${0.5 + (1.9 * band.rank) / Math.max(bands.length - 1, 1)}rem`;
    return createElement("li", { class: band.severity, "aria-current": band === current },
      createElement("span", { class: "band-slot" }, bar), band.name);
  });
  return createElement("ol", { class: "bands", "aria-label": "Bands" }, ...items);
}

function renderBandSummary({ name, severity, position, meaning }) {
  const symbol = { highest: "▲", intermediate: "◆", lowest: "▼" }[severity];
  return createElement("div", { class: `band-summary ${severity}` },
    createElement("p", { id: "band" },
      symbol && createElement("span", { "aria-hidden": true }, `${symbol} `), name, position && `: ${position}`),
    meaning && createElement("p", { id: "meaning" }, meaning));
}

function showResult(result, rawValues) {
  const { risk, low, high, points } = result;
  const band = model.bands[result.band];
  const naturalFrequency = risk === undefined ? null : toNaturalFrequency(risk);
  const headline = naturalFrequency?.text ??
    (points === undefined ? band.name : `${formatShort(points)} point${points === 1 ? "" : "s"}`);
  const interval = low === undefined ? "" : ` (95% interval ${formatPercent(low)} to ${formatPercent(high)})`;
  const imputedTexts = model.fields
    .map((field, index) => [field, result.used[index], rawValues[index]])
    .filter(([field, used, value]) => Number.isNaN(value) && !Number.isNaN(used) && !field.isCheckbox)
    .filter(([field]) => !field.hasIndicator)
    .map(([field, used]) => `${field.label}: ${formatValue(field, used)}`);
  const untested = model.fields.filter((field, index) => field.hasIndicator && Number.isNaN(rawValues[index]));
  setChildren("result",
    createElement("p", { class: "headline", id: "headline" }, headline),
    naturalFrequency && createElement("p", { class: "exact", id: "exact" },
      createElement("strong", {}, formatPercent(risk)), ` risk of ${model.outcome}${interval}`),
    naturalFrequency && renderIconArray(naturalFrequency),
    band && renderBandScale(band),
    band && renderBandSummary(band),
    ...result.cautions.map((text) => createElement("p", { class: "note" }, getCautionText(text))),
    untested.length && createElement("p", { class: "note", id: "untested" },
      `Taken as not tested: ${untested.map((field) => field.label).join(", ")}.`),
    imputedTexts.length && createElement("p", { class: "note" },
      `Not given, so the model imputed ${imputedTexts.join("; ")}.`));
  showContributions(result.used, rawValues);
  showHeatMap(result.used, rawValues);
  return [headline, band && `Band: ${band.name}`, band?.meaning].filter(Boolean).join(". ");
}

function showContributions(used, rawValues) {
  const { risk, points } = model.program.outputs;
  const contributions = explain(model.program, rawValues, used, model.fields.map((field) => field.typical));
  const order = [...contributions.keys()]
    .filter((index) => Math.abs(contributions[index]) >= 0.005 && !Number.isNaN(used[index]))
    .sort((a, b) => Math.abs(contributions[b]) - Math.abs(contributions[a]))
    .slice(0, 8);
  const rows = order.map((index) => {
    const field = model.fields[index], contribution = contributions[index];
    const bar = createElement("span", { class: contribution > 0 ? "up" : "down" });
    bar.style.width = `${(50 * Math.abs(contribution)) / Math.abs(contributions[order[0]])}%`;
    const effect = risk ? `odds × ${Math.exp(contribution).toFixed(2)}`
      : points ? `${formatGrouped(contribution, { signDisplay: "always" })} point${Math.abs(contribution) === 1 ? "" : "s"}`
      : "decides the band";
    const isUntested = field.hasIndicator && Number.isNaN(rawValues[index]);
    return createElement("li", {},
      createElement("span", {}, `${field.label} `,
        createElement("strong", {}, isUntested ? "not tested" : formatValue(field, used[index])),
        Number.isNaN(rawValues[index]) && !field.isCheckbox && !isUntested ? " (not given) " : " ",
        createElement("small", {}, `against ${formatValue(field, field.typical)}`)),
      (risk || points) && createElement("span", { class: "bar", "aria-hidden": true }, bar),
      createElement("span", { class: "effect" }, effect));
  });
  if (!rows.length) return setChildren("why");
  setChildren("why", createElement("h2", {}, "What moves it"), createElement("ul", { class: "reasons" }, ...rows));
}

function showHeatMap(used, rawValues) {
  const chart = model.heatMap;
  if (!chart) return;
  const [x, y] = [chart.x, chart.y].map((name) => model.fields.findIndex((f) => f.name === name));
  const formatAxisTitle = (index) => [model.fields[index].label, model.fields[index].units[0]?.name].filter(Boolean).join(", ");
  // If `value` is outside the axis, it replaces the nearest end of the axis.
  const extendAxis = (values, value) => {
    const edge = [Math.min(...values), Math.max(...values)].find((end, high) => (high ? value > end : value < end));
    return values.map((gridValue) => (gridValue === edge ? value : gridValue));
  };
  const [xs, ys] = [extendAxis(chart.x_values, used[x]), extendAxis(chart.y_values, used[y])];
  const findNearest = (values, value) =>
    values.reduce((a, b) => (Math.abs(b - value) < Math.abs(a - value) ? b : a));
  const [patientX, patientY] = [findNearest(xs, used[x]), findNearest(ys, used[y])];
  const getShadeClass = (level) => `shade-${Math.round((4 * level) / (chart.cuts.length || 1))}`;
  const renderCell = (xValue, yValue) => {
    // The patient's cell shows the exact risk, not that of the nearest grid point.
    const isPatient = xValue === patientX && yValue === patientY;
    const inputs = rawValues.map((value, index) => (isPatient ? value : index === x ? xValue : index === y ? yValue : value));
    const { risk } = predict(model.program, inputs);
    if (risk === undefined) return createElement("td", { "aria-label": "outside the model" }, "–");
    const level = chart.cuts.filter((cut) => risk >= cut).length;
    return createElement("td", { class: `${getShadeClass(level)}${isPatient ? " current-patient" : ""}` },
      (100 * risk).toFixed(risk < 0.0995 ? 1 : 0),
      isPatient && createElement("span", { class: "visually-hidden" }, " (this patient)"));
  };
  setChildren("chart",
    createElement("h2", {}, "Risk map"),
    createElement("table", { class: "heat" },
      createElement("caption", {}, `Risk in % by ${formatAxisTitle(x)} (across) and ${formatAxisTitle(y)} (down), `,
        "with the other values held. This patient's own risk is ringed."),
      createElement("tr", {}, createElement("td", {}), ...xs.map((v) => createElement("th", { scope: "col" }, formatShort(v)))),
      ...ys.map((yValue) => createElement("tr", {},
        createElement("th", { scope: "row" }, formatShort(yValue)), ...xs.map((xValue) => renderCell(xValue, yValue))))),
    createElement("ul", { class: "key" },
      ...chart.labels.map((label, level) => createElement("li", {}, createElement("span", { class: getShadeClass(level) }), label))));
}
