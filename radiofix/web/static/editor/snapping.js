// Drawing a corner onto what is there already, so that neighbouring rooms share their walls.

import { distance, nearest } from "./page.js";

export const edgesOf = (ring) => ring.map((corner, index) => [corner, ring[(index + 1) % ring.length]]);

function nearestOnEdge([[x0, y0], [x1, y1]], [x, y]) {
  const [run, rise] = [x1 - x0, y1 - y0];
  const along = Math.min(Math.max(((x - x0) * run + (y - y0) * rise) / (run ** 2 + rise ** 2 || 1), 0), 1);
  return [x0 + along * run, y0 + along * rise];
}

/**
 * A place moved to a corner of `rings` within `reach`; or else in line with its `neighbours`, which makes
 * right angles, and onto an edge. `held` says whether it lies on a corner or an edge.
 */
export function snap(place, rings, neighbours, reach) {
  const same = (each) => each;
  const corner = nearest(rings.flat(), same, place, reach);
  if (corner) return { place: corner, held: true };
  const inLine = place.map((metres, axis) => {
    const lines = neighbours.map((each) => each[axis]).filter((line) => Math.abs(line - metres) < reach);
    return lines[0] ?? Math.round(metres * 100) / 100;
  });
  const onEdges = rings.flatMap(edgesOf).map((edge) => nearestOnEdge(edge, inLine));
  const onEdge = nearest(onEdges, same, inLine, reach);
  return { place: onEdge ?? inLine, held: Boolean(onEdge) };
}

export const rectangle = ([x0, y0], [x1, y1]) => [
  [x0, y0],
  [x1, y0],
  [x1, y1],
  [x0, y1],
];

export const isRectangle = (ring) =>
  ring.length === 4 && edgesOf(ring).every(([from, to]) => from[0] === to[0] || from[1] === to[1]);

/** The middle of each edge that is long enough to be told from its ends, and the corner that it would be. */
export const middles = (ring, shortest) =>
  edgesOf(ring).flatMap(([from, to], index) =>
    distance(from, to) < shortest
      ? []
      : [{ index: index + 1, place: [(from[0] + to[0]) / 2, (from[1] + to[1]) / 2] }],
  );

export const area = (ring) =>
  Math.abs(edgesOf(ring).reduce((sum, [[x0, y0], [x1, y1]]) => sum + x0 * y1 - x1 * y0, 0)) / 2;
