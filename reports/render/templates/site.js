"use strict";
// A report's text reaches the page only as text nodes, and never as markup.

const form = document.getElementById("filters");
const dialog = document.getElementById("cell");
const areas = [...document.querySelectorAll(".area")];
const columnBoxes = [...document.querySelectorAll("[data-column]")];
const FIELDS = ["q", "area", "feature", "status"];
const SCRIPT_NOTES = ["It was not tried.", "It did not fail when it was tried.", "It failed when it was tried."];

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), className ? { className } : {});
  made.append(...children.filter(Boolean));
  return made;
}

// Filters

const rows = [...document.querySelectorAll(".matrix tbody tr")].map((row) => ({
  row,
  area: row.closest(".area").dataset.area,
  text: row.cells[0].textContent.toLowerCase(),
  tags: row.dataset.tags.split(" "),
}));
const hidingStyle = document.head.appendChild(element("style"));

function shownColumns() {
  return columnBoxes.flatMap((box, index) => (box.checked ? [index + 1] : []));
}

function differ(cells) {
  const ran = cells.filter((cell) => !cell.matches(".not_run"));
  const words = new Set(ran.map((cell) => cell.textContent.replace(/known|unexpected|[\s,]/g, "")));
  return words.size > 1 || cells.some((cell) => cell.matches(".conflict"));
}

function applyFilters() {
  const [query, area, feature, status] = FIELDS.map((name) => form.elements[name].value);
  const words = query.toLowerCase().split(/\s+/);
  const columns = shownColumns();
  const cellsOf = (row) => columns.map((index) => row.cells[index]);
  for (const each of rows) {
    each.row.hidden = !(
      (!area || each.area === area) &&
      (!feature || each.tags.includes(feature)) &&
      words.every((word) => each.text.includes(word)) &&
      (!status || cellsOf(each.row).some((cell) => cell.classList.contains(status))) &&
      (!form.elements.differences.checked || differ(cellsOf(each.row)))
    );
  }
  for (const each of areas) {
    const shown = each.querySelectorAll("tbody tr:not([hidden])");
    each.hidden = !shown.length;
    each.style.setProperty("--rows", shown.length);
    makeTabStop(each, shown[0]?.cells[columns[0]]?.firstChild);
  }
  const count = rows.filter((each) => !each.row.hidden).length;
  form.querySelector("output").value = `${count} of ${rows.length} requirements`;
}

function applyColumns() {
  const hidden = columnBoxes.flatMap((box, index) => (box.checked ? [] : [index + 2]));
  const rules = hidden.map((place) => `.matrix tr > :nth-child(${place}) { display: none; }`);
  hidingStyle.textContent = `${rules.join("")} .matrix { --columns: ${shownColumns().length}; }`;
  checkFit();
}

function checkFit() {
  const needed = parseFloat(getComputedStyle(areas[0].firstChild).minWidth);
  form.parentNode.classList.toggle("fits", needed < form.clientWidth - 2);
}

function scrollAreasTogether() {
  const inView = new Set();
  let left = 0;
  const align = (area) => Math.abs(area.scrollLeft - left) > 1 && (area.scrollLeft = left);
  const observer = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) inView.add(target);
      else inView.delete(target);
      if (target.contains(document.activeElement) || target.querySelector(":target")) continue;
      if (isIntersecting) align(target);
    }
  });
  for (const area of areas) {
    observer.observe(area);
    area.onscroll = () => {
      left = area.scrollLeft;
      inView.forEach(align);
    };
  }
}

function saveFilters() {
  const query = new URLSearchParams();
  for (const name of FIELDS) if (form.elements[name].value) query.set(name, form.elements[name].value);
  if (form.elements.differences.checked) query.set("differences", "1");
  for (const box of columnBoxes) if (!box.checked) query.append("hide", box.dataset.column);
  const address = new URL(location);
  address.search = query;
  history.replaceState(null, "", address);
}

function restoreFilters() {
  const query = new URLSearchParams(location.search);
  for (const name of FIELDS) form.elements[name].value = query.get(name) ?? "";
  form.elements.differences.checked = query.has("differences");
  for (const box of columnBoxes) box.checked = !query.getAll("hide").includes(box.dataset.column);
}

// The keyboard: each area is one stop for Tab, and the arrows move among cells.

function makeTabStop(area, link) {
  area.querySelector('[tabindex="0"]')?.setAttribute("tabindex", "-1");
  link?.setAttribute("tabindex", "0");
}

function moveFocus(event) {
  const cell = event.target.closest(".matrix td");
  if (!cell || event.altKey || event.ctrlKey || event.metaKey) return;
  const shown = rows.map((each) => each.row).filter((row) => !row.hidden);
  const columns = shownColumns();
  const y = shown.indexOf(cell.parentNode);
  const x = columns.indexOf(cell.cellIndex);
  const to = {
    ArrowUp: [y - 1, x],
    ArrowDown: [y + 1, x],
    ArrowLeft: [y, x - 1],
    ArrowRight: [y, x + 1],
    Home: [y, 0],
    End: [y, columns.length - 1],
  }[event.key];
  if (!to) return;
  event.preventDefault();
  const link = shown[to[0]]?.cells[columns[to[1]]]?.firstChild;
  if (!link) return;
  makeTabStop(link.closest(".area"), link);
  link.focus({ preventScroll: true });
  link.scrollIntoView({ block: "nearest", inline: "nearest" });
}

// A cell's details

let details;
let openLink;

function block(title, text, className, ...beside) {
  const body = element("pre", className, text);
  body.tabIndex = 0;
  const copy = element("button", "", "Copy");
  copy.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(body);
      copy.textContent = "Selected";
    }
  };
  return element("div", "", element("h4", "", title, copy, ...beside), body);
}

function scriptBlock(name, text, reproduced) {
  const download = element("a", "", `Download ${name}`);
  Object.assign(download, { download: name, href: `data:text/x-python,${encodeURIComponent(text)}` });
  return block("Script", text, "", download, element("span", "quiet", SCRIPT_NOTES[reproduced]));
}

function entryView(entry, index, entries) {
  const text = (name) => details.texts[entry[name] ?? 0];
  const summary = [
    element("b", `outcome ${entry.kind}`, text("status")),
    " ",
    element("code", "", text("cases")),
    entry.run && element("span", "quiet", ` · run ${entry.run}`),
    entry.conflict && element("b", "", " · another run conflicts"),
  ];
  const reason = text("reason") && element("p", "reason", text("reason"));
  if (!text("rerun") && !text("detail").includes("\n")) {
    return element("div", "entry", ...summary, reason, element("p", "quiet", text("detail")));
  }
  const lostScript = text("scriptName") && !text("script");
  const view = element(
    "details",
    "entry",
    element("summary", "", ...summary),
    reason,
    text("detail") && block("What happened", text("detail"), ""),
    text("rerun") && block("Command", text("rerun"), "command"),
    text("script") && scriptBlock(text("scriptName"), text("script"), entry.reproduced ?? 0),
    lostScript && element("p", "quiet", `Its script, ${text("scriptName")}, was not with the report.`),
  );
  view.open = index === 0 || entries.length <= 2;
  return view;
}

function showCell(link) {
  details ??= JSON.parse(document.getElementById("details").textContent);
  const cell = link.parentNode;
  const row = cell.parentNode;
  const place = rows.findIndex((each) => each.row === row);
  const box = columnBoxes[cell.cellIndex - 1];
  const entries = details.cells[box.dataset.column][place].toSorted((a, b) => a.order - b.order);
  const title = element("h2", "", element("code", "", row.id));
  title.id = "cell-title";
  const run = element("a", "", box.parentNode.textContent.trim());
  run.href = `#run-${box.dataset.column}`;
  const permalink = element("a", "", "Link to this cell");
  permalink.href = location.pathname.split("/").pop() + link.hash;
  const [level, ...needs] = rows[place].tags.filter(Boolean);
  const basis = details.bases[place];
  document.getElementById("cell-body").replaceChildren(
    title,
    element("p", "", "on ", run, " · ", permalink),
    element("p", "statement", row.querySelector(".sentence").textContent),
    element("p", "quiet", `Level: ${level}`, needs.length && `, for ${needs.join(" and ")}`, basis && `. Basis: ${basis}`),
    ...(entries.length ? entries.map(entryView) : [element("p", "entry", "No run selected this requirement.")]),
  );
  openLink = link;
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function cellAt(hash) {
  try {
    return document.getElementById(decodeURIComponent(hash.slice(1)))?.closest(".matrix a");
  } catch {
    return null; // An address with a stray percent sign.
  }
}

function followAddress() {
  const target = cellAt(location.hash);
  if (target) showCell(target);
  else if (dialog.open) {
    openLink = null;
    dialog.close();
  }
}

function start() {
  form.hidden = false;
  for (const link of document.querySelectorAll(".matrix a")) link.tabIndex = -1;
  restoreFilters();
  applyColumns();
  applyFilters();
  scrollAreasTogether();
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = (event) => {
    if (event.target.dataset.column) applyColumns();
    applyFilters();
    saveFilters();
  };
  addEventListener("resize", checkFit);
  addEventListener("hashchange", followAddress);
  addEventListener("load", followAddress);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || dialog.open || event.target.matches("input")) return moveFocus(event);
    event.preventDefault();
    form.elements.q.focus();
  });
  addEventListener("click", (event) => {
    const link = event.target.closest(".matrix a, .findings a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault(); // Following the link would scroll the page.
    history.replaceState(null, "", link.hash);
    showCell(cellAt(link.hash));
    openLink = link;
  });
  document.getElementById("cell-close").onclick = () => dialog.close();
  dialog.onmousedown = (event) => {
    const box = dialog.getBoundingClientRect();
    const { clientX: x, clientY: y } = event;
    if (x < box.left || x > box.right || y < box.top || y > box.bottom) dialog.close();
  };
  dialog.onclose = () => {
    if (!openLink || dialog.open) return;
    history.replaceState(null, "", location.pathname + location.search);
    openLink.focus();
  };
}

if (form) start();
