// Chooses tick values and their labels. A tick is {value, text}.

import { formatNumber } from "../ui/format.js";
import { formatDate, formatTimestamp, MS_PER_DAY } from "./dates.js";

const DAYS_PER_MONTH = 30.437;
const MONTH_STEPS = [1, 2, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 2400, 6000, 12_000, 24_000, 60_000];
const DAY_STEPS = [1 / 1440, 1 / 288, 1 / 96, 1 / 24, 1 / 8, 1 / 4, 1 / 2, 1, 2, 7, 14, 28];
const MAX_DAY_STEP_SPACING = 20;

function listMultiples(min, max, step) {
  const firstFactor = Math.ceil(min / step);
  const length = Math.floor(max / step) - firstFactor + 1;
  // Adding 0 turns -0 into 0.
  return Array.from({ length }, (_, index) => (firstFactor + index) * step + 0);
}

/** Return about `count` ticks at round numbers from `min` to `max`. */
export function computeLinearTicks(min, max, count) {
  const spacing = (max - min) / count;
  const magnitude = 10 ** Math.floor(Math.log10(spacing));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= 0.8 * spacing);
  const format = new Intl.NumberFormat("en", {
    notation: step >= 1e4 && Math.abs(max) < 1e3 * step ? "compact" : "standard",
    useGrouping: "min2",
    maximumSignificantDigits: 14,
  });
  const formatTick = step < 1e-6 || step > 1e13 ? formatNumber : format.format;
  return listMultiples(min, max, step).map((value) => ({ value, text: formatTick(value) }));
}

/** Return ticks at 0, and at the positive and negative powers of ten from about `linearThreshold` outward. */
export function computeLogTicks(min, max, linearThreshold) {
  const exponents = listMultiples(Math.log10(linearThreshold / 2), Math.log10(Math.max(-min, max)), 1);
  const powers = exponents.map((exponent) => 10 ** exponent);
  const values = [...powers.map((power) => -power).reverse(), 0, ...powers];
  return values.map((value) => {
    const isCompact = Math.abs(value) >= 1 && Math.abs(value) < 1e15;
    return { value, text: isCompact ? value.toLocaleString("en", { notation: "compact" }) : formatNumber(value) };
  });
}

/** Return about `count` ticks at calendar boundaries from `minDays` to `maxDays`, at least `minStepDays` apart. */
export function computeDateTicks(minDays, maxDays, count, minStepDays) {
  const spacingDays = Math.max(minStepDays, (maxDays - minDays) / count);
  if (spacingDays > MAX_DAY_STEP_SPACING) return computeMonthTicks(minDays, maxDays, spacingDays);
  const stepDays = DAY_STEPS.find((step) => step >= spacingDays);
  return listMultiples(minDays, maxDays, stepDays).map((value) => {
    const text = stepDays < 1 ? formatTimestamp(value).slice("YYYY-".length, -":ss".length) : formatDate(value);
    return { value, text: text.replace("T", " ") };
  });
}

function computeMonthTicks(minDays, maxDays, spacingDays) {
  const stepMonths = MONTH_STEPS.find((step) => step * DAYS_PER_MONTH >= spacingDays) ?? MONTH_STEPS.at(-1);
  const textLength = (stepMonths < 12 ? "YYYY-MM" : "YYYY").length;
  return listMultiples(minDays / DAYS_PER_MONTH, maxDays / DAYS_PER_MONTH, stepMonths).map((monthsSince1970) => {
    const value = Date.UTC(1970, monthsSince1970) / MS_PER_DAY;
    return { value, text: formatDate(value).slice(0, textLength) };
  });
}
