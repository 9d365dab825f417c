// A day of the past: the chosen device's trail and stays, and the floor's heat map.

import { chosen } from "./card.js";
import { byId, colour, duration, LongList, setText, timeOfDay } from "./dom.js";
import { day, goTo } from "./past.js";
import { drawCells, trace } from "./plan.js";
import { announce, excuse, isPast, on, placeOf, scene, stage } from "./scene.js";
import { get, repeat } from "./server.js";

const MOST_CELLS = 10000;
const RENEW_MS = 60000; // today grows

/** Keeps `load(query)` for whatever `wanted()` gives, over the day on show. Returns a way to read it. */
function forTheDay(wanted, load, changed) {
  let [key, value] = [null, null];
  const keyNow = () => JSON.stringify([isPast() && wanted(), isPast() && day().since]);
  const renew = repeat(RENEW_MS, async () => {
    const asked = key;
    if (!isPast() || !wanted()) return;
    const answer = await load({ ...wanted(), ...day() }).catch((error) => ({ error }));
    if (asked === key) value = answer;
    changed();
    return answer.error ? 3000 : undefined;
  });
  on("tense moment floor type chosen heat", () => {
    if (key === keyNow()) return;
    [key, value] = [keyNow(), null];
    changed();
    renew();
  });
  return () => value;
}

async function loadDevice({ device, ...range }) {
  const [{ fixes }, { stays }] = await Promise.all([
    get(`v1/devices/${encodeURIComponent(device)}/trail`, range),
    get("v1/stays", { device, ...range }),
  ]);
  const lines = [];
  fixes.forEach((fix, index) => {
    const before = fixes[index - 1];
    if (!before || before.lost || before.floor !== fix.floor) lines.push({ floor: fix.floor, points: [] });
    lines.at(-1).points.push([fix.x, fix.y]);
  });
  return { lines, stays };
}

async function loadHeat(query) {
  const [x0, y0, x1, y1] = stage.plan?.box ?? [0, 0, 0, 0];
  const wanted = Math.max(Math.round(Math.sqrt(((x1 - x0) * (y1 - y0)) / MOST_CELLS)), 1);
  const { cell, cells } = await get("v1/heat", { ...query, cell: wanted }, { patienceMs: 60000 });
  const most = cells.reduce((seconds, each) => Math.max(seconds, each.seconds), 1);
  // By the logarithm, or one parked device would leave every path blank.
  const tint = (seconds) => {
    const heat = Math.log1p(seconds) / Math.log1p(most);
    return `hsl(${50 - 50 * heat} 90% ${62 - 20 * heat}% / ${0.3 + 0.55 * heat})`;
  };
  return { cell, most, cells: cells.map(({ x, y, seconds }) => [x, y, tint(seconds)]) };
}

const wantsHeat = () => byId("heat").ariaPressed === "true";
const itsDay = forTheDay(() => chosen && { device: chosen.device }, loadDevice, showDay);
const heat = forTheDay(
  () => wantsHeat() && { floor: stage.floor.label, type: scene.type },
  loadHeat,
  showDay,
);
const stayList = new LongList(byId("stays"), showStays);

function stayRow(stay) {
  const { since, until } = stay;
  const range = day();
  const from = since < range.since ? "from before" : timeOfDay(since);
  const to = !until ? "still there" : until > range.until ? "and after" : `to ${timeOfDay(until)}`;
  return {
    key: `${since} ${stay.zone}`,
    title: placeOf(stay),
    value: duration((until ?? range.until) - since),
    detail: `${from}${until > range.until || !until ? "," : ""} ${to}`,
    pressed: since <= scene.at && !(scene.at >= until),
    choose: () => goTo(Math.max(since, range.since)),
  };
}

function showStays() {
  byId("stays-section").hidden = !(isPast() && chosen);
  if (!isPast()) return;
  const { stays = [], error } = itsDay() ?? {};
  const note = error ? excuse(error) : itsDay() ? "None is recorded." : "Loading…";
  stayList.show(stays.length ? stays.map(stayRow) : [{ title: note }]);
}

function showDay() {
  const { most, error } = heat() ?? {};
  byId("trail-key").hidden = !itsDay()?.lines?.length;
  byId("heat-key").hidden = !wantsHeat();
  const scale = most ? `Time spent, up to ${duration(1000 * most)}` : "Adding up the day…";
  setText(byId("heat-scale"), error ? excuse(error) : scale);
  showStays();
  stage.redraw();
}

export function drawDay(pen, { view, floor }) {
  drawCells(pen, view, heat()?.cells ?? [], heat()?.cell);
  const lines = (itsDay()?.lines ?? []).filter((line) => line.floor === floor.label);
  pen.save();
  Object.assign(pen, { strokeStyle: colour("chosen"), lineWidth: 2, lineJoin: "round" });
  trace(
    pen,
    view,
    lines.map(({ points }) => points),
  );
  pen.stroke();
  pen.restore();
}

on("moment", showStays);
byId("heat").onclick = () => {
  byId("heat").ariaPressed = !wantsHeat();
  announce("heat");
};
