// Figures: unpacking, enlarging and saving them. Each is SVG, whose style `dark` recolours all but its scans.
const svgUrl = (svg) => URL.createObjectURL(new Blob([svg], { type: "image/svg+xml" }));
const unpackFigure = async (image) => new TextDecoder().decode(await inflate(image.dataset.svg));
all("img[data-svg]").forEach(async (image) => { image.src = svgUrl(await unpackFigure(image)); });

// A saved figure is always on white.
async function saveFigure(figure, format) {
  const image = figure.querySelector("img"), svg = (await unpackFigure(image)).replace(/<style id="dark">.*?<\/style>/, "");
  if (format === "svg") return saveFile(`${figure.dataset.name}.svg`, svg);
  const picture = newElement("img", { src: svgUrl(svg) }), [width, height] = ["width", "height"].map((side) => Number(image.getAttribute(side)));
  await picture.decode();
  const scale = Math.max(1, 2160 / width), canvas = newElement("canvas", { width: scale * width, height: scale * height });
  canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  URL.revokeObjectURL(picture.src);
  savePicture(canvas, figure.dataset.name);
}

document.addEventListener("click", ({ target }) => {
  const figure = target.closest("figure");
  if ("enlarge" in target.dataset) target.setAttribute("aria-pressed", figure.classList.toggle("enlarged"));
  if (target.dataset.picture) saveFigure(figure, target.dataset.picture);
});
