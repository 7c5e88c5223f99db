// Draws what explorer.py worked out. No size or padding is computed here.
const byId = (id) => document.getElementById(id);
const SETTINGS = JSON.parse(byId("settings").textContent);
const SECTIONS = [byId("torch"), byId("keras")];
const step = byId("step");
let player = null;

function chosen(section) {
  const numbers = ["size", "kernel", "stride"].map((id) => byId(id).value);
  return SETTINGS[[section.id, ...numbers, section.querySelector("select").value].join(" ")];
}

function verdict([a, b]) {
  if (a.refusal || b.refusal) return ["plain", "Nothing to compare: this setting is refused."];
  if (a.windows.length !== b.windows.length) return ["wrong", "The outputs have different sizes."];
  if (String(a.windows) === String(b.windows)) return ["right", "Same size, same cells: they agree."];
  return ["wrong", "Same size, other cells: silently wrong."];
}

// A square of cells numbered `first` to `last`, drawn from track `origin + first`.
function square(first, last, origin, decorate) {
  const cells = [];
  for (let row = first; row <= last; row++) {
    for (let column = first; column <= last; column++) {
      const cell = document.createElement("div");
      cell.className = "cell";
      cell.style.gridArea = `${origin + row + 1} / ${origin + column + 1}`;
      decorate(cell, row, column);
      cells.push(cell);
    }
  }
  return cells;
}

function drawSide(section, { refusal, padding, windows }, size, margin) {
  const part = (name) => section.querySelector(`.${name}`);
  for (const old of section.querySelectorAll("p, .grid")) old.replaceChildren();
  if (refusal) return part("summary").append(refusal);

  const [before, after] = padding;
  const count = windows.length;
  const current = Math.min(step.value, count * count) - 1;
  const [rows, columns] = [windows[Math.floor(current / count)], windows[current % count]];
  const read = new Set(windows.flat());
  const span = (cells) => `${cells[0]} to ${cells.at(-1)}`;
  part("summary").append(`Pads ${before} before and ${after} after.`);
  part("count").append(`The output is ${count}×${count}.`);
  part("reads").append(`The window reads rows ${span(rows)} and columns ${span(columns)}.`);
  part("input").append(...square(-before, size + after - 1, margin, (cell, row, column) => {
    cell.classList.toggle("padding", Math.min(row, column) < 0 || Math.max(row, column) >= size);
    cell.classList.toggle("unread", !read.has(row) || !read.has(column));
    cell.classList.toggle("active", rows.includes(row) && columns.includes(column));
  }));
  part("result").append(...square(0, count - 1, 0, (cell, row, column) => {
    cell.classList.toggle("active", row * count + column === current);
    cell.onclick = () => moveTo(row * count + column + 1);
  }));
}

function draw() {
  const sides = SECTIONS.map(chosen);
  const most = (measure) => Math.max(0, ...sides.filter((side) => !side.refusal).map(measure));
  const size = Number(byId("size").value);
  const margin = most((side) => side.padding[0]);
  const frame = margin + size + most((side) => side.padding[1]);
  step.max = most((side) => side.windows.length ** 2) || 1;
  document.body.style.setProperty("--frame", frame);
  SECTIONS.forEach((section, number) => {
    // Empty rows keep their height, so that the two inputs stay level.
    section.querySelector(".input").style.cssText = `grid-template-rows: repeat(${frame}, 1fr)`;
    drawSide(section, sides[number], size, margin);
  });
  for (const { id, value } of document.querySelectorAll("input")) byId(`${id}-shown`).value = value;
  const [tone, text] = verdict(sides);
  byId("verdict").className = `box ${tone}`;
  // A screen reader announces every write, so write only news.
  if (byId("verdict").textContent !== text) byId("verdict").textContent = text;
}

function moveTo(number) {
  step.value = number;
  draw();
}

byId("play").onclick = ({ target }) => {
  clearInterval(player);
  player = player ? null : setInterval(() => moveTo((step.value % step.max) + 1), 600);
  target.textContent = player ? "Pause" : "Play";
};
document.addEventListener("input", draw);
draw();
