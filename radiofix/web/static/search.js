// The search box: types, devices and zones as one types, arrow keys to move, Enter to choose.

import { choose } from "./card.js";
import { byId, count, setText, showRows, wordsOf } from "./dom.js";
import { openNearest, openZone, wantsPlace } from "./listing.js";
import { occupancy, showType } from "./live.js";
import { iconOf } from "./marks.js";
import { deviceRow, excuse, on, stage } from "./scene.js";
import { get } from "./server.js";

const MOST_DEVICES = 12;
const MOST_ZONES = 4;
const MOST_TYPES = 3;
const LONGEST_ENDING = 2; // "pumps" and "boxes" are types too

const [input, results] = [byId("search"), byId("results")];
let newest = null; // the promise of the newest search
let found = null; // {search, words, types, zones, answer}. An answer that could not be renewed has an `error`

function close() {
  if (results.contains(document.activeElement)) input.focus();
  newest = found = null;
  results.hidden = true;
}

function clear() {
  input.value = "";
  close();
}

function pick(device) {
  clear();
  choose(device); // the card takes the focus, so a phone's keyboard goes
}

async function findDevices(search) {
  const query = { search, limit: MOST_DEVICES };
  const [heard, unheard] = await Promise.all([
    get("v1/devices", { ...query, silent: true }),
    get("v1/register", { ...query, status: "unheard" }),
  ]);
  const devices = [...heard.fixes, ...unheard.devices.slice(0, Math.max(MOST_DEVICES - heard.total, 3))];
  return { devices, total: heard.total + unheard.total };
}

/** 2 if one of a name's words is this word, 1 if the name holds it or its stem, and else 0. */
function fit(word, own) {
  const isStem = (each) =>
    /\D{3}/.test(each) && word.startsWith(each) && word.length - each.length <= LONGEST_ENDING;
  return own.includes(word) ? 2 : Number(own.join("").includes(word) || own.some(isStem));
}

/** Those of {name, place} that fit each word, the best first. A place only narrows down what a name found. */
function bestFits(things, words) {
  const scored = things.flatMap((thing) => {
    const [name, place] = [thing.name, thing.place ?? ""].map(wordsOf);
    const fits = words.map((word) => Math.max(fit(word, name), 0.9 * fit(word, place)));
    const matches = fits.every(Boolean) && words.some((word) => fit(word, name));
    return matches ? [{ ...thing, score: fits.reduce((sum, each) => sum + each) }] : [];
  });
  return scored.sort((a, b) => b.score - a.score || a.name.length - b.name.length);
}

/** Whoever types "pump" wants any pump, and soon. */
function typeRows(words) {
  const open = (type) => {
    clear();
    showType(type);
    openNearest();
  };
  const common = occupancy.types.filter(({ devices }) => devices > 1);
  const types = common.map(({ type, devices }) => ({ name: type, devices }));
  return bestFits(types, words).map(({ name, devices }) => {
    const [title, value] = [`Nearest ${name}`, `of ${count(devices)}`];
    return { key: `\n${name}`, title, value, icon: iconOf(name), choose: () => open(name) };
  });
}

function zoneRows(words) {
  const floors = [...new Set([stage.floor, ...stage.floors.values()])].filter(Boolean);
  const zones = floors.flatMap(({ label, zones }) =>
    zones.map((zone) => ({ ...zone, label, place: stage.floorName(label) })),
  );
  const open = async (zone) => {
    clear();
    await stage.showFloor(zone.label);
    if (!wantsPlace()) stage.showZone(zone.name);
    openZone(zone);
  };
  return bestFits(zones, words).map((zone) => {
    const { name, label, place } = zone;
    return { key: `${name}\n${label}`, title: name, value: "zone", detail: place, choose: () => open(zone) };
  });
}

function show() {
  const [{ words, types, zones }, { devices, total, error }] = [found, found.answer];
  const isSpeltOut = ({ title }) => wordsOf(title).every((word) => words.includes(word));
  const named = [...devices.map((device) => deviceRow(device, pick, true)), ...zones.slice(0, MOST_ZONES)];
  const rows = [...types.slice(0, MOST_TYPES), ...named.sort((a, b) => isSpeltOut(b) - isSpeltOut(a))];
  const left = types.length + total + zones.length - rows.length;
  const note = error
    ? excuse(error)
    : left
      ? `${count(left)} more: keep typing`
      : !rows.length && "Nothing matches";
  setText(byId("found"), note || `${count(rows.length)} found`);
  showRows(results, note ? [...rows, { title: note }] : rows);
  results.hidden = false;
}

async function update() {
  const search = input.value.trim();
  if (!search) return close();
  const kept = found?.search === search ? found.answer : { devices: [], total: 0 };
  const asking = findDevices(search).catch((error) => ({ ...kept, error }));
  newest = asking;
  const answer = await asking;
  if (asking !== newest) return;
  const words = wordsOf(search);
  [found, newest] = [{ search, words, answer, types: typeRows(words), zones: zoneRows(words) }, null];
  show();
}

let seconds = 0;
on("second", () => {
  if (found) show();
  if (found && !newest && ++seconds % 3 === 0) update();
});
input.oninput = input.onfocus = update;
input.parentElement.onkeydown = async (event) => {
  const { key, target } = event;
  if (key === "Escape") clear();
  if (key === "ArrowDown" || key === "ArrowUp") event.preventDefault();
  if (key === "ArrowDown" && found) (target === input ? results.firstChild : target.nextSibling)?.focus();
  if (key === "ArrowUp" && target !== input) (target.previousSibling ?? input).focus();
  if (key === "Enter" && target === input) {
    await update();
    if (found) results.firstChild.click();
  }
};
for (const event of ["pointerdown", "focusin"]) {
  addEventListener(event, ({ target }) => input.parentElement.contains(target) || close());
}
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input")) {
    event.preventDefault();
    input.focus();
  }
});
