// Moves a value along an axis with the arrow keys.

import { toNumber } from "./axis.js";

const STEP_FRACTION = 0.01;

/**
 * Counts steps from the value at which a key sequence started. Rounding errors therefore do not accumulate, and
 * opposite steps return to exactly that value.
 */
export class KeyStepper {
  #axis;
  #startValue;
  #lastValue;
  #stepCount = 0;

  /** Return the value that is `stepCount` steps from `value` on `axis`, or `value` if that would be out of view. */
  computeNextValue(axis, value, stepCount) {
    if (axis !== this.#axis || value !== this.#lastValue) {
      this.#axis = axis;
      this.#startValue = value;
      this.#lastValue = value;
      this.#stepCount = 0;
    }
    const stepSize = axis.hasWholeDays ? Math.ceil(STEP_FRACTION * axis.span) / axis.span : STEP_FRACTION;
    const totalStepCount = this.#stepCount + stepCount;
    const position = axis.toPosition(toNumber(axis.column, this.#startValue)) + totalStepCount * stepSize;
    if (position < 0 || position > 1) return value;
    this.#stepCount = totalStepCount;
    this.#lastValue = totalStepCount === 0 ? this.#startValue : axis.getValueAt(position);
    return this.#lastValue;
  }
}
