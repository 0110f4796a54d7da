"use strict";
const ROLES = { cases: "Case", non_cases: "Not a case", deaths: "Died without it", unknown: "Not yet known" };
const getElement = id => document.getElementById(id);
const fieldsets = [...document.querySelectorAll("[data-input]")];
const formatCount = count => count.toLocaleString("en-GB");
// `columns` has the user's own choices, and `confirmed` those of the preview on display.
let state = null;
let previewNumber = 0;

function createElement(tag, text, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent: text }, properties);
}

function showMessage(element, text, isInvalid = false) {
  element.textContent = text;
  element.classList.toggle("invalid", isInvalid);
}

function fillSelect(select, emptyLabel, headers, value) {
  select.replaceChildren(new Option(emptyLabel, ""), ...headers.map(header => new Option(header, header)));
  select.value = value ?? "";
}

async function sendRequest(action, fields) {
  const table = Object.fromEntries(
    ["sheet", "date_order", "decimal"].map(id => [id, getElement(id).value]).filter(([, value]) => value));
  const response = await fetch(`${location.origin}${location.pathname}/${action}`, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ filename: state.filename, content: state.content, table, ...fields }),
  }).catch(() => { throw new Error("The server cannot be reached. Try again."); });
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(body.detail ?? `The request failed with status ${response.status}.`);
  return body;
}

function hideSteps() {
  for (const id of ["columns", "results", "validation"]) getElement(id).hidden = true;
}

function loadFile(file) {
  const number = ++previewNumber;
  state = null;
  hideSteps();
  const status = getElement("file-status");
  if (!file) return showMessage(status, "");
  const megabytes = Number(getElement("file").dataset.maxMegabytes);
  if (file.size > megabytes * 1e6) {
    return showMessage(status, `The file is over ${megabytes} MB, which is the limit. Split it.`, true);
  }
  const reader = new FileReader();
  reader.onerror = () => showMessage(status, "The file cannot be read. Choose it again.", true);
  reader.onload = () => {
    if (number !== previewNumber) return;
    state = { filename: file.name, content: reader.result.split("base64,")[1] ?? "" };
    resetChoices();
  };
  showMessage(status, "Reading the file…");
  reader.readAsDataURL(file);
}

function resetChoices() {
  if (!state) return;
  Object.assign(state, { columns: {}, outcome: null, time: "", roles: new Map() });
  updatePreview();
}

async function updatePreview() {
  const number = ++previewNumber;
  state.confirmed = null;
  getElement("results").ariaBusy = "true";
  clearDownloadMessages();
  try {
    const outcome = state.outcome === null ? null : { column: state.outcome };
    const preview = await sendRequest("preview", { columns: state.columns, outcome });
    if (number === previewNumber) showPreview(preview);
  } catch (error) {
    if (number !== previewNumber) return;
    hideSteps();
    showMessage(getElement("file-status"), error.message, true);
    getElement("reading").open = true;
  }
}

function clearDownloadMessages() {
  for (const id of ["score-status", "report-status", "headline"]) getElement(id).replaceChildren();
}

function showPreview({ headers, rowCount, fields, outcome, result, error }) {
  showMessage(getElement("file-status"), `${state.filename} has ${formatCount(rowCount)} rows.`);
  for (const fieldset of fieldsets) {
    const field = fields[fieldset.dataset.input];
    // The source of a derived input has a field only if the sheet has no column of that name.
    fieldset.hidden = !field;
    if (!field) continue;
    const [column, unit, on] = [".column", ".unit", ".on"].map(selector => fieldset.querySelector(selector));
    fillSelect(column, field.emptyLabel, headers, field.column);
    column.ariaInvalid = String(field.isInvalid);
    if (on) {
      fillSelect(on, "It is an age already", headers, field.on);
      on.hidden = on.labels[0].hidden = !field.column;
    }
    if (unit) {
      if (field.unit && ![...unit.options].some(option => option.value === field.unit)) unit.add(new Option(field.unit));
      unit.value = field.unit ?? unit.options[0].value;
      unit.hidden = !field.column;
    }
    showMessage(fieldset.querySelector(".message"), field.message, field.isInvalid);
  }
  getElement("columns").hidden = getElement("results").hidden = false;
  getElement("result").hidden = getElement("validation").hidden = !result;
  getElement("results").ariaBusy = "false";
  if (!result) return showPreviewError(error);
  state.confirmed = Object.fromEntries(
    Object.entries(fields).map(([name, { column, unit, on }]) => [name, { column, unit, on }]));
  showResult(result, rowCount);
  state.outcome = outcome.column;
  state.values = outcome.values;
  fillSelect(getElement("outcome"), "None", headers, outcome.column);
  if (getElement("time")) fillSelect(getElement("time"), "Not in this sheet", headers, state.time);
  showMessage(getElement("report-status"), outcome.error ?? "", true);
  showOutcomeValues();
}

function showPreviewError(error) {
  // The server's message names a key of a site file, which this page has as a control.
  const key = error.match(/\bSet (date_order|decimal)\b/)?.[1];
  if (!key) return showMessage(getElement("count"), error, true);
  const label = getElement(key).labels[0].textContent;
  const fix = `In step 1, choose under “${label}”.`;
  showMessage(getElement("count"), error.slice(0, error.lastIndexOf(`Set ${key}`)) + fix, true);
  getElement("reading").open = true;
}

function showResult({ scoredCount, reasons, notes, table: [titles, ...rows] }, rowCount) {
  showMessage(getElement("count"), `${formatCount(scoredCount)} of ${formatCount(rowCount)} rows can be scored.`);
  const createRow = (texts, tag) => {
    const row = document.createElement("tr");
    row.append(...texts.map(text => createElement(tag, text)));
    return row;
  };
  document.querySelector("thead").replaceChildren(createRow(titles, "th"));
  document.querySelector("tbody").replaceChildren(...rows.map(row => createRow(row, "td")));
  getElement("reasons").replaceChildren(
    ...reasons.map(([reason, count, rows]) => createElement("li", `${formatCount(count)} not scored (${rows}): ${reason}`)));
  getElement("notes").replaceChildren(...notes.map(note => createElement("li", note)));
}

function getRole({ value, role }) {
  const chosen = state.roles.get(value) ?? role;
  return chosen === "deaths" && !state.time ? "non_cases" : chosen;
}

function listUnmarkedValues() {
  return state.values.filter(item => !getRole(item)).map(item => item.value);
}

function showOutcomeValues() {
  getElement("classification").hidden = !state.values.length;
  getElement("values").replaceChildren(...state.values.map((item, index) => {
    const fieldset = createElement("fieldset", "", { className: "field" });
    const legend = createElement("legend", `${item.value} `);
    const rowCount = `${formatCount(item.count)} ${item.count === 1 ? "row" : "rows"}`;
    legend.append(createElement("span", rowCount, { className: "optional" }));
    const choices = createElement("div", "", { className: "choices" });
    for (const [role, text] of Object.entries(ROLES)) {
      if (role === "deaths" && !state.time) continue;
      const input = createElement("input", "", { type: "radio", name: `value-${index}`, value: role, checked: getRole(item) === role });
      input.addEventListener("change", () => { state.roles.set(item.value, role); clearDownloadMessages(); });
      const label = document.createElement("label");
      label.append(input, createElement("span", text));
      choices.append(label);
    }
    fieldset.append(legend, choices);
    return fieldset;
  }));
}

async function downloadFile(action, fields, status) {
  if (!state.confirmed) return showMessage(status, "Wait for the preview, then try again.", true);
  if (state.isDownloading) return;
  const [requestState, number] = [state, previewNumber];
  requestState.isDownloading = true;
  showMessage(status, "Preparing the file…");
  try {
    const { filename, content, headline } = await sendRequest(action, { columns: state.confirmed, ...fields });
    if (number !== previewNumber) return;
    const bytes = Uint8Array.from(atob(content), character => character.charCodeAt(0));
    const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
    createElement("a", "", { href, download: filename }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    showMessage(status, `Downloaded ${filename}.`);
    if (headline) showHeadline(headline);
  } catch (error) {
    showMessage(status, error.message, true);
  } finally {
    requestState.isDownloading = false;
  }
}

function showHeadline(items) {
  getElement("headline").replaceChildren(...items.map(([label, value]) => {
    const group = document.createElement("div");
    group.append(createElement("dt", label), createElement("dd", value));
    return group;
  }));
}

function downloadReport(isExact) {
  const status = getElement("report-status");
  const unmarked = listUnmarkedValues();
  if (unmarked.length) return showMessage(status, `Mark these values first: ${unmarked.join(", ")}.`, true);
  const outcome = { column: state.outcome, time: state.time || null };
  for (const item of state.values) (outcome[getRole(item)] ??= []).push(item.value);
  downloadFile("report", { outcome, is_exact: isExact }, status);
}

// Without this, choosing the same path after editing the file fires no change event.
getElement("file").addEventListener("click", event => { event.target.value = ""; });
getElement("file").addEventListener("change", event => loadFile(event.target.files[0]));
document.addEventListener("dragover", event => { event.preventDefault(); document.body.classList.add("dragging"); });
document.addEventListener("dragleave", () => document.body.classList.remove("dragging"));
document.addEventListener("drop", event => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  const { files } = event.dataTransfer;
  if (files.length > 1) return showMessage(getElement("file-status"), "Drop one file at a time.", true);
  if (!files.length) return;
  getElement("file").files = files;
  loadFile(files[0]);
});
getElement("reading").addEventListener("change", ({ target }) => {
  if (target.id === "sheet") resetChoices();
  else if (state) updatePreview();
});
for (const fieldset of fieldsets) {
  fieldset.addEventListener("change", ({ target }) => {
    const column = fieldset.querySelector(".column").value;
    // For a new column the server proposes the unit again.
    const unit = target.matches(".unit") ? target.value : null;
    const on = target.matches(".on") ? target.value || null : null;
    state.columns[fieldset.dataset.input] = { column, unit, on };
    updatePreview();
  });
}
getElement("outcome").addEventListener("change", ({ target }) => {
  Object.assign(state, { outcome: target.value, roles: new Map() });
  updatePreview();
});
getElement("time")?.addEventListener("change", ({ target }) => {
  state.time = target.value;
  clearDownloadMessages();
  showOutcomeValues();
});
getElement("mark-rest").addEventListener("click", () => {
  for (const item of state.values) if (!getRole(item) && !item.mayBeCase) state.roles.set(item.value, "non_cases");
  clearDownloadMessages();
  showOutcomeValues();
  const unmarked = listUnmarkedValues();
  if (unmarked.length) showMessage(getElement("report-status"), `These may be cases, so mark each yourself: ${unmarked.join(", ")}.`, true);
});
getElement("score").addEventListener("click", () => downloadFile("score", {}, getElement("score-status")));
getElement("exact-report").addEventListener("click", () => downloadReport(true));
getElement("shared-report").addEventListener("click", () => downloadReport(false));
