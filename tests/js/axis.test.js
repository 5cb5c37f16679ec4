import assert from "node:assert/strict";
import { test } from "node:test";

import { Axis, isHeavyTailed, toNumber } from "../../app/api/static/plot/axis.js";
import { parseDays } from "../../app/api/static/plot/dates.js";
import { KeyStepper } from "../../app/api/static/plot/key_stepper.js";
import { assertClose, makeRange, makeRows } from "./support.js";

const NUMBER_COLUMN = { name: "x", type: "number", median: 7 };
const DATE_COLUMN = { name: "x", type: "date", lowest: "2024-01-01", highest: "2024-01-31" };
const JANUARY_AXIS = new Axis(DATE_COLUMN, 0, parseDays("2024-01-01"), parseDays("2024-01-31"));

function zoomRepeatedly(axis, factor) {
  return makeRange(1200).reduce((zoomedAxis) => zoomedAxis.zoomBy(factor), axis);
}

test("toNumber imputes the median for null", () => {
  assert.equal(toNumber(NUMBER_COLUMN, null), 7);
});

test("toNumber reads a timestamp as UTC days", () => {
  assert.equal(toNumber(DATE_COLUMN, "1970-01-02T12:00:00"), 1.5);
});

test("Axis.fromRows excludes a far outlier", () => {
  const axis = Axis.fromRows(NUMBER_COLUMN, makeRows({ x: [...makeRange(200), 1e9] }));
  assert.ok(axis.low < 0);
  assert.ok(axis.high > 199 && axis.high < 300);
});

test("Axis.fromRows gives a constant column a positive span", () => {
  assertClose(Axis.fromRows(NUMBER_COLUMN, makeRows({ x: [0, 0] })).toPosition(0), 0.5);
});

test("getNumberAt inverts toPosition on a logarithmic axis", () => {
  const axis = new Axis(NUMBER_COLUMN, 0.5, -10, 10);
  for (const number of [-300, 0, 0.1, 4000]) assertClose(axis.getNumberAt(axis.toPosition(number)), number);
});

test("getValueAt rounds to the pointer resolution", () => {
  assert.equal(new Axis(NUMBER_COLUMN, 0, 0, 10).getValueAt(0.123456), 1.23);
});

test("getValueAt returns a whole day for a column without times", () => {
  assert.equal(JANUARY_AXIS.getValueAt(0.51), "2024-01-16");
});

test("getValueAt returns a timestamp for a column with times", () => {
  const axis = new Axis({ ...DATE_COLUMN, highest: "2024-01-01T08:00:00" }, 0, 0, 1);
  assert.equal(axis.getValueAt(0.25), "1970-01-01T06:00:00");
});

test("zoomBy keeps a date axis within the years 1 to 9999", () => {
  const axis = zoomRepeatedly(JANUARY_AXIS, 2);
  assert.equal(axis.getValueAt(0), "0001-01-01");
  assert.equal(axis.getValueAt(1), "9999-12-31");
});

for (const factor of [0.5, 2]) {
  test(`zoomBy ${factor} keeps values and ticks finite at its limit`, () => {
    for (const linearThreshold of [0, 1]) {
      const axis = zoomRepeatedly(new Axis(NUMBER_COLUMN, linearThreshold, -1, 1), factor);
      assert.ok(Number.isFinite(axis.getValueAt(0.9)));
      assert.ok(axis.getTicks(8).length > 0);
    }
  });
}

test("extendTo includes a position outside the view", () => {
  const position = new Axis(NUMBER_COLUMN, 0, 0, 10).extendTo(-3).toPosition(-30);
  assert.ok(position > 0 && position < 0.1);
});

test("getTicks labels round numbers, with an unsigned zero", () => {
  const ticks = new Axis(NUMBER_COLUMN, 0, -0.5, 10.5).getTicks(5);
  assert.deepEqual(
    ticks.map(({ text }) => text),
    ["0", "2", "4", "6", "8", "10"],
  );
});

test("getTicks labels month boundaries on a date axis of one year", () => {
  const ticks = JANUARY_AXIS.withDomain(parseDays("2023-12-15"), parseDays("2024-12-15")).getTicks(5);
  assert.deepEqual(
    ticks.map(({ text }) => text),
    ["2024-01", "2024-04", "2024-07", "2024-10"],
  );
});

test("isHeavyTailed distinguishes exponential from uniform values", () => {
  assert.ok(isHeavyTailed(NUMBER_COLUMN, makeRows({ x: makeRange(100).map((index) => 1.2 ** index) })));
  assert.ok(!isHeavyTailed(NUMBER_COLUMN, makeRows({ x: makeRange(100) })));
});

test("KeyStepper returns to the exact start after opposite steps", () => {
  const axis = new Axis(NUMBER_COLUMN, 1, 0, 7);
  const stepper = new KeyStepper();
  const value = [1, 5, 1, -1, -1, -5].reduce(
    (current, steps) => stepper.computeNextValue(axis, current, steps),
    Math.PI,
  );
  assert.equal(value, Math.PI);
});

test("KeyStepper moves at least one day on a short date axis", () => {
  assert.equal(new KeyStepper().computeNextValue(JANUARY_AXIS, "2024-01-10", 1), "2024-01-11");
});

test("KeyStepper stops at the edge of the axis", () => {
  assert.equal(new KeyStepper().computeNextValue(JANUARY_AXIS, "2024-01-31", 1), "2024-01-31");
});
