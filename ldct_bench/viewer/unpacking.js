"use strict";
// Unpacking what stage.py has packed.

async function inflate(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate-raw"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

// The inverse of `deflated` in stage.py.
async function unpackHu(base64, { rows, columns }) {
  const bytes = await inflate(base64), hu = new Int16Array(rows * columns);
  for (let row = 0, n = 0; row < rows; row++) {
    for (let column = 0, along = 0; column < columns; column++, n++) {
      const zigzag = bytes[n] | (bytes[n + hu.length] << 8);
      along += (zigzag >> 1) ^ -(zigzag & 1);
      hu[n] = along + (row ? hu[n - columns] : 0);
    }
  }
  return hu;
}
