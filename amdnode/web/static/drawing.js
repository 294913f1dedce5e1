// What is drawn over an image. Lines keep their width on screen at any zoom.

const GRID = "#cfe3ff";
const ETDRS_RADII_MM = [0.5, 1.5, 3];
const LEAST_LUMA = 165;

/** A dark colour mixed with white, so that it shows on a dark fundus. */
export function legible(colour) {
  const channels = colour.match(/\w\w/g).map((pair) => parseInt(pair, 16));
  const luma = 0.299 * channels[0] + 0.587 * channels[1] + 0.114 * channels[2];
  const white = Math.max((LEAST_LUMA - luma) / (256 - luma), 0);
  return `rgb(${channels.map((value) => Math.round(value + white * (255 - value))).join(" ")})`;
}

/** On a black edge, so that it shows on a bright one too. */
export function stroke(context, matrix, path, colour, width = 1.5, dashes = []) {
  const placed = new Path2D();
  placed.addPath(path, matrix);
  Object.assign(context, { lineCap: "round", lineJoin: "round" });
  context.setLineDash(dashes);
  for (const [strokeStyle, extra] of [["#000a", 1.5], [colour, 0]]) {
    Object.assign(context, { strokeStyle, lineWidth: devicePixelRatio * (width + extra) });
    context.stroke(placed);
  }
}

function circle(path, [x, y], radius) {
  path.moveTo(x + radius, y);
  path.arc(x, y, radius, 0, 2 * Math.PI);
  return path;
}

export function drawOutlines(context, matrix, segments, outlines) {
  for (const { number, colour } of segments) {
    if (outlines[number]) stroke(context, matrix, new Path2D(outlines[number]), legible(colour));
  }
}

export function drawDecisive(context, matrix, lesions) {
  const rings = new Path2D();
  for (const { centre, radius } of lesions) circle(rings, centre, radius + (8 * devicePixelRatio) / matrix.a);
  stroke(context, matrix, rings, "#fff", 1, [3, 4]);
}

/** The ETDRS grid: three rings, the outer two cut at the diagonals. */
export function etdrs([x, y], perMm) {
  const path = new Path2D();
  for (const radius of ETDRS_RADII_MM) circle(path, [x, y], radius * perMm);
  const [inner, outer] = [ETDRS_RADII_MM[0], ETDRS_RADII_MM[2]].map((radius) => radius * perMm * Math.SQRT1_2);
  for (const [right, down] of [[1, 1], [1, -1], [-1, 1], [-1, -1]]) {
    path.moveTo(x + right * inner, y + down * inner);
    path.lineTo(x + right * outer, y + down * outer);
  }
  return path;
}

/** On a photograph: the fovea, the ETDRS grid, and dashed, the circle of one disc diameter that decides M1. */
export function drawGrid(context, matrix, { fovea, grid }) {
  if (!fovea?.centre || !grid) return;
  const [x, y] = fovea.centre;
  const arm = grid.px_per_mm / 8;
  const path = etdrs(fovea.centre, grid.px_per_mm);
  path.addPath(new Path2D(`M${x - arm} ${y}h${2 * arm}M${x} ${y - arm}v${2 * arm}`));
  stroke(context, matrix, path, GRID, 1);
  stroke(context, matrix, circle(new Path2D(), fovea.centre, grid.disc_px), "#ffe08a", 1, [6, 6]);
}

/** On the B-scan that passes through it. */
export function drawFovea(context, matrix, { fovea, rows }, frame) {
  if (fovea?.column === undefined || Math.round(fovea.bscan) !== frame) return;
  stroke(context, matrix, new Path2D(`M${fovea.column} 0v${rows}`), GRID, 1, [6, 6]);
}
