import assert from "node:assert/strict";
import { test } from "node:test";

import { Axis } from "../../app/api/static/plot/axis.js";
import { computeDistanceContour, getMinkowskiExponent } from "../../app/api/static/plot/contour.js";
import { selectDefaultAxes } from "../../app/api/static/plot/default_axes.js";
import { fitPca } from "../../app/api/static/plot/pca.js";
import { createVectorizer } from "../../app/api/static/plot/vectorizer.js";
import { assertClose, makeRange, makeRows } from "./support.js";

const AXES = [
  new Axis({ name: "x", type: "number", scale: 2, weight: 1 }, 0, -10, 10),
  new Axis({ name: "y", type: "number", scale: 1, weight: 4 }, 1, -3, 3),
];

const computeDistance = (a, b) => Math.hypot(...a.map((value, index) => value - b[index]));

for (const exponent of [1, 2, 3]) {
  test(`computeDistanceContour has every vertex at the radius for p = ${exponent}`, () => {
    for (const [x, y] of computeDistanceContour(AXES, { x: 1, y: 2 }, 3, exponent)) {
      const differences = [(AXES[0].getNumberAt(x) - 1) / 2, (AXES[1].getNumberAt(y) - 2) * 4];
      const sum = differences.reduce((total, difference) => total + Math.abs(difference) ** exponent, 0);
      assertClose(sum ** (1 / exponent), 3);
    }
  });
}

test("computeDistanceContour is null for a missing plotted value", () => {
  assert.equal(computeDistanceContour(AXES, { x: 1, y: null }, 3, 2), null);
});

test("getMinkowskiExponent is undefined for cosine distance, an embedding and a geographic axis", () => {
  assert.equal(getMinkowskiExponent({ settings: { metric: "cosine" } }, ["x"]), undefined);
  assert.equal(getMinkowskiExponent({ settings: { metric: "euclidean", scale: "embedding" } }, ["x"]), undefined);
  assert.equal(getMinkowskiExponent({ settings: { metric: "euclidean" }, geo: ["y", "x"] }, ["x"]), undefined);
});

test("selectDefaultAxes selects the columns that determine the label", () => {
  const ids = makeRange(200);
  const [noise, a, b] = [12.9898, 78.233, 37.719].map((frequency) => ids.map((id) => Math.sin(id * id * frequency)));
  const rows = makeRows({ noise, a, b, label: ids.map((id) => a[id] + b[id] > 0) });
  const columns = ["noise", "a", "b"].map((name) => ({ name, type: "number", weight: 1 }));
  assert.deepEqual(selectDefaultAxes(columns, rows, { label: "label", task: "classification" }), columns.slice(1));
});

test("fitPca preserves distances between vectors that lie in a plane", () => {
  const vectors = makeRange(20).map((id) => [id + (id % 3), id - (id % 3), 5, 2 * id]);
  const { project, explainedFraction } = fitPca(vectors);
  assertClose(explainedFraction, 1);
  assertClose(computeDistance(project(vectors[1]), project(vectors[17])), computeDistance(vectors[1], vectors[17]));
});

test("fitPca discards the direction of least variance", () => {
  const vectors = [
    [3, 0, 0],
    [-3, 0, 0],
    [0, 1, 0],
    [0, -1, 0],
    [0, 0, 2],
    [0, 0, -2],
  ];
  assertClose(fitPca(vectors).explainedFraction, 13 / 14);
});

test("fitPca projects identical vectors to the origin", () => {
  assert.deepEqual(
    fitPca([
      [1, 2],
      [1, 2],
    ]).project([1, 2]),
    [0, 0],
  );
});

test("createVectorizer reproduces the model's distance for numbers and categories", () => {
  const columns = [
    { name: "size", type: "number", scale: 2, weight: 1 },
    { name: "kind", type: "category", weight: 4 },
  ];
  const rows = makeRows({ size: [0, 6], kind: ["a", "b"] });
  const vectorize = createVectorizer(columns, rows);
  assertClose(computeDistance(vectorize(rows[0].values), vectorize(rows[1].values)), 5);
});

test("createVectorizer puts texts with shared terms nearer", () => {
  const rows = makeRows({ note: ["Cheap red wine", "cheap wine", "late train"] });
  const vectorize = createVectorizer([{ name: "note", type: "text" }], rows);
  const [first, similar, different] = rows.map(({ values }) => vectorize(values));
  assert.ok(computeDistance(first, similar) < computeDistance(first, different));
});
