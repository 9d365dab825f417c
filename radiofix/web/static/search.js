// The search box: devices and zones as one types, arrow keys to move, Enter to choose.

import { choose } from "./card.js";
import { byId, count, setText, showRows, wordsOf } from "./dom.js";
import { openZone, wantsPlace } from "./listing.js";
import { deviceRow, excuse, on, stage } from "./scene.js";
import { get } from "./server.js";

const MOST_DEVICES = 12;
const MOST_ZONES = 4;

const [input, results] = [byId("search"), byId("results")];
let newest = null; // the promise of the newest search
let found = null; // {search, devices, total}, with an `error` if it could not be renewed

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

async function find(search) {
  const query = { search, limit: MOST_DEVICES };
  const [heard, unheard] = await Promise.all([
    get("v1/devices", { ...query, silent: true }),
    get("v1/register", { ...query, status: "unheard" }),
  ]);
  const devices = [...heard.fixes, ...unheard.devices.slice(0, Math.max(MOST_DEVICES - heard.total, 3))];
  return { search, devices, total: heard.total + unheard.total };
}

function zoneRows(search) {
  const words = wordsOf(search);
  const matches = ({ name }) => words.length && words.every((word) => wordsOf(name).join("").includes(word));
  const floors = [...new Set([stage.floor, ...stage.floors.values()])].filter(Boolean);
  const zones = floors.flatMap(({ label, zones }) => zones.filter(matches).map((zone) => ({ label, zone })));
  const open = async ({ label, zone }) => {
    clear();
    await stage.showFloor(label);
    if (!wantsPlace()) stage.showZone(zone.name);
    openZone(zone);
  };
  zones.sort((a, b) => a.zone.name.length - b.zone.name.length);
  return zones.slice(0, MOST_ZONES).map((each) => {
    const [title, detail] = [each.zone.name, stage.floorName(each.label)];
    return { key: `${title}\n${each.label}`, title, value: "zone", detail, choose: () => open(each) };
  });
}

function show() {
  const { search, devices, total, error } = found;
  const rows = [...devices.map((device) => deviceRow(device, pick, true)), ...zoneRows(search)];
  const left = total - devices.length;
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
  const kept = found?.search === search ? found : { search, devices: [], total: 0 };
  const asking = find(search).catch((error) => ({ ...kept, error }));
  newest = asking;
  const answer = await asking;
  if (asking !== newest) return;
  [found, newest] = [answer, null];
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
