"use strict";
// Plays the game that the page holds as JSON: a flight in 3D, or any other game's board, cards, pictures or text.
const game = JSON.parse(document.getElementById("game").textContent);
const [viewport, playButton, slider, speedSelect, clockLabel, eventMarkers, eventLabel, roleStatus, panelValues, moveList] =
  ["space", "play", "time", "speed", "clock", "marks", "event", "gauges", "readings", "moves"].map(id => document.getElementById(id));
const lastFrame = slider.max = (game.clocks ?? game.statuses).length - 1;
const framesPerSecond = game.bodies ? 6 : Math.max(1.5, lastFrame / 60);
const MARKER_PIXELS = 20;
const getClock = frame => game.clocks?.[frame] ?? `${frame}/${lastFrame}`;
let currentTime = 0;  // In frames; fractional during playback.
let shownFrame = -1;
let animationId = null;

function appendElement(tag, parent, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), {textContent: text, className}));
}

const add = (a, b, k = 1) => a.map((x, i) => x + k * b[i]);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const cross = (a, b) => [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]];
const normalize = a => a.map(x => x / (Math.hypot(...a) || 1));
const getColour = name => getComputedStyle(viewport).getPropertyValue(name);

function interpolate(rows, time) {
  const frame = Math.floor(time);
  return add(rows[frame], add(rows[Math.min(frame + 1, lastFrame)], rows[frame], -1), time - frame);
}

// Returns the function that draws the scene at `currentTime`. Only a drag or the wheel moves the camera.
function makeScene() {
  const canvas = appendElement("canvas", viewport), context = canvas.getContext("2d");
  const [low, high] = game.box, size = add(high, low, -1), centre = add(low, size, 0.5), radius = Math.hypot(...size) / 2;
  const camera = {turn: size[1] > size[0] ? 1.15 : 0.4, tilt: 0.45, zoom: 1};
  let project;

  function updateProjection(width, height) {
    const right = [Math.cos(camera.turn), Math.sin(camera.turn), 0];
    const ahead = [-right[1] * Math.cos(camera.tilt), right[0] * Math.cos(camera.tilt), -Math.sin(camera.tilt)];
    const up = cross(right, ahead), groundRadius = Math.hypot(size[0], size[1]) / 2;
    const verticalExtent = groundRadius * Math.abs(Math.sin(camera.tilt)) + size[2] / 2 * Math.cos(camera.tilt);
    const scale = camera.zoom * 0.45 * Math.min(width / groundRadius, height / verticalExtent);
    project = point => {
      const from = add(point, centre, -1), perspectiveScale = scale / (1 + dot(from, ahead) / (6 * radius));
      return [width / 2 + perspectiveScale * dot(from, right), height / 2 - perspectiveScale * dot(from, up)];
    };
    return scale;
  }

  function drawPath(points, style, width, alpha, isFilled = false) {
    Object.assign(context, {strokeStyle: style, fillStyle: style, lineWidth: width, globalAlpha: alpha, lineJoin: "round"});
    context.beginPath();
    points.forEach(point => context.lineTo(...project(point)));
    if (isFilled) { context.closePath(); context.fill(); }
    context.stroke();
    context.globalAlpha = 1;
  }

  function drawGround() {
    const step = [500, 1000, 2000, 5000, 10000, 20000].find(s => s > Math.max(size[0], size[1]) / 10) || 1e5;
    for (const [axis, other] of [[0, 1], [1, 0]]) {
      for (let offset = Math.ceil(low[axis] / step) * step; offset <= high[axis]; offset += step) {
        drawPath([low, high].map(end => Object.assign([...low], {[axis]: offset, [other]: end[other]})), getColour("--muted"), 1, 0.25);
      }
    }
    drawPath([low, [high[0], low[1], low[2]], [high[0], high[1], low[2]], [low[0], high[1], low[2]]], getColour("--muted"), 1, 0.08, true);
    context.fillText("N", ...project([centre[0], high[1], low[2]]));
    context.fillText(`Drag to turn. A square is ${step / 1000} km.`, 10, canvas.clientHeight - 10);
  }

  function drawBody(body, style, metresPerPixel) {
    const isSpent = body.spentAt !== null && currentTime >= body.spentAt;
    const position = interpolate(body.position, currentTime), trail = [...body.position.slice(0, Math.floor(currentTime) + 1), position];
    const onGround = point => [point[0], point[1], low[2]];
    drawPath(body.position, style, 1, 0.25);
    drawPath(trail.map(onGround), style, 1.5, 0.2);
    drawPath([position, onGround(position)], style, 1, 0.35);
    drawPath(trail, style, 2.5, isSpent ? 0.35 : 0.9);
    if (isSpent) {
      const [x, y] = project(position);
      context.fillStyle = getColour("--muted");
      return context.fillText("\u2715 spent", x - 5, y + 4);
    }
    const nose = normalize(interpolate(body.forward, currentTime)), level = normalize(add(cross(nose, [0, 0, 1]), [1e-6, 0, 0]));
    const [from, to] = [Math.floor(currentTime), Math.ceil(currentTime)].map(frame => body.bank[frame]);
    const bank = (from + (currentTime % 1) * ((to - from + 540) % 360 - 180)) * Math.PI / 180;
    const wing = add(level.map(x => x * Math.cos(bank)), cross(level, nose), -Math.sin(bank)), fin = cross(wing, nose);
    const span = body.hasWings ? 11 : 4;
    const toWorld = ([a, b, c]) => add(add(add(position, nose, a * metresPerPixel), wing, b * metresPerPixel), fin, c * metresPerPixel);
    drawPath([[20, 0, 0], [-10, span, 0], [-5, 0, 0], [-10, -span, 0]].map(toWorld), style, 1, 1, true);
    drawPath([[6, 0, 0], [-10, 0, 0.7 * span], [-6, 0, 0]].map(toWorld), getColour("--text"), 1, 0.8, true);
  }

  function draw() {
    const {clientWidth: width, clientHeight: height} = canvas;
    Object.assign(canvas, {width: width * devicePixelRatio, height: height * devicePixelRatio});
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "13px system-ui, sans-serif";
    const scale = updateProjection(width, height);
    drawGround();
    game.bodies.forEach((body, roleIndex) => drawBody(body, getColour(`--role${roleIndex}`), 1 / scale));
    canvas.dataset.camera = JSON.stringify(camera);
  }

  const pointers = new Map();
  const getPinchDistance = () => { const [a, b] = [...pointers.values()]; return Math.hypot(a[0] - b[0], a[1] - b[1]) || 1; };
  const zoom = factor => camera.zoom = Math.min(8, Math.max(0.5, camera.zoom * factor));
  canvas.onpointerdown = e => { canvas.setPointerCapture(e.pointerId); pointers.set(e.pointerId, [e.clientX, e.clientY]); };
  canvas.onpointerup = canvas.onpointercancel = e => pointers.delete(e.pointerId);
  canvas.onpointermove = e => {
    if (!pointers.has(e.pointerId)) return;
    const [x, y] = pointers.get(e.pointerId), before = pointers.size > 1 && getPinchDistance();
    pointers.set(e.pointerId, [e.clientX, e.clientY]);
    if (before) zoom(getPinchDistance() / before);
    else {
      camera.turn -= (e.clientX - x) / 150;
      camera.tilt = Math.min(Math.PI / 2, Math.max(0, camera.tilt + (e.clientY - y) / 150));
    }
    draw();
  };
  canvas.addEventListener("wheel", e => { e.preventDefault(); zoom(Math.exp(-e.deltaY / 600)); draw(); }, {passive: false});
  new ResizeObserver(draw).observe(viewport);
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  return draw;
}

function showRoleStatus(frame) {
  roleStatus.replaceChildren();
  panelValues.replaceChildren();
  game.bodies.forEach((body, roleIndex) => {
    const card = appendElement("div", roleStatus, "", "card");
    appendElement("b", card, body.label).style.color = `var(--role${roleIndex})`;
    const list = appendElement("dl", card);
    game.gauges[frame][roleIndex].forEach((text, index) => {
      const item = appendElement("div", list);
      appendElement("dt", item, game.headings[index]);
      appendElement("dd", item, text);
    });
  });
  for (const [title, lines] of game.panels) {
    const card = appendElement("div", panelValues, "", "card");
    appendElement("small", card, title);
    Object.entries(lines).forEach(([label, values]) => appendElement("div", card, `${label} ${values[frame]}`.trim()));
  }
}

// Returns the function that shows a frame's board or cards. Each frame lists the placements that it toggles.
function makeVectorView() {
  const {size, sprites, placements, toggles} = game.scenes;
  const appendSvg = (tag, parent) => parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  const svg = appendSvg("svg", viewport);
  svg.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
  Object.assign(svg, {role: "img", ariaLabel: "the position"});
  viewport.style.aspectRatio = size.join("/");
  const layers = Array.from({length: placements.reduce((count, [layer]) => Math.max(count, layer + 1), 0)}, () => appendSvg("g", svg));
  const elements = new Map();
  let drawnFrame = -1;
  return frame => {
    const changed = new Set();
    for (const index of toggles.slice(Math.min(frame, drawnFrame) + 1, Math.max(frame, drawnFrame) + 1).flat()) {
      if (!changed.delete(index)) changed.add(index);
    }
    drawnFrame = frame;
    for (const index of changed) {
      elements.get(index)?.remove();
      if (elements.delete(index)) continue;
      const [layer, sprite, x, y] = placements[index], group = appendSvg("g", layers[layer]);
      group.setAttribute("transform", `translate(${x} ${y})`);
      group.innerHTML = sprites[sprite];
      elements.set(index, group);
    }
    svg.style.display = game.texts?.[frame] ? "none" : "";
  };
}

// Returns the function that shows a frame's picture: a keyframe, and a patch over it.
function makePictureView() {
  const canvas = Object.assign(appendElement("canvas", viewport, "", "picture"), {role: "img", ariaLabel: "the position"});
  const loadImage = async frame => {
    const image = Object.assign(new Image(), {src: `data:image/webp;base64,${game.pictures[frame][3]}`});
    await image.decode();
    return image;
  };
  let keyframe = {index: null};
  return async frame => {
    const source = typeof game.pictures[frame] === "number" ? game.pictures[frame] : frame;
    canvas.hidden = !game.pictures[source];
    if (canvas.hidden) return;
    const [keyframeIndex, left, top] = game.pictures[source];
    if (keyframe.index !== keyframeIndex) keyframe = {index: keyframeIndex, image: loadImage(keyframeIndex)};
    const [background, patch] = await Promise.all([keyframe.image, source !== keyframeIndex && loadImage(source)]);
    if (frame !== shownFrame && !animationId) return;
    Object.assign(canvas, {width: background.width, height: background.height});
    viewport.style.aspectRatio = `${background.width}/${background.height}`;
    canvas.getContext("2d").drawImage(background, 0, 0);
    if (patch) canvas.getContext("2d").drawImage(patch, left, top);
    canvas.dataset.frame = frame;
  };
}

function makeTextView() {
  const element = appendElement("pre", viewport);
  return frame => {
    const lines = game.texts[frame].split("\n");
    Object.assign(element, {textContent: game.texts[frame], hidden: !game.texts[frame]});
    element.style.setProperty("--rows", lines.length);
    element.style.setProperty("--columns", lines.reduce((width, line) => Math.max(width, line.length), 1));
  };
}

function appendLogEntry(frame, label) {
  const button = appendElement("button", appendElement("li", moveList));
  appendElement("small", button, label);
  button.onclick = () => stepTo(frame);
  logEntries.set(frame, button);
  return button;
}

// A move is a list of [side, role, name, the player's state if any], and the opening's moves come first.
function listMoves() {
  const swatches = document.querySelectorAll("#key .swatch"), previousStates = [];
  moveList.classList.toggle("paired", game.moves.every(move => move.length === 1 && move[0].slice(2).join("").length < 12));
  game.moves.forEach((actions, index) => {
    if (game.openingLength && [0, game.openingLength].includes(index)) {
      appendElement("li", moveList, index ? "The players' moves" : "Opening: no player chose these", "heading");
    }
    const button = appendLogEntry(index + 1, index + 1);
    button.classList.toggle("opening", index < game.openingLength);
    const parts = appendElement("span", button, "", "actions");
    for (const [side, role, name, state] of actions) {
      const part = appendElement("span", parts);
      part.append(swatches[side].cloneNode(true), name);
      if (state && state !== previousStates[role]) appendElement("small", part, state, "state");
      previousStates[role] = state;
    }
  });
}

function listEvents() {
  for (const [frame, description] of [[0, "the start"], ...game.events]) {
    const button = logEntries.get(frame) ?? appendLogEntry(frame, getClock(frame));
    appendElement("span", button.querySelector(".events") ?? appendElement("span", button, "", "events"), description);
  }
}

// Events that would overlap share a marker, which visits each in turn.
function placeMarkers() {
  const toPixels = frame => eventMarkers.clientWidth * frame / (lastFrame || 1), groups = [];
  for (const event of game.events) {
    if (groups.length && toPixels(event[0] - groups.at(-1)[0][0]) < MARKER_PIXELS) groups.at(-1).push(event);
    else groups.push([event]);
  }
  eventMarkers.replaceChildren();
  for (const group of groups) {
    const title = group.map(([, description]) => description).join("\n");
    const marker = Object.assign(appendElement("button", eventMarkers, "\u25bc"), {title, ariaLabel: title});
    marker.style.left = `${toPixels(group[0][0])}px`;
    marker.onclick = () => stepTo((group.find(([frame]) => frame > shownFrame && shownFrame >= group[0][0]) ?? group[0])[0]);
  }
}

function describeFrame(frame) {
  const event = game.events.findLast(([eventFrame]) => eventFrame <= frame);
  if (game.bodies) return !event ? "" : event[0] === lastFrame ? event[1] : `${getClock(event[0])}: ${event[1]}`;
  const actions = game.moves[frame - 1]?.map(([, role, name, state]) => `${game.labels[role]}: ${name}${state ? ` [${state}]` : ""}`).join("; ");
  const move = !frame ? "The start" : frame <= game.openingLength ? `Opening move, ${actions}` : actions;
  return [move, game.statuses[frame]].filter(Boolean).join(". ");
}

function highlightLogEntry(frame) {
  moveList.querySelector("[aria-current]")?.removeAttribute("aria-current");
  const button = logEntries.get(frame) ?? logEntries.get([...logEntries.keys()].findLast(key => key < frame));
  button?.setAttribute("aria-current", "step");
  // Only the list scrolls, never the page.
  const top = button?.offsetTop ?? 0, bottom = top + (button?.offsetHeight ?? 0);
  if (top < moveList.scrollTop || bottom > moveList.scrollTop + moveList.clientHeight) {
    moveList.scrollTop = top - moveList.clientHeight / 2;
  }
}

function seekTo(time) {
  currentTime = Math.max(0, Math.min(time, lastFrame));
  drawScene();
  if (shownFrame === Math.floor(currentTime)) return;
  slider.value = shownFrame = Math.floor(currentTime);
  clockLabel.textContent = getClock(shownFrame);
  eventLabel.textContent = describeFrame(shownFrame);
  highlightLogEntry(shownFrame);
  views.forEach(showFrame => showFrame(shownFrame));
}

function pause() {
  cancelAnimationFrame(animationId);
  animationId = null;
  playButton.textContent = "Play";
}

function stepTo(frame) {
  pause();
  seekTo(frame);
}

function togglePlayback() {
  if (animationId) return pause();
  if (currentTime >= lastFrame) seekTo(0);
  let previousTime = performance.now();
  const advance = () => {
    const now = performance.now();
    seekTo(currentTime + Math.min(now - previousTime, 250) / 1000 * framesPerSecond * speedSelect.value);
    previousTime = now;
    if (currentTime < lastFrame) animationId = requestAnimationFrame(advance);
    else pause();
  };
  playButton.textContent = "Pause";
  advance();
}

const drawScene = game.bodies ? makeScene() : () => {};
const views = [
  game.bodies && showRoleStatus, game.scenes && makeVectorView(), game.pictures && makePictureView(), game.texts && makeTextView(),
].filter(Boolean);
const logEntries = new Map();  // By frame.
const steps = {
  first: () => stepTo(0), previous: () => stepTo(shownFrame - 1), next: () => stepTo(shownFrame + 1), last: () => stepTo(lastFrame),
};
const keyActions = {Home: steps.first, ArrowLeft: steps.previous, ArrowRight: steps.next, End: steps.last, " ": togglePlayback};

Object.entries(steps).forEach(([id, step]) => document.getElementById(id).onclick = step);
playButton.onclick = togglePlayback;
slider.oninput = () => stepTo(slider.valueAsNumber);
document.onkeydown = event => {
  const isForControl = event.key === " " && event.target.matches("button, select");
  if (!keyActions[event.key] || isForControl || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  keyActions[event.key]();
};
(game.bodies ? listEvents : listMoves)();
new ResizeObserver(placeMarkers).observe(eventMarkers);
seekTo(0);
