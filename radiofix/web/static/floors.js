// The floor switch: buttons for one building's floors after a menu of buildings, or on a phone one menu.

import { count, element, setText } from "./dom.js";

export class FloorSwitch {
  root = element("nav", { className: "floors panel", ariaLabel: "Floors", hidden: true });

  #choose;
  #layout = "";
  #buildings = element("select", { className: "buildings", ariaLabel: "Building" });
  #buttons = element("div");
  #menu = element("select", { className: "every", ariaLabel: "Floor" });

  constructor(choose) {
    this.#choose = choose;
    this.#buildings.onchange = this.#menu.onchange = ({ target }) => choose(target.value);
    this.root.append(this.#buildings, this.#buttons, this.#menu);
  }

  /** `counts` maps a floor's label to the number beside it. */
  show(floors, shown, counts) {
    const buildings = Map.groupBy(floors, (floor) => floor.building);
    const near = buildings.get(shown?.building) ?? [];
    const layout = JSON.stringify([shown?.building, floors.map((floor) => [floor.label, floorTitle(floor)])]);
    if (this.#layout !== layout) {
      this.#layout = layout;
      this.#build(floors, buildings, near);
    }
    this.root.hidden = !near.length;
    if (!near.length) return;
    if (this.#menu.value !== shown.label) this.#menu.value = shown.label;
    if (this.#buildings.value !== near[0].label) this.#buildings.value = near[0].label;
    for (const button of this.#buttons.children) {
      const pressed = String(button.value === shown.label);
      if (pressed === "true" && button.ariaPressed !== pressed) button.scrollIntoView({ block: "nearest" });
      button.ariaPressed = pressed;
      setText(button.lastChild, counts?.has(button.value) ? count(counts.get(button.value)) : "");
    }
  }

  #build(floors, buildings, near) {
    const hadFocus = this.#buttons.contains(document.activeElement);
    const options = [...buildings].map(([name, [first]]) => new Option(name || "Other floors", first.label));
    this.#buildings.replaceChildren(...options);
    this.#buildings.hidden = buildings.size === 1 && buildings.has("");
    this.#menu.replaceChildren(...floors.map((floor) => new Option(floorTitle(floor, true), floor.label)));
    this.#buttons.replaceChildren(
      ...near.map(({ label, name }) => {
        const title = near.length < 7 ? floorTitle({ name }) : name;
        const onclick = () => this.#choose(label);
        return element("button", { value: label, onclick }, title, element("small"));
      }),
    );
    if (hadFocus) this.#buttons.firstChild?.focus();
  }
}

/** With `floorFirst`, a narrow place that cuts the text short still shows which floor it is. */
export function floorTitle({ building, name }, floorFirst = false) {
  const parts = [building, /^-?\d+$/.test(name) ? `Floor ${name}` : name].filter(Boolean);
  return (floorFirst ? parts.reverse() : parts).join(" · ");
}
