// The slider and the number input for k.

import { html, setChildren } from "../ui/dom.js";

const MAX_K = 1000;
const MIN_SLIDER_MAX = 30;

/** The slider covers the usual range of k, and the number input accepts larger values. */
export class KControl {
  #slider = html("input", { type: "range", min: 1, "aria-label": "k" });
  #numberInput = html("input", { type: "number", min: 1, required: true, "aria-label": "k, as a number" });
  #message = html("p.invalid", { role: "alert" });
  #k = null;

  /** @param {(k: number) => void} onChange Receives valid values only. */
  constructor(onChange) {
    this.element = html(
      "div",
      html("div.slider-row", html("b.k-symbol", "k"), this.#slider, this.#numberInput),
      this.#message,
    );
    this.element.addEventListener("input", ({ target }) => {
      if (target.validity.valid) {
        this.#setValue(target.valueAsNumber);
        onChange(this.#k);
      } else {
        const max = Number(this.#numberInput.max).toLocaleString("en");
        setChildren(
          this.#message,
          `k must be a whole number from 1 to ${max}. The answer is still for k = ${this.#k}.`,
        );
      }
    });
  }

  /** Show `k`, within the limits of the model of `card`. */
  update(card, k) {
    const maxK = Math.min(card.rows, Math.max(MAX_K, card.settings.k));
    this.#numberInput.max = maxK;
    if (k === this.#k) return;
    this.#slider.max = Math.min(maxK, Math.max(MIN_SLIDER_MAX, 2 * k));
    this.#setValue(k);
  }

  #setValue(k) {
    this.#k = k;
    this.#slider.max = Math.max(this.#slider.max, k);
    this.#slider.value = k;
    if (this.#numberInput.valueAsNumber !== k) this.#numberInput.value = k;
    setChildren(this.#message);
  }
}
