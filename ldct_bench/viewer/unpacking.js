"use strict";
// Unpacking what stage.py has packed.

async function inflate(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate-raw"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The inverse of `deflated` in stage.py. prediction.py explains it, and has the same values.
const unpackHu = (() => {
  const MARGIN = 3, AIR_HU = -1000, UNIT_WEIGHT = 2048, LEAST_CLASSIFIED_PX = 20000, CONTEXTS = 18, MOST_ACTIVITY = 4000;

  function stepsOf(squaredReach, stride) {
    const span = Array.from({ length: 2 * MARGIN + 1 }, (_, n) => n - MARGIN);
    return span.flatMap((down) => span.filter((across) => down ** 2 + across ** 2 <= squaredReach).map((across) => down * stride + across));
  }

  // Returns the image's frame and then its bases, in one line. The margins repeat the bases' edges.
  function framed(bases, rows, columns) {
    const line = new Int16Array((1 + bases.length) * (rows + 2 * MARGIN) * (columns + 2 * MARGIN)).fill(AIR_HU);
    let place = 0;
    for (const base of [...bases.slice(0, 1), ...bases]) {
      for (let row = -MARGIN; row < rows + MARGIN; row++) {
        const start = Math.min(rows - 1, Math.max(0, row)) * columns;
        line.fill(base[start], place, (place += MARGIN)).set(base.subarray(start, start + columns), place);
        line.fill(base[start + columns - 1], (place += columns), (place += MARGIN));
      }
    }
    return line;
  }

  function classAt(line, place, stride) {
    const edge = Math.abs(line[place - 1] - line[place + 1]) + Math.abs(line[place - stride] - line[place + stride]);
    return (edge >= 60) + (edge >= 200) + 3 * ((line[place] >= -500) + (line[place] >= 200));
  }

  function contextAt(codes, place, stride) {
    const above = place - stride, twoAbove = above - stride;
    const activity = 3 * (codes[place - 1] + codes[above]) + 2 * (codes[above - 1] + codes[above + 1]) + codes[place - 2]
      + codes[twoAbove] + codes[above - 2] + codes[above + 2] + codes[twoAbove - 1] + codes[twoAbove + 1];
    const level = 8 + Math.min(activity, MOST_ACTIVITY);
    return 25 - Math.clz32(level * level);
  }

  function restored(bytes, rows, columns, bases) {
    const stride = columns + 2 * MARGIN, size = (rows + 2 * MARGIN) * stride, line = framed(bases, rows, columns);
    const aroundInBases = bases.flatMap((_, n) => stepsOf(n ? 2 : 10, stride).map((step) => (n + 1) * size + step));
    const steps = Int32Array.from([...stepsOf(10, stride).filter((step) => step < 0), ...aroundInBases]), taps = steps.length;
    const hu = new Int16Array(rows * columns), codes = new Uint16Array(size), isClassified = bases.length > 0 && hu.length >= LEAST_CLASSIFIED_PX;
    const weights = new Int16Array((isClassified ? 9 : 1) * taps).map((_, n, { length }) => bytes[4 * CONTEXTS + n] | (bytes[4 * CONTEXTS + length + n] << 8));
    const header = new DataView(bytes.buffer), cursors = new Int32Array(CONTEXTS).fill(4 * CONTEXTS + 2 * weights.length);
    for (let context = 1; context < CONTEXTS; context++) cursors[context] = cursors[context - 1] + header.getUint32(4 * (context - 1), true);
    for (let row = 0, n = 0; row < rows; row++) {
      for (let place = (row + MARGIN) * stride + MARGIN, end = place + columns; place < end; place++) {
        const first = isClassified ? taps * classAt(line, size + place, stride) : 0, cursor = cursors[contextAt(codes, place, stride)]++;
        const code = (codes[place] = bytes[cursor] | (bytes[cursor + hu.length] << 8));
        let sum = UNIT_WEIGHT / 2;
        for (let tap = 0; tap < taps; tap++) sum += weights[first + tap] * line[place + steps[tap]];
        hu[n++] = line[place] = Math.floor(sum / UNIT_WEIGHT) + ((code >> 1) ^ -(code & 1));
      }
    }
    return hu;
  }

  return async (base64, { rows, columns }, bases = []) => restored(await inflate(base64), rows, columns, bases);
})();

// The inverse of `packed_mask` in stage.py.
async function unpackMask(base64, { rows, columns }) {
  const changes = await inflate(base64), pixels = new Uint8Array(rows * columns);
  for (let n = 0; n < pixels.length; n++) pixels[n] = ((changes[n >> 3] >> (7 - (n & 7))) & 1) ^ (n < columns ? 0 : pixels[n - columns]);
  return pixels;
}
