// Naming and typing devices, and choosing the spreadsheet that lists the rest.

import { byId, count, counted, setText, showRows } from "../dom.js";
import { byKey, EntryForm } from "./entries.js";
import { draft, page, pointer, say } from "./page.js";

const editor = new EntryForm(byId("device-form"));
const { key, name, type } = editor.form.elements;
const search = byId("device-search");
const file = byId("devices-file");

function startAnother() {
  editor.entry = { section: "devices" };
}

editor.fields = () => ({ name: name.value, type: type.value });
editor.onRemoved = startAnother;
editor.onAdded = () => pointer.touch || key.focus();
search.oninput = () => draft.find(search.value);
file.onchange = () => {
  const text = file.value;
  draft.apply(() => ({ edit: "SetText", key: "devices_file", text }));
};
byId("device-done").onclick = () => {
  startAnother();
  page.show();
};

function hint({ total, found, devices }) {
  if (!total) return "Add devices here, or put a spreadsheet of id, name and type beside the site file.";
  const all = found < total ? `${count(found)} of ${counted(total, "device")}` : counted(total, "device");
  return devices.length < found ? `${all}; the first ${devices.length} are listed.` : all;
}

function choose(device) {
  if (!device.typed)
    return say("Only devices that were added here can be changed here. Edit the spreadsheet.");
  say("");
  editor.entry = { section: "devices", id: device.id };
  page.show();
  editor.form.scrollIntoView({ block: "nearest" });
}

export const devices = {
  section: byId("devices"),
  search: () => search.value,
  reset: startAnother,
  flush: () => editor.flush(),

  show() {
    const { register, devices_file } = draft.described;
    const listed = register?.devices ?? [];
    const chosen = editor.entry.id && byKey(listed, editor.entry.id);
    if (editor.entry.id && !editor.entry.changing && !chosen) startAnother();
    if (!editor.entry.changing)
      editor.show(chosen && { ...chosen, name: chosen.name === chosen.id ? "" : chosen.name });
    byId("device-done").hidden = !editor.entry.id;
    const tables = [...new Set(["", devices_file, ...(register?.tables ?? [])])];
    if (JSON.stringify(tables) !== JSON.stringify([...file.options].map(({ value }) => value))) {
      file.replaceChildren(...tables.map((table) => new Option(table || "None", table)));
    }
    if (!draft.pending) file.value = devices_file;
    if (!register) return;
    byId("known-types").replaceChildren(...register.types.map((each) => new Option(each)));
    setText(byId("device-hint"), hint(register));
    const rows = listed.map((device) => ({
      key: device.id,
      title: device.name,
      value: device.type,
      detail: device.id,
      pressed: device === chosen,
      choose: () => choose(device),
    }));
    showRows(byId("device-list"), rows);
  },
};
