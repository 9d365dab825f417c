// The site editor. One tool is open at a time: it has a section of the side bar, and the pointer on the map.

import { byId, setText } from "../dom.js";
import { drawWalkable, drawZoneLabels, trace } from "../plan.js";
import { repeat } from "../server.js";
import { devices } from "./devices.js";
import { floors } from "./floors.js";
import { drawMarkers, markers } from "./markers.js";
import { ground, zones } from "./outlines.js";
import { draft, modes, page, placeAt, pointer, say, stage, view } from "./page.js";
import { plan } from "./plan.js";

const TOOLS = { floors, plan, zones, ground, markers, devices };
const conflict = byId("conflict");

let tool = null;
let saved = false;
let planIsStale = false; // the image on show is not yet at the scale and turn that the draft has

const showTab = modes(byId("tabs"), (name) => page.open(name));

page.open = (name) => {
  if (!draft.described) return;
  tool?.flush?.();
  tool = TOOLS[name];
  for (const { section } of Object.values(TOOLS)) section.hidden = section !== tool.section;
  showTab(name);
  tool.section.parentNode.scrollTop = 0;
  say("");
  tool.reset?.();
  tool.enter?.();
  draft.find(tool.search?.() ?? null);
  page.show();
};

page.show = () => {
  for (const tab of byId("tabs").children)
    tab.disabled = Boolean(TOOLS[tab.value].needsFloor) && !stage.floor;
  if (tool?.needsFloor && !stage.floor) return page.open("plan");
  saved &&= !draft.steps.length;
  byId("redo").disabled = !draft.undone.length;
  byId("save").classList.toggle("due", draft.steps.length > 0);
  setText(byId("save"), saved ? "Saved" : "Save");
  document.body.dataset.busy = draft.pending > 0;
  tool?.show();
  stage.redraw();
};

draft.onMessage = say;
draft.onSettled = page.show;

draft.onDescribed = async (described) => {
  setText(byId("file"), described.file);
  const before = JSON.stringify(stage.floor?.plan);
  const showing = stage.setSite(described);
  planIsStale = before !== JSON.stringify(stage.floor?.plan);
  if (planIsStale) await showing.then(() => stage.fit());
  planIsStale = false;
  if (stage.floor || !described.floors.length) return;
  const asked = new URLSearchParams(location.search).get("floor");
  stage.showFloor(stage.floors.has(asked) ? asked : described.floors[0].label);
};

draft.onConflict = () => {
  setText(byId("conflict-text"), `${draft.described.file} was saved by someone else, or in another program.`);
  conflict.returnValue = "";
  if (!conflict.open) conflict.showModal();
};
conflict.onclose = () => conflict.returnValue && draft.resolve(conflict.returnValue === "merge");

/** A step that is taken back, or again, must be seen to be. */
function showFloorOf(step) {
  const floor = step?.[0].floor ?? step?.[0].fields?.floor;
  if (stage.floors.has(floor)) stage.showFloor(floor);
}

async function undo() {
  if (tool?.undo?.()) page.show();
  else if (draft.steps.length + draft.pending && (await draft.undo())) showFloorOf(draft.undone.at(-1));
}

async function redo() {
  if (draft.undone.length && (await draft.redo())) showFloorOf(draft.steps.at(-1));
}

function commitField() {
  if (document.activeElement.matches("input")) document.activeElement.blur();
}

async function save() {
  commitField();
  tool?.flush?.();
  saved = await draft.save();
  page.show();
}

byId("undo").onclick = undo;
byId("redo").onclick = redo;
byId("save").onclick = save;
addEventListener("input", () => {
  saved = false;
  setText(byId("save"), "Save");
});

addEventListener("keydown", (event) => {
  const key = `${event.ctrlKey || event.metaKey ? "Ctrl+" : ""}${event.shiftKey ? "Shift+" : ""}${event.key?.toLowerCase()}`;
  const outsideFields = {
    "Ctrl+z": undo,
    "Ctrl+y": redo,
    "Ctrl+Shift+z": redo,
    delete: () => tool?.remove?.(),
    backspace: () => tool?.remove?.(),
  };
  const anywhere = { "Ctrl+s": save, escape: () => tool?.reset?.() };
  const typing = event.target.matches?.("input:not([type=checkbox]), select");
  const action = anywhere[key] ?? (typing ? null : outsideFields[key]);
  if (!action || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  if (key === "escape") event.target.blur?.();
  action();
  page.show();
});

addEventListener("beforeunload", (event) => draft.steps.length && event.preventDefault());

// On an iPhone a button takes no focus, so pressing one would leave a field uncommitted.
addEventListener("click", ({ target, detail }) => detail && target.closest("button") && commitField(), true);

stage.useKeys("clicks in the middle");
stage.surface.addEventListener(
  "pointerdown",
  ({ pointerType }) => {
    pointer.touch = pointerType !== "mouse";
    commitField();
  },
  { capture: true },
);
stage.surface.addEventListener("mousedown", (event) => pointer.touch && event.preventDefault());

view.onClick = (px, py) => stage.floor && !planIsStale && tool?.click?.(placeAt(px, py));
view.onGrab = (px, py) => (stage.floor && !planIsStale && tool?.grab?.(placeAt(px, py))) || null;
view.onHover = (px, py) => {
  pointer.at = Number.isNaN(px) ? null : placeAt(px, py);
  stage.root.style.setProperty("--cursor", (stage.floor && tool?.cursor?.()) || "grab");
  stage.animate();
};

stage.onFloor = () => {
  tool?.reset?.();
  tool?.enter?.();
  page.show();
};

stage.draw.under = (pen) => {
  const { floor } = stage;
  drawWalkable(pen, view, floor.walkable);
  const outline = (rings, ink, strong) => {
    trace(pen, view, rings);
    Object.assign(pen, {
      strokeStyle: `${ink}${strong ? "" : "55"}`,
      fillStyle: `${ink}${strong ? "22" : "08"}`,
    });
    pen.fill("evenodd");
    pen.stroke();
  };
  outline(floor.walkable, "#059669", tool === ground);
  for (const { rings } of floor.zones) outline(rings, "#2563eb", tool === zones);
  drawZoneLabels(pen, view, floor.zones);
  drawMarkers(pen, tool === markers);
  if (tool === plan) plan.show(); // its hint gives the size of a plan that has just come
};
stage.draw.moving = (pen) => void tool?.draw?.(pen);

repeat(
  1500,
  async () => {
    await draft.poll();
    stage.linked();
    if (!tool) page.open(stage.floor?.plan && !stage.floor.unscaled ? "zones" : "plan");
  },
  (error) =>
    error.status
      ? stage.status("down", "", "The site file has a mistake", error.message)
      : stage.linked(error),
);
