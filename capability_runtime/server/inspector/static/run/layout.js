// Lays shapes out from top to bottom.
//
// A drawing is `{width, height, draw(x, y, out)}`. It is entered at the middle of its top and left
// at the middle of its bottom. `out` collects `cards`, `frames`, `labels` and `edges`.

const CARD = { width: 216, height: 48 };
const TOOL = { width: 216, height: 30 };
const [PAD, GAP, DROP, LABEL, LANE] = [12, 20, 28, 22, 8];

export function layOut(shape) {
  const out = { cards: [], frames: [], labels: [], edges: [] };
  const { width, height, draw } = drawingOf(shape, true);
  draw(0, 0, out);
  return { ...out, width, height };
}

const widest = (drawings) => Math.max(0, ...drawings.map((it) => it.width));
const tallest = (drawings) => Math.max(0, ...drawings.map((it) => it.height));
const abreast = (drawings) => drawings.reduce((sum, it) => sum + it.width + GAP, -GAP);

function drawingOf(shape, isRoot = false) {
  const size = shape.isTool ? TOOL : CARD;
  const card = { ...size, draw: (x, y, out) => out.cards.push({ shape, x, y, ...size }) };
  if (!shape.blocks && !shape.tools) return card;
  const body = shape.tools ? stack(shape.tools) : columns(shape);
  const pad = isRoot && shape.blocks ? 0 : shape.tools ? PAD / 2 : PAD;
  const [side, top] = [pad + (shape.kind === "repeat" ? PAD : 0), shape.tools ? pad : 0];
  const width = widest([card, body]) + 2 * side;
  const height = top + card.height + body.height + pad;
  function draw(x, y, out) {
    // A frame around steps begins halfway down its card, which so sits on it like a title.
    const inset = shape.tools ? 0 : card.height / 2;
    if (pad) out.frames.push({ shape, x, y: y + inset, width, height: height - inset });
    card.draw(x + (width - card.width) / 2, y + top, out);
    body.draw(x + (width - body.width) / 2, y + top + card.height, out);
  }
  return { width, height, draw };
}

function stack(tools) {
  const drawings = tools.map((it) => drawingOf(it));
  const width = widest(drawings);
  const height = drawings.reduce((sum, it) => sum + it.height + 4, 0);
  function draw(x, y, out) {
    for (const it of drawings) {
      it.draw(x + (width - it.width) / 2, (y += 4), out);
      y += it.height;
    }
  }
  return { width, height, draw };
}

/** A shape's blocks side by side, each with arrows from the card above. */
function columns(shape) {
  const blocks = shape.blocks.map(({ label, steps }) => {
    const inner = layers(steps);
    const forLabel = label ? Math.min(CARD.width, 60 + label.length * 7) : 0;
    const least = steps.length && label ? CARD.width + PAD : forLabel; // with tools or without
    return { label, steps, inner, width: Math.max(inner.width, least), height: inner.height };
  });
  const head = blocks.some((it) => it.label) ? DROP + LABEL : 0;
  const foot = shape.kind === "repeat" ? PAD : 0;
  const [width, height] = [abreast(blocks), head + tallest(blocks) + foot];
  function draw(x, y, out) {
    let left = x;
    for (const { label, steps, inner, width: own } of blocks) {
      const middle = left + own / 2;
      if (label) {
        const keys = steps.map((it) => it.key);
        out.edges.push({
          points: [
            [x + width / 2, y],
            [middle, y + DROP],
          ],
          keys,
          plain: true,
        });
        out.labels.push({ text: label, x: middle, y: y + DROP, width: own, height: LABEL, keys });
      }
      inner.draw(middle - inner.width / 2, y + head, out);
      left += own + GAP;
    }
    if (foot) out.edges.push(wayBack(shape, x, y, width, height));
  }
  return { width, height, draw };
}

function wayBack(shape, x, y, width, height) {
  const [middle, right, bottom] = [x + width / 2, x + width + PAD, y + height];
  const [top, end] = [y - 10, middle + CARD.width / 2];
  const d = `M${middle} ${bottom - PAD}v6q0 6 6 6H${right - 6}q6 0 6-6V${top + 4}q0-4-4-4H${end + 1}`;
  return { d, keys: [shape.key], back: true };
}

/**
 * A block's steps in rows, each below all that it needs. An arrow that passes a row gets a lane of
 * its own in it.
 */
function layers(steps) {
  const source = { rank: -1, middle: 0, top: 0, height: 0 };
  const [places, rows] = [new Map(), []];
  const put = (place) => ((rows[place.rank] ??= []).push(place), place);
  for (const step of steps) {
    const needs = step.needs.length ? step.needs.map((id) => places.get(id)) : [source];
    const rank = Math.max(...needs.map((it) => it.rank)) + 1;
    const ways = needs.map((need) => {
      const way = [need];
      for (let at = need.rank + 1; at < rank; at++) {
        way.push(put({ rank: at, width: LANE, height: 0, ways: [], from: [way.at(-1)] }));
      }
      return way;
    });
    const from = ways.map((way) => way.at(-1));
    places.set(step.id, put({ ...drawingOf(step), rank, ways, from, key: step.key }));
  }
  const width = Math.max(0, ...rows.map(abreast));
  let height = 0;
  for (const row of rows) {
    spread(row, width);
    const isStraight = row.length === 1 && row[0].from.every((it) => it.middle === 0);
    const top = height + (isStraight ? DROP : DROP + 12);
    height = top + tallest(row);
    for (const place of row) Object.assign(place, { top, bottom: height });
  }
  function draw(x, y, out) {
    const at = (place, down) => [x + width / 2 + place.middle, y + down];
    for (const place of rows.flat()) {
      place.draw?.(x + (width - place.width) / 2 + place.middle, y + place.top, out);
      for (const way of place.ways) {
        const points = way.flatMap((it) => [at(it, it.top + it.height), at(it, it.bottom ?? 0)]);
        out.edges.push({ points: [...points, at(place, place.top - 1)], keys: [place.key] });
      }
    }
  }
  return { width, height, draw };
}

/** Puts each of a row as nearly beneath where its arrows come from as the others leave room for. */
function spread(row, width) {
  const mean = (numbers) => numbers.reduce((sum, n) => sum + n, 0) / numbers.length;
  const pull = (place) => mean(place.from.map((it) => it.middle));
  row.sort((a, b) => pull(a) - pull(b));
  const runs = []; // neighbours that touch, each with the left edge that suits them best
  for (const place of row) {
    let run = { places: [place], left: pull(place) - place.width / 2 };
    while (runs.length && runs.at(-1).left + abreast(runs.at(-1).places) + GAP > run.left) {
      const places = [...runs.pop().places, ...run.places];
      run = { places, left: mean(places.map(pull)) - abreast(places) / 2 };
    }
    runs.push(run);
  }
  let [least, needed] = [-width / 2, abreast(row)];
  for (const { places, left } of runs) {
    least = Math.min(Math.max(left, least), width / 2 - needed);
    for (const place of places) {
      place.middle = least + place.width / 2;
      least += place.width + GAP;
      needed -= place.width + GAP;
    }
  }
}
