/** What the add-on itself draws: outlines over the image, the legend, and one line of status. */

const STYLE = `
.maskloop-overlay { position: absolute; inset: 0; width: 100%; height: 100%; z-index: 1; pointer-events: none;
  will-change: transform }
.maskloop-overlay path { vector-effect: non-scaling-stroke; stroke-linejoin: round; stroke-linecap: round;
  fill-rule: evenodd; fill-opacity: .2; stroke: white; stroke-width: 1.5 }
.maskloop-overlay .drag path { fill: none; stroke-width: 2; stroke-dasharray: 5 }
.maskloop-overlay .waiting path { stroke: #ffb020; stroke-width: 12; opacity: 0;
  animation: maskloop-pulse .5s .2s infinite alternate }
.maskloop-overlay .failed path { stroke: #d92d20; stroke-width: 12 }
@keyframes maskloop-pulse { from { opacity: 1 } to { opacity: .3 } }
.konvajs-content:has(> .maskloop-overlay) { cursor: crosshair }
.maskloop-legend { position: sticky; top: 0; z-index: 5; display: flex; flex-wrap: wrap; flex: none; gap: 0 14px;
  margin-bottom: -22px; padding: 4px 14px 0; font-size: 12px; line-height: 20px;
  color: var(--color-neutral-content-subtle); background: var(--color-neutral-background) }
.lsf-editor:has(.maskloop-legend.active) .lsf-dynamic-preannotations { display: none }
.maskloop-legend b { color: var(--color-neutral-content) }
.maskloop-status { position: fixed; bottom: 108px; left: 50%; z-index: 1000; width: max-content; max-width: 60vw;
  padding: 6px 14px; border-radius: 6px; color: white; background: #333; translate: -50%; pointer-events: none }
.maskloop-status.failed { background: #d92d20 }
.maskloop-status.waiting:empty::before { content: "Waiting for maskloop…" }
.maskloop-status:not(.waiting):empty { display: none }`;

/** @param {string} tag @param {Record<string, string>} attributes */
function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** @param {string} tag @param {object} properties */
export function html(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

export class Display {
  #overlay = svg("svg", { class: "maskloop-overlay" });
  #view = this.#overlay.appendChild(svg("g", {}));
  #layers = Object.fromEntries(
    ["preview", "answer", "drag", "waiting", "failed"].map((name) => {
      return [name, this.#view.appendChild(svg("g", { class: name }))];
    }),
  );
  #legend = html("div", { className: "maskloop-legend" });
  #status = html("div", { className: "maskloop-status", role: "status" });
  /** @type {string[][]} */
  #entries = [];

  constructor() {
    document.body.append(html("style", { textContent: STYLE }), this.#status);
  }

  /** Lay the overlay on a stage, or take it off. @param {HTMLElement} [stage] @param {DOMMatrix} [matrix] */
  cover(stage, matrix) {
    if (!stage) this.#overlay.remove();
    else if (this.#overlay.parentNode !== stage) stage.append(this.#overlay);
    if (matrix && this.#view.getAttribute("transform") !== `${matrix}`)
      this.#view.setAttribute("transform", `${matrix}`);
  }

  /**
   * Replace what a layer shows. A single point is drawn as a dot.
   * @param {"preview" | "answer" | "drag" | "waiting" | "failed"} layer
   * @param {{points: Point[], colour?: string}[]} [shapes]
   */
  draw(layer, shapes = []) {
    const paths = shapes.map(({ points, colour }) =>
      svg("path", { d: `M${points.join("L")}Z`, fill: colour ?? "none" }),
    );
    this.#layers[layer]?.replaceChildren(...paths);
  }

  /** @param {Element | null} pane @param {string[][]} entries each a gesture and what it does */
  showLegend(pane, entries) {
    if (!pane) this.#legend.remove();
    else if (this.#legend.parentNode !== pane) pane.prepend(this.#legend);
    if (entries === this.#entries) return;
    this.#entries = entries;
    this.#legend.replaceChildren();
    for (const [gesture, effect] of entries) {
      this.#legend.appendChild(html("span", {})).append(html("b", { textContent: gesture }), ` ${effect}`);
    }
  }

  /** Only shows while there is nothing else to say. @param {boolean} isWaiting */
  showWaiting(isWaiting) {
    this.#status.classList.toggle("waiting", isWaiting);
  }

  /** Label Studio's Auto-Annotation switch has no part while the add-on works. @param {boolean} isActive */
  setActive(isActive) {
    this.#legend.classList.toggle("active", isActive);
  }

  say(text = "", isFailure = false) {
    this.#status.textContent = text;
    this.#status.classList.toggle("failed", isFailure);
  }
}
