// A mark for each type of device: a shape, an initial and a colour, so that none of them is needed alone.

import { colour, inOrder, letters } from "./dom.js";

const INKS = ["#0f766e", "#1e3a8a", "#4d7c0f", "#0369a1", "#881337"];

/** An SVG path round the origin, with corners at these distances in turn. */
function polygon(corners, firstDeg, ...reaches) {
  const points = Array.from({ length: corners }, (_, corner) => {
    const [turn, reach] = [
      (firstDeg / 180 + (2 * corner) / corners) * Math.PI,
      reaches[corner % reaches.length],
    ];
    return `${(reach * Math.sin(turn)).toFixed(3)} ${(-reach * Math.cos(turn)).toFixed(3)}`;
  });
  return `M${points.join("L")}Z`;
}

const SHAPES = [
  polygon(4, 45, 1.25),
  polygon(4, 0, 1.35),
  polygon(3, 180, 1.45),
  polygon(10, 0, 1.45, 0.8),
  "M-.55 -1.2h1.1v.65h.65v1.1h-.65v.65h-1.1v-.65h-.65v-1.1h.65Z",
  polygon(5, 0, 1.2),
];
const PLAIN = { shape: "M-1 0a1 1 0 0 0 2 0a1 1 0 0 0 -2 0Z", ink: colour("fresh"), initial: "" };

let marks = new Map();
const icons = new Map();

/** Types with the same initial are neighbours in this order, and so differ in shape. */
export function setTypes(types) {
  const mark = (type, index) => {
    const [shape, ink] = [SHAPES[index % SHAPES.length], INKS[index % INKS.length]];
    return [type, { shape, ink, initial: letters(type)[0].toUpperCase() }];
  };
  marks = new Map(types.toSorted(inOrder).map(mark));
}

export const markOf = (type) => marks.get(type) ?? PLAIN;

/** The address of a picture of the type's mark. */
export function iconOf(type) {
  const { shape, ink, initial } = markOf(type);
  const key = shape + ink + initial;
  if (!icons.has(key)) {
    const text = Array.from(initial, (letter) => `&#${letter.codePointAt(0)};`).join("");
    const svg = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="-15 -15 30 30">
      <path d="${shape}" fill="${ink}" transform="scale(${initial ? 10 : 7})"/>
      <text y="4.5" fill="#fff" font-family="sans-serif" font-size="13" font-weight="700"
        text-anchor="middle">${text}</text></svg>`;
    icons.set(key, URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" })));
  }
  return icons.get(key);
}
