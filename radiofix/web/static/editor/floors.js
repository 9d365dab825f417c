// Adding, naming and removing floors.

import { byId } from "../dom.js";
import { commitOnChange, draft, fill, page, stage } from "./page.js";

const form = byId("floor-form");
const { label, name } = form.elements;

/** The label after that of the floor on show: east/4 after east/3. */
export function nextLabel() {
  const [, stem, digits] = (stage.floor?.label ?? "").match(/^(.*?)(\d+)$/) ?? ["", "", "0"];
  let number = Number(digits) + 1;
  while (stage.floors.has(`${stem}${number}`)) number += 1;
  return `${stem}${number}`;
}

commitOnChange(form, async () => {
  const [floor, to] = [stage.floor.label, label.value.trim()];
  const edit = { edit: "NameFloor", floor, label: to, name: name.value };
  const held = await draft.apply(() => edit);
  if (held && to !== floor) stage.showFloor(to);
  return held;
});

byId("site-name").onchange = ({ target }) =>
  draft.apply(() => ({ edit: "SetText", key: "name", text: target.value }));

byId("add-floor").onclick = async () => {
  let floor;
  const added = await draft.apply(() => {
    floor = nextLabel();
    return { edit: "AddFloor", floor };
  });
  if (!added) return;
  await stage.showFloor(floor);
  page.show();
};

byId("remove-floor").onclick = () => {
  const floor = stage.floor.label;
  draft.apply(() => ({ edit: "RemoveFloor", floor }));
};

export const floors = {
  section: byId("floors"),
  show() {
    form.hidden = byId("remove-floor").hidden = !stage.floor;
    fill(label, stage.floor?.label);
    fill(name, stage.floor?.typed_name, stage.floor?.label);
    fill(byId("site-name"), draft.described.name);
  },
};
