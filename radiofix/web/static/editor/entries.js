// The form of an AP, a reference tag or a device. A new one is added by a button; an old one changes at once.

import { draft, fill, page, retry } from "./page.js";

const plain = (id) => id.toLowerCase().replace(/[-:. ]/g, "");

/** The server spells a MAC its own way. */
export const byKey = (entries, id) =>
  entries.find((each) => each.id === id) ?? entries.find((each) => plain(each.id) === plain(id));

export class EntryForm {
  entry = null; // {section, id, …}; no id: a new one
  fields = () => ({}); // what to set, from the form
  idOf = (typed) => typed;
  onAdded = () => {};
  onRemoved = () => {};

  constructor(form) {
    this.form = form;
    form.onchange = async ({ target }) => {
      if (this.entry?.id && form.reportValidity() && !(await this.#commit())) retry(target);
    };
    form.onsubmit = (event) => {
      event.preventDefault();
      if (this.entry?.id) document.activeElement.blur();
      else this.#commit();
    };
    form.elements.discard.onclick = () => this.remove();
  }

  /** Shows what the draft has, which for a new entry is nothing. */
  show(values) {
    const { elements } = this.form;
    const of = `${this.entry?.section} ${this.entry?.id}`;
    for (const input of this.form.querySelectorAll("input")) {
      fill(input, values?.[input.name === "key" ? "id" : input.name], of);
    }
    elements.add.hidden = Boolean(this.entry?.id);
    elements.discard.hidden = !this.entry?.id;
  }

  /** Adds what was typed and not yet added. */
  flush() {
    if (this.entry && !this.entry.id && this.form.elements.key.value.trim()) this.form.requestSubmit();
  }

  remove() {
    const { entry } = this;
    if (entry?.id) draft.apply(() => ({ edit: "RemoveEntry", section: entry.section, id: entry.id }));
    this.onRemoved();
    page.show();
  }

  async #commit() {
    const { entry } = this;
    if (entry.adding) return;
    const [id, fields, isNew] = [this.idOf(this.form.elements.key.value.trim()), this.fields(), !entry.id];
    Object.assign(entry, { adding: isNew, changing: true });
    const held = await draft.apply(() => ({
      edit: "SetEntry",
      section: entry.section,
      id,
      fields,
      was: entry.id,
    }));
    Object.assign(entry, { adding: false, changing: false });
    if (held && !isNew) entry.id = id;
    if (held && isNew && this.entry === entry) {
      this.form.reset();
      this.onAdded(id);
    }
    page.show();
    return held;
  }
}
