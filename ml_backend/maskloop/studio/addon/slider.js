/** The slider between fewer and more of what F has found. */

import { html } from "./display.js";

const STYLE = `
.maskloop-slider { position: fixed; bottom: 64px; left: 50%; z-index: 1000; display: flex; align-items: center;
  gap: 10px; padding: 6px 14px; border-radius: 6px; color: white; background: #333; translate: -50% }
.maskloop-slider[hidden] { display: none }
.maskloop-slider input { width: 200px; padding: 0 }
.maskloop-slider output { min-width: 5.5em; font-weight: bold; text-align: right }`;

/**
 * @typedef {object} Setting Positions run from 0 to 1.
 * @property {object} identity the thumb is moved only when this changes
 * @property {number} position
 * @property {string} text
 * @property {(position: number) => string} onMove returns the new text
 * @property {(position: number) => void} onRelease
 */

export class Slider {
  #bar = html("div", { className: "maskloop-slider", hidden: true });
  #input = /** @type {HTMLInputElement} */ (
    html("input", { type: "range", min: 0, max: 1, step: 0.02, ariaLabel: "Fewer or more objects" })
  );
  #text = html("output", {});
  /** @type {Setting | undefined} */
  #setting;

  constructor() {
    const input = this.#input;
    this.#bar.append("Fewer", input, "More", this.#text);
    document.body.append(html("style", { textContent: STYLE }), this.#bar);
    input.addEventListener("input", () => {
      this.#text.textContent = this.#setting?.onMove(input.valueAsNumber) ?? "";
    });
    input.addEventListener("change", () => this.#setting?.onRelease(input.valueAsNumber));
    input.addEventListener("pointerup", () => input.blur()); // Label Studio's keys stop while it has the focus
  }

  /** Show the slider, or hide it. @param {Setting} [setting] */
  show(setting) {
    if (setting?.identity === this.#setting?.identity) return;
    this.#setting = setting;
    this.#bar.hidden = !setting;
    this.#input.valueAsNumber = setting?.position ?? 0;
    this.#text.textContent = setting?.text ?? "";
  }
}
